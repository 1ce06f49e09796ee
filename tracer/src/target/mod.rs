//! The target: a handle on one running process that cannot come to mean another.

mod files;
mod namespace;
pub mod select;
#[cfg(test)]
mod tests;
mod threads;

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, anyhow, bail, ensure};
use procfs::process::{MMapPath, MemoryMap, MemoryMaps, Stat, StatFlags, Status};
use procfs::{FromBufRead, FromRead, ProcError, ProcResult};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::Mode;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use self::files::PATH_ONLY;
pub(crate) use self::files::{descriptor_path, open_file};
pub use self::namespace::Namespace;
pub use self::threads::{ThreadState, ThreadTotals};

/// A running process. Its memory is that of the program it ran when it was opened: after an
/// `exec`, open it again.
#[derive(Debug)]
pub struct Process {
    pid: u32,
    name: String,
    pidfd: OwnedFd,
    directory: OwnedFd,
    procfs: procfs::process::Process,
    memory: File,
}

impl Process {
    /// Opens the process, for reading only.
    pub fn open(pid: u32) -> Result<Self> {
        let explain = |error| explain(pid, error);
        let id = i32::try_from(pid).ok().and_then(Pid::from_raw);
        let id = id.ok_or_else(|| no_such_process(pid))?;
        let procfs = procfs::process::Process::new(id.as_raw_pid()).map_err(explain)?;
        let directory = rustix::fs::open(format!("/proc/{pid}"), PATH_ONLY, Mode::empty())
            .map_err(|errno| explain(io::Error::from(errno).into()))?;
        // A pid can be reused. The reads below succeed only while the process behind `procfs`
        // exists, which proves that the handles taken before them are of that process.
        let pidfd = pidfd_open(id, PidfdFlags::empty());

        let status = read_text(&procfs, "status").map_err(explain)?;
        let owner = Status::from_buf_read(status.as_bytes())?.tgid;
        let stat = read_text(&procfs, "stat").map_err(explain)?;
        let Stat {
            comm: name,
            flags,
            state,
            ..
        } = Stat::from_read(stat.as_bytes())?;
        let name = name.replace(char::is_control, "?");
        ensure!(
            owner == procfs.pid,
            "{pid} is a thread of process {owner}; use --pid {owner}"
        );
        ensure!(
            flags & StatFlags::PF_KTHREAD.bits() == 0,
            "{pid} ({name}) is a kernel thread, which runs no user code; choose a process"
        );
        if matches!(state, 'Z' | 'X') {
            bail!("process {pid} ({name}) is a zombie: its main thread has exited; start it again");
        }
        Ok(Self {
            pid,
            name,
            pidfd: pidfd.with_context(|| format!("cannot open a pidfd for process {pid}"))?,
            directory,
            memory: procfs.mem().map_err(explain)?,
            procfs,
        })
    }

    /// The pid, in tracer's pid namespace.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// The command name, safe to print.
    pub fn name(&self) -> String {
        self.name.clone()
    }

    /// Whether every thread has ended.
    pub fn has_exited(&self) -> bool {
        let mut pidfd = [PollFd::new(&self.pidfd, PollFlags::IN)];
        poll(&mut pidfd, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
    }

    /// The process's folder in `/proc`.
    pub fn procfs(&self) -> &procfs::process::Process {
        &self.procfs
    }

    /// Its signal handlers, seccomp mode, debugger and the like.
    pub fn status(&self) -> Result<Status> {
        let text = read_text(&self.procfs, "status").map_err(|error| explain(self.pid, error))?;
        Ok(Status::from_buf_read(text.as_bytes())?)
    }

    /// Whether the CPU checks its returns against a shadow stack.
    pub fn has_shadow_stack(&self) -> bool {
        read_text(&self.procfs, "status")
            .is_ok_and(|text| text.contains("\nx86_Thread_features:\tshstk"))
    }

    /// Sends it a signal, unless it has exited.
    pub fn signal(&self, signal: Signal) {
        let _ = pidfd_send_signal(&self.pidfd, signal);
    }

    /// Fills `buffer` from the process's memory.
    pub fn read(&self, address: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.memory.read_exact_at(buffer, address)
    }

    /// Fills `buffer` from its memory as far as that is mapped, and returns how far.
    pub fn read_some(&self, address: u64, buffer: &mut [u8]) -> usize {
        self.memory.read_at(buffer, address).unwrap_or(0)
    }

    /// The word at `address`, if it is mapped.
    pub fn read_u64(&self, address: u64) -> Option<u64> {
        let mut word = [0; 8];
        self.read(address, &mut word).ok()?;
        Some(u64::from_ne_bytes(word))
    }

    /// The memory mappings, in address order.
    pub fn mappings(&self) -> Result<Vec<MemoryMap>> {
        let text = read_text(&self.procfs, "maps").map_err(|error| explain(self.pid, error))?;
        Ok(MemoryMaps::from_buf_read(text.as_bytes())?.0)
    }

    /// The page that the kernel maps for the first single step or return probe, if it has.
    pub fn probe_page(&self) -> Option<u64> {
        let name = MMapPath::Other("uprobes".into());
        let mut mappings = self.mappings().ok()?.into_iter();
        mappings
            .find(|it| it.pathname == name)
            .map(|it| it.address.0)
    }
}

/// The pidfd, which becomes readable when the process exits.
impl AsFd for Process {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.pidfd.as_fd()
    }
}

/// The parsers of `procfs` refuse invalid UTF-8, which a process may put in any name.
fn read_text(procfs: &procfs::process::Process, file: &str) -> ProcResult<String> {
    let mut bytes = Vec::new();
    procfs.open_relative(file)?.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn no_such_process(pid: u32) -> anyhow::Error {
    anyhow!("no process has pid {pid}; look it up with `pgrep NAME`")
}

fn explain(pid: u32, error: ProcError) -> anyhow::Error {
    match error {
        ProcError::NotFound(_) => no_such_process(pid),
        ProcError::PermissionDenied(_) => anyhow!(
            "no permission to read process {pid}: that needs CAP_SYS_PTRACE; run tracer with sudo"
        ),
        other => anyhow!(other).context(format!("cannot inspect process {pid}")),
    }
}
