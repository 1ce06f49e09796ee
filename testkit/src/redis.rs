//! A throw-away Redis server on a socket of its own.

use std::{ffi::OsStr, fs, path::PathBuf, process::Command};

use anyhow::Result;
use tempfile::TempDir;

use crate::{process::Process, run, wait_until};

/// A server that lives until this is dropped.
pub struct Redis {
    process: Process,
    folder: TempDir,
}

impl Redis {
    /// Starts the server and waits until it listens.
    pub fn start() -> Result<Self> {
        Self::start_from("redis-server")
    }

    /// The same with this executable.
    pub fn start_from(program: impl AsRef<OsStr>) -> Result<Self> {
        let folder = TempDir::with_prefix("redis-")?;
        let process = Process::spawn(
            Command::new(program)
                .args(["--port", "0", "--save", "", "--unixsocket", "socket"])
                .current_dir(&folder),
        )?;
        let server = Self { process, folder };
        wait_until("redis-server listens", || {
            Ok(server.ask("PING").is_ok_and(|it| it == "PONG\n"))
        })?;
        Ok(server)
    }

    /// The process id.
    pub fn pid(&self) -> u32 {
        self.process.pid()
    }

    /// Where it listens.
    pub fn socket(&self) -> PathBuf {
        self.folder.path().join("socket")
    }

    /// Sends one command for each line, and returns the replies.
    pub fn ask(&self, commands: &str) -> Result<String> {
        let script = self.folder.path().join("commands");
        fs::write(&script, commands)?;
        let mut client = Command::new("sh");
        client
            .args(["-c", r#"exec redis-cli -s "$0" <"$1""#])
            .args([self.socket(), script]);
        Ok(run(&mut client)?.success()?.stdout)
    }
}
