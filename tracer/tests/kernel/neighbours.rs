//! Seccomp filters, debuggers, other tracers and missing privileges.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use anyhow::Result;
use tempfile::TempDir;
use testkit::{Target, Tracer, run};

use crate::support::{
    Fates, TRACER, assert_fates, assert_refusal, attach_args, attach_command, code_of, start,
};

/// Makes this thread the target's debugger, without stopping it.
fn debug(target: &Target) {
    // SAFETY: the request takes no pointer.
    let result = unsafe { libc::ptrace(libc::PTRACE_SEIZE, target.pid(), 0usize, 0usize) };
    assert_eq!(result, 0);
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_target_lives_under_a_default_deny_filter_from_before_or_after_the_attach() -> Result<()> {
    for (before, after) in [("confine", "calls 0"), ("calls 0", "confine")] {
        let mut target = start("guarded.c")?;
        target.work(before)?;
        let tracer = Tracer::attach(TRACER, target.pid(), &["-f", "leaf"])?;
        target.work(after)?;
        target.work("calls 50")?;
        assert_fates(&tracer.stop()?.report()?, "leaf", Fates::measured(50))?;
        target.finish()?;
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_target_under_a_debugger_is_refused() -> Result<()> {
    let target = start("counted.c")?;
    debug(&target);
    assert_refusal(&run(&mut attach_command(&target, "step"))?, &["debugger"]);
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_debugger_that_comes_later_ends_the_trace() -> Result<()> {
    let target = start("counted.c")?;
    let untouched = code_of(&target)?;
    let tracer = Tracer::attach(TRACER, target.pid(), &["-f", "step"])?;
    debug(&target);
    assert_eq!(tracer.wait()?.report()?.ended.cause, "debugger");
    assert!(code_of(&target)? == untouched);
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn two_tracers_share_a_function() -> Result<()> {
    let mut target = start("guarded.c")?;
    let first = Tracer::attach(TRACER, target.pid(), &["-f", "leaf"])?;
    let second = Tracer::attach(TRACER, target.pid(), &["-f", "leaf"])?;
    target.work("calls 50")?;
    assert_fates(&first.stop()?.report()?, "leaf", Fates::measured(50))?;
    target.work("calls 7")?;
    assert_fates(&second.stop()?.report()?, "leaf", Fates::measured(57))
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn capabilities_do_in_place_of_root() -> Result<()> {
    let folder = TempDir::new()?;
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o755))?;
    let copy = folder.path().join("tracer");
    fs::copy(TRACER, &copy)?;
    // Without `uprobe_multi`, a uprobe is a perf event that only an administrator may open.
    let admin = if tracer::attach::preflight::has_multi_links() {
        ""
    } else {
        ",+sys_admin"
    };
    let capabilities = format!("+bpf,+perfmon,+sys_ptrace,+dac_read_search{admin}");
    let mut target = start("counted.c")?;
    let tracer = Tracer::spawn(
        Command::new("setpriv")
            .args(["--reuid=65534", "--regid=65534", "--clear-groups"])
            .args(["--inh-caps", &capabilities, "--ambient-caps", &capabilities])
            .arg(copy)
            .args(attach_args(target.pid(), "step"))
            .args(["--format", "json"]),
    )?;
    target.work("100")?;
    assert_fates(&tracer.stop()?.report()?, "step", Fates::measured(100))
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn too_many_events_are_refused_with_the_limit() -> Result<()> {
    let events: Vec<_> = (1..=17).map(|word| format!("mem:{}:w", word * 8)).collect();
    let target = start("counted.c")?;
    assert_refusal(
        &run(attach_command(&target, "step").args(["-e", &events.join(",")]))?,
        &["17", "16"],
    );
    Ok(())
}
