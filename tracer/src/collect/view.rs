//! Which calls count, and how they are split into rows.

use serde::Serialize;

use crate::{metric::Sample, resolve::glob_matches};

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
}

impl Split {
    /// The row of a call.
    #[inline]
    pub(super) fn key(self, sample: &Sample) -> u64 {
        match self {
            Self::Thread => sample.tid.into(),
            Self::Process => sample.pid.into(),
            Self::Cpu => sample.cpu.into(),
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

    /// Whether a call counts.
    #[inline]
    pub fn admits(&self, sample: &Sample) -> bool {
        !self.filters_threads()
            || self.tids.contains(&sample.tid)
            || self
                .thread_globs
                .iter()
                .any(|glob| glob_matches(glob, &sample.thread_name()))
    }
}
