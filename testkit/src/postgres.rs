//! A throw-away PostgreSQL server on a socket of its own. It needs root, to run as `nobody`.

use std::{
    fs,
    os::unix::{fs::chown, process::CommandExt},
    path::PathBuf,
    process::Command,
};

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::{
    Signal,
    process::{Process, Stream},
    run,
};

const NOBODY: u32 = 65534;

/// A server that lives until this is dropped.
pub struct Postgres {
    process: Process,
    folder: TempDir,
}

/// Debian keeps the server's programs off the path.
fn program(name: &str) -> Result<Command> {
    let versions = fs::read_dir("/usr/lib/postgresql").context("PostgreSQL is not installed")?;
    let folder: Option<PathBuf> = versions
        .flatten()
        .map(|it| it.path())
        .filter(|it| it.join("bin/postgres").exists())
        .max();
    let mut command = Command::new(
        folder
            .context("PostgreSQL's server is not installed")?
            .join("bin")
            .join(name),
    );
    command.uid(NOBODY).gid(NOBODY).current_dir("/").env_clear();
    Ok(command)
}

impl Postgres {
    /// Starts the server and waits until it takes connections.
    pub fn start() -> Result<Self> {
        let folder = TempDir::with_prefix("postgres-")?;
        chown(&folder, Some(NOBODY), Some(NOBODY))?;
        run(program("initdb")?
            .args(["--no-sync", "--auth=trust"])
            .arg(folder.path()))?
        .success()?;
        let settings = [
            "-c",
            "listen_addresses=",
            "-c",
            "autovacuum=off",
            "-c",
            "log_line_prefix=",
        ];
        let mut process = Process::spawn(
            program("postgres")?
                .arg("-D")
                .arg(folder.path())
                .arg("-k")
                .arg(folder.path())
                .args(settings),
        )?;
        process.read_until(Stream::Stderr, "LOG:  database system is ready")?;
        Ok(Self { process, folder })
    }

    /// The pid of the process that forks the backends.
    pub fn pid(&self) -> u32 {
        self.process.pid()
    }

    /// A client that prints bare values.
    pub fn client(&self) -> Result<Command> {
        let mut psql = program("psql")?;
        psql.arg("-h")
            .arg(self.folder.path())
            .args(["-AtXq", "postgres"]);
        Ok(psql)
    }
}

impl Drop for Postgres {
    /// Unlike a kill, this ends its children and frees its shared memory.
    fn drop(&mut self) {
        let _ = self.process.signal(Signal::QUIT);
        let _ = self
            .process
            .read_until(Stream::Stderr, "LOG:  database system is shut down");
    }
}
