//! Targets in mount and pid namespaces of their own.

use std::{fs, path::Path, process::Command};

use anyhow::{Context, Result};
use rustix::process::{Pid, kill_process};
use tempfile::TempDir;
use testkit::{Fixture, Report, Signal, Target, Tracer};

use crate::support::{Fates, TRACER, assert_counts_steps, assert_fates, attach_args};

/// Starts `counted.c` as `folder/counted`, on a file system that only it can see.
fn start_on_private_mount(folder: &Path) -> Result<Target> {
    let script = r#"mount -t tmpfs tmpfs "$1"; cp "$2" "$1/counted"; exec "$1/counted""#;
    Target::spawn(
        Command::new("unshare")
            .args(["--mount", "sh", "-ec", script, "sh"])
            .arg(folder)
            .arg(Fixture::new("counted.c").build()?),
    )
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_file_that_exists_only_in_the_container_is_traced() -> Result<()> {
    let folder = TempDir::new()?;
    assert_counts_steps(start_on_private_mount(folder.path())?)
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn the_hosts_file_at_the_same_path_is_not_used() -> Result<()> {
    let folder = TempDir::new()?;
    let other_build = Fixture::new("counted.c").flags(&["-O0"]).build()?;
    fs::copy(other_build, folder.path().join("counted"))?;
    assert_counts_steps(start_on_private_mount(folder.path())?)
}

/// The process that `unshare` or `nsenter` forked into a pid namespace.
fn child_of(parent: u32) -> Result<u32> {
    let child = procfs::process::all_processes()?
        .filter_map(|process| process.ok()?.stat().ok())
        .find(|stat| u32::try_from(stat.ppid) == Ok(parent))
        .with_context(|| format!("process {parent} has no child"))?;
    Ok(child.pid.try_into()?)
}

/// Starts `threads.c` as pid 1 of a new namespace, and returns its pid on the host as well.
fn start_in_pid_namespace() -> Result<(Target, u32)> {
    let target = Target::spawn(
        Command::new("unshare")
            .args(["--pid", "--kill-child", "--mount-proc"])
            .arg(Fixture::new("threads.c").build()?),
    )?;
    let host_pid = child_of(target.pid())?;
    Ok((target, host_pid))
}

/// The thread of the one call that the `blocks` scenario leaves running.
fn blocked_thread(report: &Report) -> Result<u32> {
    assert_fates(
        report,
        "work",
        Fates {
            in_flight: 1,
            ..Fates::measured(1)
        },
    )?;
    Ok(report.function("work")?.running[0].tid)
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_tracer_outside_a_pid_namespace_uses_the_hosts_ids() -> Result<()> {
    let (mut target, host_pid) = start_in_pid_namespace()?;
    let tracer = Tracer::attach(TRACER, host_pid, &["-f", "work"])?;
    target.work("blocks")?;
    let tid = blocked_thread(&tracer.stop()?.report()?)?;
    assert_ne!(tid, host_pid);
    assert!(
        fs::exists(format!("/proc/{host_pid}/task/{tid}"))?,
        "the target has no thread {tid}"
    );
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_tracer_inside_a_pid_namespace_uses_its_ids() -> Result<()> {
    let (mut target, host_pid) = start_in_pid_namespace()?;
    let tracer = Tracer::spawn(
        Command::new("nsenter")
            .args([
                "--pid",
                "--mount",
                "--target",
                &host_pid.to_string(),
                TRACER,
            ])
            .args(attach_args(1, "work"))
            .args(["--format", "json"]),
    )?;
    let facts = target.work("blocks")?;
    // nsenter does not pass signals on.
    let inner = Pid::from_raw(child_of(tracer.pid())?.try_into()?).context("pid 0")?;
    kill_process(inner, Signal::INT)?;
    assert_eq!(
        u64::from(blocked_thread(&tracer.wait()?.report()?)?),
        facts.get("tid")?
    );
    Ok(())
}
