//! However a trace ends or pauses, the target goes on as it was.

use std::{fs, process::Command};

use anyhow::Result;
use aya::{maps::MapInfo, programs::loaded_programs};
use rustix::process::{Pid, kill_process};
use testkit::{Signal, Tracer, wait_until};

use crate::support::{Fates, TRACER, assert_fates, attach_args, code_of, start};

/// The ids of the BPF objects of one kind that a process holds.
fn held_ids(pid: u32, field: &str) -> Result<Vec<u32>> {
    let mut ids = Vec::new();
    for entry in fs::read_dir(format!("/proc/{pid}/fdinfo"))? {
        let text = fs::read_to_string(entry?.path()).unwrap_or_default();
        ids.extend(
            text.lines()
                .filter_map(|line| line.strip_prefix(field)?.trim().parse::<u32>().ok()),
        );
    }
    Ok(ids)
}

fn is_stopped(pid: u32) -> Result<bool> {
    Ok(procfs::process::Process::new(pid as i32)?.stat()?.state == 'T')
}

fn children(parent: u32) -> Result<Vec<Pid>> {
    let all = procfs::process::all_processes()?.flat_map(|it| it?.stat());
    let own = all.filter(|it| it.ppid as u32 == parent && it.state != 'Z');
    Ok(own.filter_map(|it| Pid::from_raw(it.pid)).collect())
}

/// Ends a trace of a hot function by `signal`. `redirection` is the shell's, for the report.
fn assert_leaves_nothing(signal: Signal, redirection: &str, status: Option<i32>) -> Result<()> {
    let mut target = start("hot.c")?;
    let untouched = code_of(&target)?;
    let script = format!(
        "exec \"$0\" attach -p {} -f hot -f cold {redirection}",
        target.pid()
    );
    let tracer = Tracer::spawn(Command::new("bash").args(["-c", &script, TRACER]))?;
    assert!(code_of(&target)? != untouched);
    let (programs, maps) = (
        held_ids(tracer.pid(), "prog_id:")?,
        held_ids(tracer.pid(), "map_id:")?,
    );
    assert!(!programs.is_empty() && !maps.is_empty());

    target.work("flat_out 100")?;
    target.begin("flat_out 100")?;
    tracer.signal(signal)?;
    let outcome = tracer.wait()?;
    assert_eq!(outcome.status.code(), status, "{outcome:#?}");
    target.results()?;
    wait_until("the probes are gone", || Ok(code_of(&target)? == untouched))?;
    wait_until("the programs are gone", || {
        Ok((loaded_programs().flatten()).all(|it| !programs.contains(&it.id())))
    })?;
    wait_until("the maps are gone", || {
        Ok(maps.iter().all(|&id| MapInfo::from_id(id).is_err()))
    })?;
    target.finish().map(drop)
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn nothing_is_left_after_any_signal() -> Result<()> {
    for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
        assert_leaves_nothing(signal, "", Some(0))?;
    }
    assert_leaves_nothing(Signal::KILL, "", None)
}

/// As `pkill -9 tracer` or the end of a container does.
#[test]
#[ignore = "needs root: run cargo xtask test"]
fn nothing_is_left_after_a_kill_of_all_its_processes_while_probes_come_off() -> Result<()> {
    let mut target = start("hot.c")?;
    let untouched = code_of(&target)?;
    let pid = target.pid().to_string();
    let tracer = Tracer::spawn(Command::new(TRACER).args(["attach", "-p", &pid, "-f", "hot"]))?;
    wait_until("a process that closes links has been killed", || {
        target.work("flat_out 5")?;
        let closers = children(tracer.pid())?.into_iter();
        let killed = closers.filter(|&it| kill_process(it, Signal::KILL).is_ok());
        Ok(killed.count() > 0)
    })?;
    tracer.signal(Signal::KILL)?;
    tracer.wait()?;
    wait_until("the probes are gone", || Ok(code_of(&target)? == untouched))?;
    target.finish().map(drop)
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn nothing_is_left_after_a_closed_pipe_or_a_full_disk() -> Result<()> {
    assert_leaves_nothing(Signal::INT, "> >(exec true)", Some(0))?;
    assert_leaves_nothing(Signal::INT, "> /dev/full", Some(1))
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn ctrl_z_takes_the_probes_off_until_tracer_goes_on() -> Result<()> {
    let mut target = start("counted.c")?;
    let untouched = code_of(&target)?;
    let tracer = Tracer::attach(TRACER, target.pid(), &["-f", "step"])?;
    target.work("10")?;
    tracer.signal(Signal::TSTP)?;
    wait_until("tracer has stopped", || is_stopped(tracer.pid()))?;
    assert!(code_of(&target)? == untouched);
    target.work("200")?;
    tracer.signal(Signal::CONT)?;
    wait_until("the probes are back", || Ok(code_of(&target)? != untouched))?;
    let report = tracer.stop()?.report()?;
    assert!(report.notes.iter().any(|note| note.contains("suspended")));
    assert_fates(&report, "step", Fates::measured(10))
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_tracer_that_is_stopped_with_probes_on_wakes_itself() -> Result<()> {
    let target = start("counted.c")?;
    let tracer = Tracer::spawn(Command::new(TRACER).args(&attach_args(target.pid(), "step")[..5]))?;
    tracer.signal(Signal::STOP)?;
    wait_until("tracer has stopped", || is_stopped(tracer.pid()))?;
    wait_until("tracer has woken", || Ok(!is_stopped(tracer.pid())?))?;
    tracer.stop()?.success().map(drop)
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_crash_of_the_target_is_named_in_the_report() -> Result<()> {
    let mut target = start("guarded.c")?;
    let tracer = Tracer::attach(TRACER, target.pid(), &["-f", "leaf"])?;
    target.begin("crash")?;
    let report = tracer.wait()?.report()?;
    assert_eq!(
        (&*report.ended.cause, &report.ended.detail),
        ("crash", &Some("SIGSEGV".into()))
    );
    assert_fates(&report, "leaf", Fates::measured(1))
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_failed_assertion_in_a_traced_call_still_takes_its_backtrace() -> Result<()> {
    let mut target = start("guarded.c")?;
    let tracer = Tracer::attach(TRACER, target.pid(), &["-f", "asserts"])?;
    target.work("assertion 1")?;
    assert!(target.work("assertion 0")?.get("frames")? >= 2);
    let report = tracer.wait()?.report()?;
    assert_eq!(report.ended.detail, Some("SIGABRT".into()));
    assert_fates(&report, "asserts", Fates::measured(1).unwound(1))
}
