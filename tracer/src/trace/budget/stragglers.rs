//! Follows the calls that are still running when their window has closed.

use std::os::fd::OwnedFd;

use tracer_common::Outcome;

use crate::{attach::OpenCall, trace::probes::Probes};

/// The calls that watchpoints follow.
#[derive(Default)]
pub struct Stragglers(Vec<(OpenCall, OwnedFd)>);

impl Stragglers {
    /// The open calls of sampled functions that only their probes can end, and whether any more
    /// may be just beginning.
    pub fn unwatched(&self, probes: &Probes) -> (Vec<OpenCall>, bool) {
        let (mut calls, busy) = probes.kernel.open_calls();
        calls.retain(|call| probes.sampled.contains(&call.frame.function));
        calls.retain(|call| !self.0.iter().any(|(watched, _)| watched.is(call)));
        (calls, busy)
    }

    /// Hands calls to watchpoints, and returns those that still need their probes.
    pub fn watch(&mut self, probes: &Probes, calls: Vec<OpenCall>) -> Vec<OpenCall> {
        let (left, mut running): (Vec<_>, Vec<_>) =
            calls.into_iter().partition(|it| probes.has_left(&it.frame));
        probes.settle(left, Outcome::UNWOUND);
        running.retain(|call| {
            // A watchpoint belongs to one thread.
            let stays_on_thread = call.frame.closed != 0 || !probes.has_fibers();
            let tid = probes
                .thread_of(&call.frame)
                .filter(|_| stays_on_thread && !probes.look_inside);
            let watchpoint = tid.and_then(|tid| probes.kernel.watch(call, tid).ok());
            watchpoint
                .map(|watchpoint| self.0.push((*call, watchpoint)))
                .is_none()
        });
        running
    }

    /// Drops the watchpoints of calls that have ended.
    pub fn reap(&mut self, probes: &mut Probes) {
        let ended = self
            .0
            .extract_if(.., |(call, _)| !probes.kernel.is_open(call));
        let links = ended.map(|(_, watchpoint)| watchpoint).collect();
        probes.closer.close(links);
    }

    /// Settles the calls whose threads have ended, before another thread reuses their stacks.
    pub fn settle_abandoned(&mut self, probes: &mut Probes) {
        let calls = self.0.iter().map(|(call, _)| *call);
        probes.settle(
            calls.filter(|call| probes.has_left(&call.frame)),
            Outcome::UNWOUND,
        );
        self.reap(probes);
    }
}
