//! Real programs with a fixed round of work, each running from private copies of its files.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use testkit::{CephLab, Fixture, Redis, Target, run};

/// A running program.
pub struct Program {
    pub pid: u32,
    /// The files whose functions may be traced.
    pub files: Vec<PathBuf>,
    round: Box<dyn FnMut() -> Result<()>>,
}

/// Copies a file into `folder`, under the same name.
pub fn copy_into(folder: &Path, file: impl AsRef<Path>) -> Result<PathBuf> {
    let file = file.as_ref();
    let copy = folder.join(file.file_name().unwrap_or_default());
    fs::copy(file, &copy).with_context(|| format!("cannot copy {}", file.display()))?;
    Ok(copy)
}

/// Where Debian keeps a library.
pub fn library(name: &str) -> String {
    format!("/usr/lib/{}-linux-gnu/{name}", std::env::consts::ARCH)
}

/// A lab whose daemons take their executables and libraries from `folder` if they are there.
pub fn ceph_from(folder: &Path) -> Result<CephLab> {
    let path = format!("{}:{}", folder.display(), std::env::var("PATH")?);
    CephLab::up_with([("PATH", Path::new(&path)), ("LD_LIBRARY_PATH", folder)])
}

impl Program {
    pub fn ceph(folder: &Path) -> Result<Self> {
        let files = [
            "/usr/bin/ceph-osd".into(),
            library("libc.so.6"),
            library("libstdc++.so.6"),
        ];
        let files = files
            .iter()
            .map(|file| copy_into(folder, file))
            .collect::<Result<_>>()?;
        let lab = ceph_from(folder)?;
        let write = [
            "bench",
            "60",
            "write",
            "-b",
            "4096",
            "--max-objects",
            "500",
            "--no-cleanup",
        ];
        Ok(Self {
            pid: lab.osd_pid(),
            files,
            round: Box::new(move || run(lab.rados().args(write))?.success().map(drop)),
        })
    }

    pub fn redis(folder: &Path) -> Result<Self> {
        let file = copy_into(folder, "/usr/bin/redis-server")?;
        let server = Redis::start_from(&file)?;
        let load = [
            "-q",
            "-n",
            "3000",
            "-P",
            "32",
            "-c",
            "4",
            "-r",
            "1000",
            "-t",
            "set,get,hset,zadd",
            "-s",
        ];
        let pid = server.pid();
        let round = move || {
            run(Command::new("redis-benchmark")
                .args(load)
                .arg(server.socket()))?
            .success()
            .map(drop)
        };
        Ok(Self {
            pid,
            files: vec![file],
            round: Box::new(round),
        })
    }

    pub fn rust(folder: &Path) -> Result<Self> {
        let file = copy_into(folder, Fixture::new("stress/service.rs").build()?)?;
        let mut target = Target::start(&file)?;
        Ok(Self {
            pid: target.pid(),
            files: vec![file],
            round: Box::new(move || (0..10).try_for_each(|_| target.work("calm").map(drop))),
        })
    }

    /// Runs one round, and returns the CPU time that the program took, in nanoseconds.
    pub fn round(&mut self) -> Result<f64> {
        let before = self.cpu_time()?;
        (self.round)()?;
        Ok(self.cpu_time()? - before)
    }

    fn cpu_time(&self) -> Result<f64> {
        let (mut clock, mut time) = (
            0,
            libc::timespec {
                tv_sec: 0,
                tv_nsec: 0,
            },
        );
        // SAFETY: each call writes only its last argument.
        let failed = unsafe {
            libc::clock_getcpuclockid(self.pid as i32, &raw mut clock) != 0
                || libc::clock_gettime(clock, &raw mut time) != 0
        };
        ensure!(!failed, "process {} has ended", self.pid);
        Ok(time.tv_sec as f64 * 1e9 + time.tv_nsec as f64)
    }
}
