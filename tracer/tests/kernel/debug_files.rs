//! Binaries whose symbols are elsewhere, or which are no longer on disk.

use std::{fs, path::PathBuf, process::Command};

use anyhow::Result;
use tempfile::TempDir;
use testkit::{Fixture, Target, Tracer, run};

use crate::support::{
    Fates, TRACER, assert_counts_steps, assert_fates, assert_refusal, attach_args, attach_command,
};

/// A folder with two different builds of `counted.c`, called `counted` and `other`.
struct Builds(TempDir);

impl Builds {
    fn new() -> Result<Self> {
        let builds = Self(TempDir::new()?);
        let fixture = Fixture::new("counted.c");
        // Without PIE addresses differ from file offsets, and a debug file's offsets are useless.
        let flags = [
            "-no-pie",
            "-Wl,--build-id=0xab0123456789abcdef0123456789abcdef012345",
        ];
        let counted = fixture.clone().flags(&flags).build()?;
        let other = fixture
            .flags(&["-no-pie", "-O0", "-Wl,--build-id"])
            .build()?;
        run(Command::new("cp").arg(counted).arg(builds.path("counted")))?.success()?;
        run(Command::new("cp").arg(other).arg(builds.path("other")))?.success()?;
        Ok(builds)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Runs `script` in the folder, and then starts `counted`.
    fn start_after(&self, script: &str) -> Result<Target> {
        run(Command::new("sh")
            .args(["-ec", script])
            .current_dir(&self.0))?
        .success()?;
        Target::start(self.path("counted"))
    }
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn symbols_come_from_a_debuglink() -> Result<()> {
    let builds = Builds::new()?;
    assert_counts_steps(builds.start_after(
        "objcopy --only-keep-debug counted counted.debug
         objcopy --strip-all --add-gnu-debuglink=counted.debug counted",
    )?)
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn symbols_come_from_minidebuginfo() -> Result<()> {
    let builds = Builds::new()?;
    assert_counts_steps(builds.start_after(
        "objcopy --only-keep-debug counted mini
         objcopy --strip-all --keep-symbol=step mini
         xz mini
         objcopy --strip-all --add-section .gnu_debugdata=mini.xz counted",
    )?)
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn symbols_come_from_a_build_id() -> Result<()> {
    let builds = Builds::new()?;
    // A mount namespace keeps the machine's own debug folder untouched.
    let script = r#"mkdir -p debug/.build-id/ab
        objcopy --only-keep-debug counted debug/.build-id/ab/0123456789abcdef0123456789abcdef012345.debug
        strip counted
        mount --bind debug /usr/lib/debug
        exec "$PWD/counted""#;
    let mut target = Target::spawn(
        Command::new("unshare")
            .args(["--mount", "sh", "-ec", script])
            .current_dir(&builds.0),
    )?;
    let tracer = Tracer::spawn(
        Command::new("nsenter")
            .args(["--mount", "--target", &target.pid().to_string(), TRACER])
            .args(attach_args(target.pid(), "step"))
            .args(["--format", "json"]),
    )?;
    target.work("100")?;
    assert_fates(&tracer.stop()?.report()?, "step", Fates::measured(100))
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn the_debug_file_of_another_build_is_refused() -> Result<()> {
    let builds = Builds::new()?;
    let mut target = builds.start_after(
        "objcopy --only-keep-debug other counted.debug
         objcopy --strip-all --add-gnu-debuglink=counted.debug counted",
    )?;
    assert_refusal(
        &run(attach_command(&target, "never_called").args(["-d", "1"]))?,
        &["never_called", "another build"],
    );
    assert_eq!(target.work("100")?.get("total")?, 300);
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_deleted_binary_is_still_traced() -> Result<()> {
    let builds = Builds::new()?;
    let target = Target::start(builds.path("counted"))?;
    fs::remove_file(builds.path("counted"))?;
    assert_counts_steps(target)
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_replaced_binary_is_traced_as_it_runs() -> Result<()> {
    let builds = Builds::new()?;
    let target = Target::start(builds.path("counted"))?;
    fs::rename(builds.path("other"), builds.path("counted"))?;
    assert_counts_steps(target)
}
