//! A throw-away Ceph cluster on loopback, with one real OSD to trace.

use std::{
    net::{Ipv4Addr, TcpListener},
    path::Path,
    process::Command,
};

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::run;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/ceph-lab");

/// A monitor and an OSD that live in a temporary folder until this is dropped.
pub struct CephLab {
    folder: TempDir,
    osd_pid: u32,
}

impl CephLab {
    /// Starts the cluster on a free port and waits until it serves writes.
    pub fn up() -> Result<Self> {
        Self::up_with([])
    }

    /// The same, with further environment variables for the daemons.
    pub fn up_with<'a>(environment: impl IntoIterator<Item = (&'a str, &'a Path)>) -> Result<Self> {
        let folder = TempDir::with_prefix("ceph-lab-")?;
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?
            .local_addr()?
            .port();
        // Made before the start, so that daemons are stopped even if it fails half-way.
        let mut lab = Self { folder, osd_pid: 0 };
        let started = run(lab
            .script("up")
            .envs(environment)
            .env("CEPH_LAB_PORT", port.to_string()))?
        .success()
        .with_context(|| {
            let log = std::fs::read_to_string(lab.folder().join("log/up.out"));
            format!("Ceph did not start; its log:\n{}", log.unwrap_or_default())
        })?;
        lab.osd_pid = started
            .stdout
            .trim()
            .parse()
            .context("ceph-lab printed no pid")?;
        Ok(lab)
    }

    /// The OSD's process id.
    pub fn osd_pid(&self) -> u32 {
        self.osd_pid
    }

    /// The folder that holds the cluster's configuration, data and logs.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Writes 4 KiB objects for `seconds`, and returns how many.
    pub fn load(&self, seconds: u32) -> Result<u64> {
        let bench = run(self.script("load").arg(seconds.to_string()))?
            .success()?
            .stdout;
        bench
            .lines()
            .find_map(|line| line.strip_prefix("Total writes made:")?.trim().parse().ok())
            .with_context(|| format!("rados bench printed no total:\n{bench}"))
    }

    /// A `rados` command for the lab's pool, which fails rather than hangs if the OSD is dead.
    pub fn rados(&self) -> Command {
        let mut command = Command::new("rados");
        // These could point the client at a real cluster.
        command.env_remove("CEPH_ARGS").env_remove("CEPH_CONF");
        command.arg("-c").arg(self.folder().join("ceph.conf"));
        command.args(["-p", "lab", "--rados-osd-op-timeout", "10"]);
        command
    }

    fn script(&self, verb: &str) -> Command {
        let mut command = Command::new(SCRIPT);
        command.arg(verb).arg(self.folder());
        command
    }
}

impl Drop for CephLab {
    fn drop(&mut self) {
        if let Err(error) = run(&mut self.script("down")).and_then(crate::Outcome::success) {
            eprintln!("cannot stop the Ceph lab: {error:#}");
        }
    }
}
