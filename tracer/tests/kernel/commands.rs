//! How `tracer attach` starts, ends and presents its report.

use std::{
    fs,
    process::Command,
    time::{Duration, Instant},
};

use anyhow::Result;
use tempfile::TempDir;
use testkit::{Fixture, Report, Signal, Target, Tracer, run};

use crate::support::{
    Fates, TRACER, Trace, assert_fates, assert_refusal, attach_args, attach_command, code_of, start,
};

/// Starts `counted.c` and a tracer with `options`, and makes 100 calls.
fn after_100_steps(options: &[&str]) -> Result<(Target, Tracer)> {
    let mut target = start("counted.c")?;
    let tracer = Tracer::attach(TRACER, target.pid(), &[&["-f", "step"], options].concat())?;
    target.work("100")?;
    Ok((target, tracer))
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn sigterm_ends_the_trace_with_a_report() -> Result<()> {
    let (_target, tracer) = after_100_steps(&[])?;
    tracer.signal(Signal::TERM)?;
    let outcome = tracer.wait()?;
    assert_eq!(
        outcome
            .stderr
            .lines()
            .filter(|line| line.starts_with("attached"))
            .count(),
        1
    );
    assert_fates(&outcome.report()?, "step", Fates::measured(100))
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn the_targets_exit_ends_the_trace_with_a_report() -> Result<()> {
    let (target, tracer) = after_100_steps(&[])?;
    target.finish()?;
    assert_fates(&tracer.wait()?.report()?, "step", Fates::measured(100))
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_duration_ends_the_trace_with_a_report() -> Result<()> {
    let began = Instant::now();
    let (_target, tracer) = after_100_steps(&["-d", "1500ms"])?;
    let report = tracer.wait()?.report()?;
    assert!(began.elapsed() >= Duration::from_millis(1500));
    assert_fates(&report, "step", Fates::measured(100))
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn the_target_outlives_a_killed_tracer() -> Result<()> {
    let (mut target, tracer) = after_100_steps(&[])?;
    tracer.signal(Signal::KILL)?;
    tracer.wait()?;
    assert_eq!(target.work("100")?.get("total")?, 300);
    target.finish().map(drop)
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn the_report_can_go_to_a_file() -> Result<()> {
    let folder = TempDir::new()?;
    let file = folder.path().join("report.json");
    let (_target, tracer) = after_100_steps(&["-o", &file.to_string_lossy()])?;
    assert_eq!(tracer.stop()?.success()?.stdout, "");
    assert_fates(
        &Report::parse(&fs::read_to_string(file)?)?,
        "step",
        Fates::measured(100),
    )
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_bad_output_path_fails_before_the_trace() -> Result<()> {
    let (target, folder) = (start("counted.c")?, TempDir::new()?);
    let file = folder.path().join("missing/report.txt");
    let outcome = run(attach_command(&target, "step")
        .args(["-d", "1", "-o"])
        .arg(file))?;
    assert_refusal(&outcome, &["missing/report.txt"]);
    assert!(
        !outcome
            .stderr
            .lines()
            .any(|line| line.starts_with("attached")),
        "{outcome:#?}"
    );
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_dry_run_prints_the_plan_and_attaches_nothing() -> Result<()> {
    let target = start("counted.c")?;
    let original = code_of(&target)?;
    let outcome = run(attach_command(&target, "step").arg("--dry-run"))?.success()?;
    for word in ["step", "entry"] {
        assert!(
            outcome.stdout.contains(word),
            "no `{word}` in:\n{}",
            outcome.stdout
        );
    }
    assert!(
        !outcome
            .stderr
            .lines()
            .any(|line| line.starts_with("attached")),
        "{outcome:#?}"
    );
    assert!(code_of(&target)? == original, "the target was probed");
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn missing_privileges_are_named() -> Result<()> {
    let without_capabilities = || {
        let mut command = Command::new("setpriv");
        command.args(["--bounding-set=-all", "--inh-caps=-all"]);
        command
    };
    // The target has none either, so that tracer may read its maps and fails only at BPF.
    let target = Target::spawn(without_capabilities().arg(Fixture::new("counted.c").build()?))?;
    let outcome = run(without_capabilities()
        .arg(TRACER)
        .args(attach_args(target.pid(), "step")))?;
    assert_refusal(&outcome, &[]);
    assert!(
        ["CAP_BPF", "CAP_PERFMON"]
            .iter()
            .any(|name| outcome.stderr.contains(name)),
        "{outcome:#?}"
    );
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_function_without_calls_has_a_row_but_no_metrics() -> Result<()> {
    let report = Trace::of(start("counted.c")?, "100", &["step", "never_called"])?.report;
    assert!(
        report.function("never_called")?.metrics.is_empty(),
        "{report:#?}"
    );
    assert_fates(&report, "never_called", Fates::default())
}

fn text_report(mut target: Target, request: &str, function: &str) -> Result<String> {
    let tracer = Tracer::spawn(&mut attach_command(&target, function))?;
    target.work(request)?;
    Ok(tracer.stop()?.success()?.stdout)
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_function_without_calls_gets_one_line_of_text() -> Result<()> {
    let text = text_report(start("counted.c")?, "100", "never_called")?;
    assert_eq!(
        text.lines()
            .filter(|line| line.contains("never_called"))
            .count(),
        1,
        "{text}"
    );
    assert!(!text.contains("p99"), "{text}");
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn the_text_report_fits_100_columns_with_long_names() -> Result<()> {
    let text = text_report(start("names.cpp")?, "call_all", "evict")?;
    for word in ["evict", "p50", "p99"] {
        assert!(text.contains(word), "no `{word}` in:\n{text}");
    }
    assert!(
        text.lines().all(|line| line.chars().count() <= 100),
        "{text}"
    );
    Ok(())
}
