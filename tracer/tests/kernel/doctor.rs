//! What `tracer doctor` and `tracer list --events` say, against what a trace then does.

use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;
use testkit::run;

use crate::support::{TRACER, Trace, start};

fn json(command: &mut Command, status: i32) -> Result<Value> {
    let outcome = run(command.args(["--format", "json"]))?;
    assert_eq!(outcome.status.code(), Some(status), "{outcome:#?}");
    Ok(serde_json::from_str(&outcome.stdout)?)
}

fn check<'a>(diagnosis: &'a Value, name: &str) -> Result<&'a Value> {
    let mut checks = diagnosis["checks"].as_array().into_iter().flatten();
    checks
        .find(|it| it["name"] == name)
        .with_context(|| format!("no {name} in {diagnosis:#}"))
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn the_doctor_agrees_with_a_trace() -> Result<()> {
    let diagnosis = json(Command::new(TRACER).arg("doctor"), 0)?;
    assert_eq!(diagnosis["can_trace"], true);
    for name in [
        "BPF programs",
        "attach cookies",
        "ring buffers",
        "uprobes",
        "self-test: time",
    ] {
        assert_eq!(check(&diagnosis, name)?["status"], "ok", "{diagnosis:#}");
    }
    assert!(diagnosis["probe_cost_ns"]["stepped"].as_u64() > Some(0));

    let trace = Trace::of(start("counted.c")?, "100", &["step"])?;
    let counts = trace
        .report
        .function("step")?
        .metrics
        .contains_key("instructions:u");
    let expected = if counts { "ok" } else { "untested" };
    assert_eq!(
        check(&diagnosis, "self-test: instructions")?["status"],
        expected
    );
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn without_privileges_the_doctor_says_what_to_do() -> Result<()> {
    let mut command = Command::new("setpriv");
    command.args(["--bounding-set=-all", "--inh-caps=-all", TRACER, "doctor"]);
    let diagnosis = json(&mut command, 1)?;
    let privileges = check(&diagnosis, "privileges")?;
    assert_eq!(privileges["prevents"], "all tracing");
    assert!(privileges["remedy"].to_string().contains("sudo"));
    assert_eq!(check(&diagnosis, "kernel")?["status"], "ok");
    assert_eq!(check(&diagnosis, "self-test: time")?["status"], "untested");
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn listed_events_can_be_traced() -> Result<()> {
    let list = json(Command::new(TRACER).args(["list", "--events"]), 0)?;
    let events: Vec<String> = serde_json::from_value(list["events"].clone())?;
    assert!(events.contains(&"page-faults".into()), "{list:#}");
    assert_ne!(
        events.contains(&"cycles".into()),
        list["unavailable"]["cycles"].is_string()
    );
    for event in events.iter().rev().take(2) {
        let trace = Trace::with_args(start("counted.c")?, "100", &["-f", "step", "-e", event])?;
        assert_eq!(trace.report.function("step")?.metric(event)?.samples, 100);
    }
    Ok(())
}
