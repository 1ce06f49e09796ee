//! Which calls count, and how they are split into rows.

use std::{borrow::Cow, ops::Range};

use serde::Serialize;

use super::update::FunctionInfo;
use crate::{
    metric::Sample,
    resolve::{Pattern, glob_matches},
};

/// What splits a function's calls into rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Split {
    /// The thread on which a call began
    Thread,
    /// Its process
    Process,
    /// The CPU on which it ended
    Cpu,
    /// The function that called it
    Caller,
}

impl Split {
    /// The row of a call.
    #[inline]
    pub(super) fn key(self, sample: &Sample) -> u64 {
        match self {
            Self::Thread => sample.tid.into(),
            Self::Process => sample.pid.into(),
            Self::Cpu => sample.cpu.into(),
            Self::Caller => sample.caller.into(),
        }
    }
}

/// A way to look at a trace. The default one takes every call, in one row for each function.
#[derive(Clone, Debug, Default)]
pub struct View {
    /// With any of these or of `thread_globs`, only the threads that they name count.
    pub tids: Vec<u32>,
    /// Patterns for threads' names.
    pub thread_globs: Vec<String>,
    /// What splits the rows.
    pub split: Option<Split>,
    /// Whether rows keep what pictures need.
    pub plots: bool,
    /// With any of these, only the functions that they name count.
    pub functions: Vec<Pattern>,
    /// Only the calls that began in this span count, in nanoseconds since the start.
    pub span: Option<Range<u64>>,
    /// The functions whose instructions are shown.
    pub annotate: Vec<Pattern>,
}

impl View {
    /// Whether it looks at [`Sample::thread_name`].
    pub fn needs_thread_names(&self) -> bool {
        !self.thread_globs.is_empty() || self.split == Some(Split::Thread)
    }

    /// Whether it leaves any thread out.
    pub fn filters_threads(&self) -> bool {
        !self.tids.is_empty() || !self.thread_globs.is_empty()
    }

    /// Whether a function counts.
    pub fn shows(&self, function: &FunctionInfo) -> bool {
        self.functions.is_empty()
            || self
                .functions
                .iter()
                .any(|it| it.names(&function.object, &function.symbol))
    }

    /// The part of `span` that counts.
    pub fn clip(&self, span: Range<u64>) -> Range<u64> {
        let own = self.span.clone().unwrap_or(0..u64::MAX);
        let start = span.start.max(own.start);
        start..span.end.min(own.end).max(start)
    }

    /// Whether a call of a function that counts does.
    #[inline]
    pub fn admits(&self, sample: &Sample) -> bool {
        self.admits_time(sample.began) && self.admits_thread(sample.tid, || sample.thread_name())
    }

    /// Whether a moment counts, in nanoseconds since the start.
    #[inline]
    pub fn admits_time(&self, time: u64) -> bool {
        self.span.as_ref().is_none_or(|span| span.contains(&time))
    }

    /// Whether a thread counts.
    #[inline]
    pub fn admits_thread<'a>(&self, tid: u32, name: impl Fn() -> Cow<'a, str>) -> bool {
        !self.filters_threads()
            || self.tids.contains(&tid)
            || self
                .thread_globs
                .iter()
                .any(|glob| glob_matches(glob, &name()))
    }
}
