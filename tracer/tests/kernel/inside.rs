//! Phases, counts and allocations inside a call.

use std::process::Command;

use anyhow::Result;
use testkit::{Breakdown, CephLab, Fixture, Target, Tracer, run};

use crate::support::{TRACER, Trace, assert_values, attach_command, attach_with_budget, start};

fn calls(breakdown: &Option<Breakdown>, name: &str) -> Option<f64> {
    breakdown
        .iter()
        .flat_map(|it| &it.parts)
        .find(|it| it.name == name)
        .map(|it| it.calls_per_call)
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn phases_are_within_two_percent_and_add_up() -> Result<()> {
    let trace = Trace::with_args(
        start("phases.cpp")?,
        "handles",
        &["-f", "handle", "--callees"],
    )?;
    let row = trace.report.function("handle")?;
    let callees = row.callees.as_ref().expect("they were asked for");
    for (name, times) in [("parse", 1.0), ("lookup", 2.0), ("by_pointer", 1.0)] {
        let part = callees
            .parts
            .iter()
            .find(|it| it.name == name)
            .unwrap_or_else(|| panic!("no {name} in {callees:#?}"));
        let error = part.metrics["wall-time"].per_call * 40.0 / trace.facts.get(name)? as f64 - 1.0;
        assert!(
            part.calls_per_call == times && error.abs() < 0.02,
            "{name} is off by {error}: {part:#?}"
        );
    }
    let sum = callees
        .parts
        .iter()
        .map(|it| it.metrics["wall-time"].share)
        .sum::<f64>()
        + callees.own["wall-time"].share;
    assert!((sum - 1.0).abs() < 0.02, "{callees:#?}");
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_callee_that_throws_does_not_swallow_the_next() -> Result<()> {
    let trace = Trace::with_args(
        start("phases.cpp")?,
        "recovers",
        &["-f", "recovers", "--callees"],
    )?;
    let callees = &trace.report.function("recovers")?.callees;
    assert_eq!(calls(callees, "parse"), Some(1.0));
    let thrower = callees
        .iter()
        .flat_map(|it| &it.parts)
        .find(|it| it.name == "fails");
    assert!(
        thrower.is_some_and(|it| it.calls_per_call == 1.0 && it.metrics.is_empty()),
        "{callees:#?}"
    );
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn nested_functions_and_counts_take_only_the_calls_inside() -> Result<()> {
    let options = [
        "-f",
        "handle",
        "-f",
        "lookup",
        "-f",
        "by_pointer",
        "--count",
        "lookup",
        "--count",
        "parse",
    ];
    let trace = Trace::with_args(start("phases.cpp")?, "handles", &options)?;
    let row = trace.report.function("handle")?;
    assert_eq!(
        (
            calls(&row.nested, "lookup"),
            calls(&row.nested, "by_pointer")
        ),
        (Some(2.0), Some(1.0)),
        "{row:#?}"
    );
    assert_values(row.metric("count:lookup")?, [2; 40]);
    assert_values(row.metric("count:parse")?, [1; 40]);
    assert_values(
        trace.report.function("lookup")?.metric("count:lookup")?,
        [0; 120],
    );
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn allocations_count_once_in_each_allocator() -> Result<()> {
    let program = Fixture::new("phases.cpp").build()?;
    for library in ["", "libtcmalloc_minimal.so.4", "libjemalloc.so.2"] {
        let mut target = Target::spawn(Command::new(&program).env("LD_PRELOAD", library))?;
        target.work("allocates 1")?;
        let trace = Trace::with_args(target, "allocates 50", &["-f", "allocates", "--allocs"])?;
        let row = trace.report.function("allocates")?;
        println!("with `{library}`");
        assert_values(row.metric("allocations")?, [7; 50]);
        assert_values(row.metric("allocated-bytes")?, [2284; 50]);
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn counts_stay_exact_while_the_budget_samples() -> Result<()> {
    let mut target = start("phases.cpp")?;
    // A wide budget gives many windows.
    let tracer = attach_with_budget(
        &target,
        &["-f", "allocates", "--allocs", "--max-overhead", "30%"],
    )?;
    target.work("allocates_in_fits 3000")?;
    let report = tracer.stop()?.report()?;
    let row = report.function("allocates")?;
    let allocations = row.metric("allocations")?;
    assert!(
        row.sampling.is_some() && (allocations.min, allocations.max) == (7.0, 7.0),
        "{row:#?}"
    );
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn an_osd_has_phases_and_allocations_in_each_transaction() -> Result<()> {
    let lab = CephLab::up()?;
    let tracer = Tracer::attach(
        TRACER,
        lab.osd_pid(),
        &[
            "-f",
            "BlueStore::queue_transactions",
            "--callees",
            "--allocs",
        ],
    )?;
    lab.load(1)?;
    let report = tracer.stop()?.report()?;
    let row = report.function("BlueStore::queue_transactions")?;
    assert!(
        calls(&row.callees, "BlueStore::_txc_state_proc")
            .is_some_and(|it| (0.99..1.01).contains(&it)),
        "{row:#?}"
    );
    assert!(row.metric("allocations")?.p50 > Some(10.0), "{row:#?}");
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn timings_name_each_phase() -> Result<()> {
    let target = start("counted.c")?;
    let stderr = run(attach_command(&target, "step").args(["--timings", "-d", "10ms"]))?
        .success()?
        .stderr;
    for phase in [
        "load the BPF programs",
        "calibrate",
        "put the probes on",
        "take the probes off",
    ] {
        assert!(stderr.contains(&format!(" ms  {phase}\n")), "{stderr}");
    }
    Ok(())
}
