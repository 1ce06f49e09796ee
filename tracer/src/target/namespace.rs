//! Pid namespaces: the ids that BPF programs see, and those that the user does.

use std::{fs, os::unix::fs::MetadataExt};

use anyhow::{Context, Result};

use super::Process;

/// The inode of the initial pid namespace, which the kernel fixes.
const INITIAL: u64 = 0xefff_fffc;

/// A pid namespace other than the initial one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Namespace {
    /// Its device, in the kernel's own encoding.
    pub device: u64,
    /// Its inode.
    pub inode: u64,
}

impl Namespace {
    /// The namespace in which BPF programs must give the ids of process `pid`.
    ///
    /// They can give them in the initial namespace or in the process's own. The former is right
    /// for a tracer that lives there, and out of reach for any other.
    pub fn for_tracing(pid: u32) -> Result<Option<Self>> {
        let of = |process: &str| {
            let path = format!("/proc/{process}/ns/pid");
            fs::metadata(&path).with_context(|| format!("cannot read {path}"))
        };
        if of("self")?.ino() == INITIAL {
            return Ok(None);
        }
        let file = of(&pid.to_string())?;
        let device = u64::from(rustix::fs::major(file.dev()) << 20 | rustix::fs::minor(file.dev()));
        Ok(Some(Self {
            device,
            inode: file.ino(),
        }))
    }
}

impl Process {
    /// Its pid in its own namespace.
    pub fn inner_pid(&self) -> Result<u32> {
        Ok(self
            .status()?
            .nstgid
            .and_then(|ids| ids.last().copied())
            .map_or(self.pid, |id| id as u32))
    }
}
