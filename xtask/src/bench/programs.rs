//! Real programs with a fixed round of work, each running from private copies of its files.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use testkit::{CephLab, Fixture, Redis, Target, run};

/// Does this many units of work. A unit takes from a fraction of a millisecond to about ten.
type Work = Box<dyn FnMut(u32) -> Result<()>>;

/// A running program.
pub struct Program {
    pub pid: u32,
    /// The files whose functions may be traced.
    pub files: Vec<PathBuf>,
    work: Work,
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
        let file = copy_into(folder, "/usr/bin/ceph-osd")?;
        let lab = ceph_from(folder)?;
        let pid = lab.osd_pid();
        let work = move |units: u32| {
            let mut rados = lab.rados();
            rados.args("bench 60 write -b 4096 --no-cleanup --max-objects".split(' '));
            run(rados.arg((100 * units).to_string()))?
                .success()
                .map(drop)
        };
        Ok(Self {
            pid,
            files: vec![file],
            work: Box::new(work),
        })
    }

    pub fn redis(folder: &Path) -> Result<Self> {
        let file = copy_into(folder, "/usr/bin/redis-server")?;
        let server = Redis::start_from(&file)?;
        let pid = server.pid();
        let work = move |units: u32| {
            let mut load = Command::new("redis-benchmark");
            load.args("-q -P 32 -c 4 -r 1000 -t set,get,hset,zadd -n".split(' '));
            load.arg((256 * units).to_string()).arg("-s");
            run(load.arg(server.socket()))?.success().map(drop)
        };
        Ok(Self {
            pid,
            files: vec![file],
            work: Box::new(work),
        })
    }

    /// libc and libstdc++, under a program that formats and parses records.
    pub fn libraries(folder: &Path) -> Result<Self> {
        let files = ["libc.so.6", "libstdc++.so.6"].map(|name| copy_into(folder, library(name)));
        let mut command = Command::new(Fixture::new("bench/library_user.cpp").build()?);
        let mut target = Target::spawn(command.env("LD_LIBRARY_PATH", folder))?;
        Ok(Self {
            pid: target.pid(),
            files: files.into_iter().collect::<Result<_>>()?,
            work: Box::new(move |units| target.work(&(200 * units).to_string()).map(drop)),
        })
    }

    pub fn rust(folder: &Path) -> Result<Self> {
        let file = copy_into(folder, Fixture::new("stress/service.rs").build()?)?;
        let mut target = Target::start(&file)?;
        Ok(Self {
            pid: target.pid(),
            files: vec![file],
            work: Box::new(move |units| (0..units).try_for_each(|_| target.work("calm").map(drop))),
        })
    }

    /// Does some units of work, and returns the CPU time that the program took, in nanoseconds.
    pub fn round(&mut self, units: u32) -> Result<f64> {
        let before = self.cpu_time()?;
        (self.work)(units)?;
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
