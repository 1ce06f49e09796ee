//! What `/proc` tells of a process's threads.

use std::os::unix::fs::FileExt;

use procfs::{FromBufRead, process::Status};

use super::{Process, read_text};

/// What a thread has used since it began.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ThreadTotals {
    /// Nanoseconds on a CPU, if the kernel has `CONFIG_SCHED_INFO`.
    pub cpu_time: Option<u64>,
    /// Times that it left a CPU.
    pub switches: u64,
}

impl Process {
    fn thread_file(&self, tid: u32, file: &str) -> Option<String> {
        read_text(&self.procfs, &format!("task/{tid}/{file}")).ok()
    }

    fn thread_status(&self, tid: u32) -> Option<Status> {
        Status::from_buf_read(self.thread_file(tid, "status")?.as_bytes()).ok()
    }

    /// The ids of its threads.
    pub fn tids(&self) -> Vec<u32> {
        let tasks = self.procfs.tasks().into_iter().flatten().flatten();
        tasks.map(|task| task.tid as u32).collect()
    }

    /// A thread's name, unless it has ended.
    pub fn thread_name(&self, tid: u32) -> Option<String> {
        Some(self.thread_file(tid, "comm")?.strip_suffix('\n')?.into())
    }

    /// A thread's id in the process's own pid namespace.
    pub fn inner_tid(&self, tid: u32) -> Option<u32> {
        self.thread_status(tid)?.nspid?.pop().map(|it| it as u32)
    }

    /// A thread's totals, unless it has ended.
    pub fn thread_totals(&self, tid: u32) -> Option<ThreadTotals> {
        let status = self.thread_status(tid)?;
        let times = self
            .thread_file(tid, "schedstat")
            .filter(|it| it != "0 0 0\n");
        Some(ThreadTotals {
            cpu_time: times.and_then(|it| it.split(' ').next()?.parse().ok()),
            switches: status.voluntary_ctxt_switches? + status.nonvoluntary_ctxt_switches?,
        })
    }

    /// Fills `buffer` from its memory as far as that is mapped, and returns how far.
    pub fn read_some(&self, address: u64, buffer: &mut [u8]) -> usize {
        self.memory.read_at(buffer, address).unwrap_or(0)
    }
}
