//! One call as the rest of tracer sees it.

use std::borrow::Cow;

use tracer_common::Outcome;

use super::{MAX_METRICS, WALL_TIME};

/// One call's values, with the probes' share taken out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sample {
    /// When it began, in nanoseconds since the start of the trace.
    pub began: u64,
    /// The function that called it, as an id that an update names. Zero if that is unknown.
    pub caller: u32,
    /// Its process.
    pub pid: u32,
    /// The thread on which it began.
    pub tid: u32,
    /// That thread's name, padded with zeroes, if names were asked for.
    pub thread_name: [u8; 16],
    /// The CPU on which it ended.
    pub cpu: u16,
    /// Its function's id.
    pub function: u16,
    /// The sampling period whose window it began in, or zero if every call was being traced.
    pub period: u16,
    /// The id of the traced function inside whose call it ran, or zero.
    pub parent: u16,
    /// It is no call of `function`, but one that `function` made. `caller` then names the callee.
    pub is_phase: bool,
    /// How it ended.
    pub outcome: Outcome,
    /// The nanoseconds that were taken out of its wall time.
    pub overhead: u64,
    /// One bit for each of `values` that was measured.
    pub valid: u32,
    /// By metric.
    pub values: [u64; MAX_METRICS],
}

impl Sample {
    /// One metric's value, if it was measured.
    pub fn value(&self, metric: usize) -> Option<u64> {
        (self.valid >> metric & 1 != 0).then(|| self.values[metric])
    }

    /// Its thread's name, or nothing.
    pub fn thread_name(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(
            self.thread_name
                .split(|&byte| byte == 0)
                .next()
                .unwrap_or_default(),
        )
    }

    /// Its duration in nanoseconds.
    pub fn wall_time(&self) -> u64 {
        self.values[WALL_TIME]
    }
}
