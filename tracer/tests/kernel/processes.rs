//! Several processes, their children and threads, and libraries that come late.

use std::{fs, process::Command};

use anyhow::Result;
use tempfile::TempDir;
use testkit::{Fixture, Report, Target, Tracer, run, wait_until};

use crate::support::{TRACER, Trace, has_links, has_probes, is_at_rest, start};

fn attach(args: &[&str]) -> Result<Tracer> {
    Tracer::spawn(
        Command::new(TRACER)
            .args([
                "attach",
                "--format",
                "json",
                "--max-overhead",
                "off",
                "-f",
                "serve",
            ])
            .args(args),
    )
}

/// Each row's group and its calls, in order.
fn groups(report: &Report) -> Vec<(u64, &str, u64)> {
    let groups = report.functions.iter().filter_map(|row| {
        row.group
            .as_ref()
            .map(|it| (it.id, &*it.name, row.calls.measured))
    });
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|&(.., calls)| calls);
    groups
}

/// Makes 3 calls in the first target and 5 in the second, and expects a row for each.
fn assert_traces_both(targets: &mut [Target; 2], selection: &[&str]) -> Result<()> {
    let tracer = attach(&[selection, &["--by", "process"]].concat())?;
    targets[0].work("calls 3")?;
    targets[1].work("calls 5")?;
    let report = tracer.stop()?.report()?;
    let found = Vec::from_iter(
        groups(&report)
            .into_iter()
            .map(|(pid, _, calls)| (pid as u32, calls)),
    );
    assert_eq!(found, [(targets[0].pid(), 3), (targets[1].pid(), 5)]);
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn processes_are_chosen_by_pids_or_by_name() -> Result<()> {
    let folder = TempDir::new()?;
    let name = format!("a-name-past-fifteen-bytes-{}", std::process::id());
    let unique = format!("{}{name}", std::process::id());
    let program = folder.path().join(&unique);
    run(Command::new("cp")
        .arg(Fixture::new("family.c").build()?)
        .arg(&program))?
    .success()?;
    let mut targets = [Target::start(&program)?, Target::start(&program)?];
    let pids = format!("{},{}", targets[0].pid(), targets[1].pid());
    assert_traces_both(&mut targets, &["--pid", &pids])?;
    assert_traces_both(&mut targets, &["--comm", &unique])
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn processes_are_chosen_by_cgroup() -> Result<()> {
    // A hierarchy of its own, without controllers, leaves the machine's alone.
    let folder = TempDir::new()?;
    let options = format!("none,name=tracer-test-{}", std::process::id());
    run(Command::new("mount")
        .args(["-t", "cgroup", "-o", &options, "none"])
        .arg(folder.path()))?
    .success()?;
    let (outer, inner) = (
        folder.path().join("service"),
        folder.path().join("service/worker"),
    );
    let traced = (|| {
        fs::create_dir_all(&inner)?;
        let mut targets = [start("family.c")?, start("family.c")?];
        fs::write(outer.join("cgroup.procs"), targets[0].pid().to_string())?;
        fs::write(inner.join("cgroup.procs"), targets[1].pid().to_string())?;
        assert_traces_both(&mut targets, &["--cgroup", &outer.to_string_lossy()])
    })();
    let _ = fs::remove_dir(inner).and_then(|()| fs::remove_dir(outer));
    run(Command::new("umount").arg(folder.path()))?.success()?;
    traced
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn threads_are_filtered_and_split() -> Result<()> {
    let traced = |args: &[&str]| {
        Trace::with_args(
            start("family.c")?,
            "named_threads",
            &[&["-f", "serve"], args].concat(),
        )
        .map(|it| it.report)
    };
    let names = |report: &Report| {
        Vec::from_iter(
            groups(report)
                .into_iter()
                .map(|(_, name, calls)| format!("{name} {calls}")),
        )
    };
    assert_eq!(
        names(&traced(&["--by", "thread"])?),
        ["io-1 4", "io-22 5", "timer\x1b[2J 9", "family 100"]
    );
    assert_eq!(traced(&["--thread", "io-*"])?.measured("serve"), 9);
    assert_eq!(traced(&["--by", "cpu"])?.measured("serve"), 118);
    let target = start("family.c")?;
    let main = target.pid().to_string();
    let trace = Trace::with_args(target, "named_threads", &["-f", "serve", "--tid", &main])?;
    assert_eq!(trace.report.measured("serve"), 100);
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_child_is_left_alone_unless_it_is_followed() -> Result<()> {
    let mut target = start("family.c")?;
    let tracer = attach(&["-p", &target.pid().to_string()])?;
    let child = target.work("fork_child")?.get("child")? as u32;
    wait_until("the child has lost its parent's breakpoints", || {
        Ok(!has_probes(child, "family")?)
    })?;
    target.work("release_child 7")?;
    assert_eq!(
        tracer.stop()?.report()?.functions[0].no_calls.as_deref(),
        Some("not called")
    );
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn children_from_before_and_after_the_attach_are_followed() -> Result<()> {
    let mut target = start("family.c")?;
    target.work("fork_child")?;
    let tracer = attach(&[
        "-p",
        &target.pid().to_string(),
        "--follow-forks",
        "--by",
        "process",
    ])?;
    target.work("release_child 7")?;
    let child = target.work("fork_child")?.get("child")? as u32;
    wait_until("the child has links of its own", || {
        has_links(&tracer, child)
    })?;
    target.work("release_child 9")?;
    let report = tracer.stop()?.report()?;
    assert_eq!(
        Vec::from_iter(groups(&report).iter().map(|it| it.2)),
        [7, 9]
    );
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn run_follows_a_script_into_every_program_that_it_starts() -> Result<()> {
    let script = "for n in 1 2 3; do (echo calls $n | \"$0\" >/dev/null); done";
    let mut command = Command::new(TRACER);
    command.args([
        "run",
        "--follow-forks",
        "--format",
        "json",
        "-f",
        "serve",
        "--",
        "sh",
        "-c",
        script,
    ]);
    assert_eq!(
        run(command.arg(Fixture::new("family.c").build()?))?
            .report()?
            .measured("serve"),
        6
    );
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_library_that_is_loaded_after_the_attach_is_traced() -> Result<()> {
    let mut target = start("family.c")?;
    let tracer = Tracer::attach(TRACER, target.pid(), &["-f", "libm:cbrt"])?;
    target.work("open_library")?;
    wait_until("the library has probes", || {
        has_probes(target.pid(), "libm.so.6")
    })?;
    // The gates open just after the probes go on.
    wait_until("tracer is at rest", || is_at_rest(&tracer))?;
    target.work("call_library 40")?;
    assert_eq!(tracer.stop()?.report()?.measured("cbrt"), 40);
    Ok(())
}
