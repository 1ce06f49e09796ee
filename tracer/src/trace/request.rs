//! What a trace is asked to do, and what follows from that alone.

use std::ffi::OsString;

use tracer_common::ProcessFlags;

use super::{Limits, Names, Profiling, Search};
use crate::{attach::Settings, metric::Event, target::Namespace};

/// What to trace.
#[derive(Clone, Debug)]
pub enum Target {
    /// Running processes.
    Processes(Vec<u32>),
    /// A command to start, with its arguments.
    Command(Vec<OsString>),
}

/// One trace.
#[derive(Clone, Debug)]
pub struct Request {
    /// Where.
    pub target: Target,
    /// Which functions.
    pub names: Names,
    /// Whether children are traced too.
    pub follow_forks: bool,
    /// Whether samples carry their thread's name.
    pub thread_names: bool,
    /// Which counters, unless the default ones.
    pub events: Option<Vec<Event>>,
    /// How to profile, if at all.
    pub profiling: Option<Profiling>,
    /// For how long and how heavily.
    pub limits: Limits,
    /// Whether to look for contended cache lines, and how.
    pub contention: Option<Search>,
}

impl Request {
    /// The running processes that it names.
    pub(super) fn pids(&self) -> &[u32] {
        match &self.target {
            Target::Processes(pids) => pids,
            Target::Command(_) => &[],
        }
    }

    /// What each traced process starts with.
    pub(super) fn flags(&self) -> ProcessFlags {
        ProcessFlags::default()
            .with(
                ProcessFlags::HOLD,
                matches!(self.target, Target::Command(_)),
            )
            .with(ProcessFlags::FOLLOW, self.follow_forks)
    }

    /// What the BPF programs are loaded for.
    pub(super) fn settings(&self, namespace: Option<Namespace>) -> Settings {
        Settings {
            namespace,
            budgeted: self.limits.budget.is_some(),
            thread_names: self.thread_names,
            tallies: self.names.inside.tallies().len(),
            phases: self.names.inside.callees,
        }
    }

    /// Whether it names no function, and so looks at all that the target does.
    pub(super) fn is_whole(&self) -> bool {
        self.names.wanted.is_empty()
    }

    /// The limits for probes, and for samples. If there are both, each gets half of the budget.
    pub(super) fn shared_limits(&self) -> Limits {
        let has_both = self.profiling.is_some() && !self.is_whole();
        let parts = if has_both { 2.0 } else { 1.0 };
        Limits {
            budget: self.limits.budget.map(|it| it / parts),
            ..self.limits
        }
    }
}
