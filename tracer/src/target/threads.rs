//! What `/proc` tells of a process's threads.

use procfs::{FromBufRead, ProcError, process::Status};

use super::{Process, read_text};

/// Where a thread is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ThreadState {
    /// On a CPU, or waiting for one.
    Running,
    /// Asleep or stopped.
    Blocked {
        /// Its stack pointer.
        stack: u64,
        /// The instruction with which it will go on.
        address: u64,
    },
    /// It has ended.
    Gone,
}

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

    /// The id, in tracer's namespace, of the thread that has this id in its own.
    pub fn outer_tid(&self, inner: u32) -> Option<u32> {
        let mut tids = self.tids().into_iter();
        tids.find(|&tid| self.inner_tid(tid) == Some(inner))
    }

    /// Where one of its threads is.
    pub fn thread(&self, tid: u32) -> ThreadState {
        match read_text(&self.procfs, &format!("task/{tid}/syscall")) {
            Ok(line) => blocked_at(&line).unwrap_or(ThreadState::Running),
            Err(ProcError::NotFound(_)) => ThreadState::Gone,
            Err(_) => ThreadState::Running,
        }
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
}

/// The line of a thread's `syscall` file ends in its stack pointer and its program counter, unless
/// it is `running`.
fn blocked_at(line: &str) -> Option<ThreadState> {
    let number = |it: &str| u64::from_str_radix(it.strip_prefix("0x")?, 16).ok();
    let mut last = line.trim_end().rsplit(' ').map(number);
    let (address, stack) = (last.next()??, last.next()??);
    Some(ThreadState::Blocked { stack, address })
}
