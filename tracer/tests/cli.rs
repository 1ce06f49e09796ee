//! The mistakes that tracer reports before it needs any privilege.

use std::{fs, process::Command};

use anyhow::Result;
use testkit::run;

/// Runs tracer with the words of `line`, and checks its status and that it names `culprit`.
fn assert_fails(line: &str, status: i32, culprit: &str) -> Result<()> {
    let outcome = run(Command::new(env!("CARGO_BIN_EXE_tracer")).args(line.split(' ')))?;
    assert_eq!(outcome.status.code(), Some(status), "{outcome:#?}");
    assert!(outcome.stderr.contains(culprit), "{outcome:#?}");
    assert_eq!(outcome.stdout, "", "only a report goes to standard output");
    Ok(())
}

/// The start of a command line whose pid cannot exist, so that nothing is ever traced.
fn attach_to_nothing() -> Result<(String, String)> {
    let pid = fs::read_to_string("/proc/sys/kernel/pid_max")?
        .trim()
        .to_owned();
    Ok((format!("attach --pid {pid} --func step"), pid))
}

fn assert_bad_usage(option: &str, value: &str) -> Result<()> {
    let (attach, _) = attach_to_nothing()?;
    assert_fails(&format!("{attach} {option} {value}"), 2, value)
}

#[test]
fn a_bad_duration_is_bad_usage() -> Result<()> {
    assert_bad_usage("--duration", "soon")?;
    assert_bad_usage("-d", "10parsecs")
}

#[test]
fn a_bad_event_is_bad_usage() -> Result<()> {
    assert_bad_usage("--events", "bogons")?;
    assert_bad_usage("-e", "mem:nowhere:w")
}

#[test]
fn a_bad_overhead_is_bad_usage() -> Result<()> {
    assert_bad_usage("--max-overhead", "plenty")?;
    assert_bad_usage("--max-overhead", "NaN%")
}

#[test]
fn a_bad_format_is_bad_usage() -> Result<()> {
    assert_bad_usage("--format", "papyrus")
}

#[test]
fn a_missing_argument_is_bad_usage() -> Result<()> {
    let (_, pid) = attach_to_nothing()?;
    assert_fails("attach --func step", 2, "--pid")?;
    assert_fails(&format!("attach --pid {pid}"), 2, "--func")?;
    assert_fails("run --func step", 2, "COMMAND")
}

#[test]
fn options_that_contradict_each_other_are_bad_usage() -> Result<()> {
    let (attach, _) = attach_to_nothing()?;
    assert_fails("report a.rec --from 2 --until 1", 2, "--until")?;
    assert_fails("diff a.rec b.rec --by thread", 2, "--by")?;
    assert_fails(&format!("{attach} --format pprof"), 2, "--profile")?;
    assert_fails(&format!("{attach} --format html -i 1"), 2, "--interval")?;
    assert_fails(
        &format!("{attach} --profile-event cs,faults"),
        2,
        "one event",
    )
}

#[test]
fn a_pid_that_does_not_exist_is_named() -> Result<()> {
    let (attach, pid) = attach_to_nothing()?;
    assert_fails(&attach, 1, &pid)
}

#[test]
fn more_counts_than_a_trace_takes_are_refused() -> Result<()> {
    let (pid, counts) = (std::process::id(), " --count free".repeat(17));
    let line = format!("attach --pid {pid} --dry-run --func malloc{counts}");
    assert_fails(&line, 1, "17 counters")
}
