//! Runs other programs, as the user or as root.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// The top of the checkout.
pub fn workspace() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().unwrap_or(xtask)
}

/// A place for downloads and intermediate files, which git ignores and `cargo clean` removes.
pub fn scratch(name: &str) -> PathBuf {
    workspace().join("target/xtask").join(name)
}

/// The cargo that started this task, at the top of the checkout.
pub fn cargo() -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(workspace());
    cargo
}

/// Whether this process needs no sudo.
pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// A command that runs `program` as root, through sudo only when that is needed.
pub fn as_root(program: impl AsRef<OsStr>) -> Result<Command> {
    if is_root() {
        return Ok(Command::new(program));
    }
    let sudo = which::which("sudo").context(
        "the next step needs root and there is no sudo; install it, or run this as root",
    )?;
    let mut command = Command::new(sudo);
    command.arg(program);
    Ok(command)
}

/// Ways to run a command to its end, in which failure is an error that names the command.
pub trait Run {
    /// The command as a person would type it.
    fn line(&self) -> String;
    /// Runs it on our own standard streams.
    fn run(&mut self) -> Result<()>;
    /// Runs it and returns its standard output, trimmed.
    fn read(&mut self) -> Result<String>;
}

impl Run for Command {
    fn line(&self) -> String {
        let program = Path::new(self.get_program());
        let program = program
            .strip_prefix(workspace())
            .map_or(program.file_name().unwrap_or_default(), Path::as_os_str);
        let words = [program].into_iter().chain(self.get_args());
        words
            .map(OsStr::to_string_lossy)
            .collect::<Vec<_>>()
            .join(" ")
    }

    fn run(&mut self) -> Result<()> {
        self.stdout(Stdio::inherit()).read().map(drop)
    }

    fn read(&mut self) -> Result<String> {
        let output = self
            .stdin(Stdio::inherit())
            .stderr(Stdio::inherit())
            .output();
        let output = output.with_context(|| format!("cannot start `{}`", self.line()))?;
        ensure!(
            output.status.success(),
            "`{}` failed ({})",
            self.line(),
            output.status
        );
        Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }
}
