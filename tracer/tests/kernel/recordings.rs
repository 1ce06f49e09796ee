//! Recordings of real traces, and what `report` and `diff` make of them.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;
use serde_json::Value;
use tempfile::TempDir;
use testkit::{Outcome, Report, Tracer, run};

use crate::support::{TRACER, assert_refusal, attach_command, start};

/// Records one request, and returns the file and the live report.
fn record(
    folder: &TempDir,
    name: &str,
    fixture: &str,
    request: &str,
    options: &[&str],
) -> Result<(PathBuf, String)> {
    let (mut target, file) = (start(fixture)?, folder.path().join(name));
    let mut command = Command::new(TRACER);
    command
        .args([
            "attach",
            "--format",
            "json",
            "-p",
            &target.pid().to_string(),
        ])
        .args(options);
    let tracer = Tracer::spawn(command.arg("--record").arg(&file))?;
    target.work(request)?;
    Ok((file, tracer.stop()?.success()?.stdout))
}

fn read(command: &str, files: &[&Path], options: &[&str]) -> Result<Outcome> {
    run(Command::new(TRACER)
        .arg(command)
        .args(files)
        .args(["--format", "json"])
        .args(options))
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_replay_gives_the_live_report_and_a_merge_weighs_what_was_sampled() -> Result<()> {
    let folder = TempDir::new()?;
    let (sampled, live) = record(
        &folder,
        "sampled",
        "hot.c",
        "flat_out 1200",
        &["-f", "hot", "-f", "cold"],
    )?;
    assert_eq!(read("report", &[&sampled], &[])?.success()?.stdout, live);
    assert_eq!(fs::metadata(&sampled)?.permissions().mode() & 0o777, 0o600);

    let (whole, _) = record(&folder, "whole", "hot.c", "seldom 100", &["-f", "hot"])?;
    let (alone, merged) = (
        Report::parse(&live)?,
        read("report", &[&sampled, &whole], &["-f", "hot"])?.report()?,
    );
    let (alone, merged) = (alone.function("hot")?, merged.function("hot")?);
    assert_eq!(
        merged.calls.estimated_total,
        alone.calls.estimated_total + 10
    );
    assert_eq!(merged.calls.measured, alone.calls.measured + 10);
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_failed_start_leaves_an_earlier_recording_alone() -> Result<()> {
    let (folder, target) = (TempDir::new()?, start("counted.c")?);
    let file = folder.path().join("earlier");
    fs::write(&file, "precious")?;
    assert_refusal(
        &run(attach_command(&target, "no_such_name")
            .arg("--record")
            .arg(&file))?,
        &["no_such_name"],
    );
    assert_eq!(fs::read_to_string(file)?, "precious");
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_full_disk_costs_the_recording_but_not_the_report() -> Result<()> {
    let mut target = start("counted.c")?;
    let tracer = Tracer::attach(
        TRACER,
        target.pid(),
        &["-f", "step", "--record", "/dev/full"],
    )?;
    target.work("100")?;
    let outcome = tracer.stop()?;
    assert_eq!(
        (
            outcome.status.code(),
            Report::parse(&outcome.stdout)?.measured("step")
        ),
        (Some(1), 100)
    );
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn diff_finds_a_planted_slowdown_and_passes_repeats() -> Result<()> {
    let folder = TempDir::new()?;
    let even = |name: &str, request| {
        record(
            &folder,
            name,
            "tails.c",
            request,
            &["-f", "request", "--max-overhead", "off"],
        )
        .map(|it| it.0)
    };
    let (base, slower) = (even("base", "even 200")?, even("slower", "even 210")?);
    let outcome = read(
        "diff",
        &[&base, &slower],
        &["--fail-if", "wall-time.p50>+3%"],
    )?;
    assert_eq!(outcome.status.code(), Some(3), "{outcome:#?}");
    let change = &serde_json::from_str::<Value>(&outcome.stdout)?["functions"][0]["metrics"]["wall-time"]
        ["p50"];
    assert!(change["interval"][0].as_f64() > Some(0.0), "{change}");

    // Each run meets its own repeat, so that one change of the machine's mood is one comparison.
    let rules = [
        "--fail-if=wall-time.p99>+10%",
        "--fail-if=wall-time.mean>+10%",
    ];
    let mut failures = Vec::new();
    for _ in 0..20 {
        let (run, repeat) = (even("run", "even 200")?, even("repeat", "even 200")?);
        let outcome = read("diff", &[&run, &repeat], &rules)?;
        failures.extend((!outcome.status.success()).then_some(outcome.stderr));
    }
    assert!(failures.len() <= 1, "{failures:#?}");
    assert_refusal(
        &read(
            "diff",
            &[&base, &slower],
            &["--fail-if", "no-such-metric.p50>+3%"],
        )?,
        &["no-such-metric"],
    );
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn intervals_come_as_json_lines_that_add_up() -> Result<()> {
    let mut target = start("hot.c")?;
    let tracer = Tracer::attach(TRACER, target.pid(), &["-f", "hot", "-i", "100ms"])?;
    target.work("seldom 500")?;
    let stdout = tracer.stop()?.success()?.stdout;
    let mut reports = stdout
        .lines()
        .map(Report::parse)
        .collect::<Result<Vec<_>>>()?;
    let whole = reports.pop().expect("the last line is the whole trace");
    assert_eq!(
        (
            whole.measured("hot"),
            reports.iter().map(|it| it.measured("hot")).sum::<u64>()
        ),
        (50, 50)
    );
    assert!(reports.len() >= 3 && reports.iter().all(|it| it.ended.cause == "running"));
    Ok(())
}
