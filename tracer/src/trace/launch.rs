//! Starts the command of `tracer run`, and holds it before it runs any code of its own.

use std::{
    ffi::OsString,
    fmt, io,
    os::unix::process::CommandExt,
    process::{Child, Command},
    sync::Arc,
};

use rustix::process::{
    Pid, Resource, Rlimit, Signal, WaitOptions, set_parent_process_death_signal, setrlimit, waitpid,
};
use tracer_common::ProcessFlags;

use crate::{
    attach::Kernel,
    resolve::{Image, Objects},
    target::Process,
};

/// The command could not be started.
#[derive(Debug)]
pub struct LaunchError {
    program: OsString,
    cause: io::Error,
}

impl LaunchError {
    /// What a shell would exit with.
    pub fn status(&self) -> u8 {
        if self.cause.kind() == io::ErrorKind::NotFound {
            127
        } else {
            126
        }
    }
}

impl fmt::Display for LaunchError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hint = "check its path, and note that sudo has a PATH of its own";
        write!(
            f,
            "cannot run {}: {}; {hint}",
            self.program.display(),
            self.cause
        )
    }
}

impl std::error::Error for LaunchError {}

/// Starts a command. The kernel side stops it after its `exec`, and sends a notice.
pub fn launch(
    kernel: &Arc<Kernel>,
    command: &[OsString],
    descriptors: Rlimit,
    flags: ProcessFlags,
) -> Result<Child, LaunchError> {
    let kernel = Arc::clone(kernel);

    spawn(command, move || {
        setrlimit(Resource::Nofile, descriptors)?;
        // Should tracer die while the command is stopped for it, the command goes on.
        set_parent_process_death_signal(Some(Signal::CONT))?;
        kernel.register(std::process::id(), flags)
    })
}

/// `prepare` runs between `fork` and `exec`, so it may only make system calls.
fn spawn(
    command: &[OsString],
    prepare: impl FnMut() -> io::Result<()> + Send + Sync + 'static,
) -> Result<Child, LaunchError> {
    let mut child = Command::new(&command[0]);
    // SAFETY: both callers' closures only make system calls.
    unsafe { child.args(&command[1..]).pre_exec(prepare) };
    child.spawn().map_err(|cause| LaunchError {
        program: command[0].clone(),
        cause,
    })
}

/// A command whose libraries are loaded, for `--dry-run`. It stands before its first system call
/// after that, so it has had no effect, and it is killed when this is dropped.
pub struct Loaded {
    pub process: Arc<Process>,
}

impl Loaded {
    pub fn start(command: &[OsString]) -> anyhow::Result<Self> {
        let ptrace = |request, pid: i32| {
            // SAFETY: neither request takes a pointer.
            match unsafe { libc::ptrace(request, pid, 0usize, 0usize) } {
                0 => Ok(()),
                _ => Err(io::Error::last_os_error()),
            }
        };
        let child = spawn(command, move || {
            set_parent_process_death_signal(Some(Signal::KILL))?;
            ptrace(libc::PTRACE_TRACEME, 0)
        })?;
        let (pid, mut objects) = (Pid::from_child(&child), Objects::default());
        let loaded = Self {
            process: Arc::new(Process::open(child.id())?),
        };
        while waitpid(Some(pid), WaitOptions::empty())?.is_some_and(|(_, status)| status.stopped())
        {
            if !Image::of(&loaded.process, &mut objects)?.is_loading() {
                return Ok(loaded);
            }
            ptrace(libc::PTRACE_SYSCALL, pid.as_raw_pid())?;
        }
        anyhow::bail!(
            "{} ended while its libraries were loading; check that it runs",
            command[0].display()
        )
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        self.process.signal(Signal::KILL);
    }
}
