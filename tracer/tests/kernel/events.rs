//! More events than the machine has room for. Debug registers are few on every CPU.

use anyhow::Result;
use testkit::{Target, run};

use crate::support::{Trace, assert_refusal, attach_command, start};

/// The target, and an event for each of its slots.
fn watched_slots() -> Result<(Target, Vec<String>)> {
    let mut target = start("events.c")?;
    let slots = target.work("slots")?.get("slots")?;
    let events = (0..10).map(|slot| format!("mem:{:#x}/8:w:u", slots + 8 * slot));
    Ok((target, events.collect()))
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn events_that_take_turns_stay_exact() -> Result<()> {
    let (target, events) = watched_slots()?;
    let list = format!(
        "{},{{{}}},faults",
        events[..7].join(","),
        events[7..].join(",")
    );
    let trace = Trace::with_args(target, "fills 1000", &["-f", "fills", "-e", &list])?;
    let row = trace.report.function("fills")?;
    for (writes, event) in (1..).map(f64::from).zip(&events) {
        let metric = row.metric(event)?;
        assert_eq!((metric.min, metric.max), (writes, writes), "{event}");
        assert!(metric.samples < row.calls.measured, "{event}");
    }
    assert_eq!(
        row.metric("faults")?.samples,
        row.metric("cpu-time")?.samples
    );
    let group = events[7..].join(", ");
    let notes = &trace.report.notes;
    assert!(
        notes
            .iter()
            .any(|it| it.contains("took turns") && it.contains(&group)),
        "{notes:?}"
    );
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_call_that_outlasts_its_turn_has_no_value() -> Result<()> {
    let (target, events) = watched_slots()?;
    let trace = Trace::with_args(
        target,
        "lingers",
        &["-f", "lingers", "-e", &events.join(",")],
    )?;
    let row = trace.report.function("lingers")?;
    assert_eq!(row.calls.measured, 1);
    for event in &events {
        assert!(!row.metrics.contains_key(event), "{row:#?}");
        assert!(trace.report.unavailable.contains_key(event), "{event}");
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_group_that_cannot_fit_is_refused() -> Result<()> {
    let (target, events) = watched_slots()?;
    let group = format!("{{{}}}", events.join(","));
    let outcome = run(attach_command(&target, "fills").args(["-e", &group, "-d", "100ms"]))?;
    assert_refusal(&outcome, &["debug registers"]);
    Ok(())
}
