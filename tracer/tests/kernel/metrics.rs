//! The numbers, against what the target knows to be true.

use anyhow::Result;
use testkit::{Signal, Tracer, run};

use crate::support::{
    TRACER, Trace, assert_refusal, assert_values, attach_command, neighbours, start,
};

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn wall_time_is_within_one_percent() -> Result<()> {
    let trace = Trace::with_args(start("costs.c")?, "spins", &["-f", "spins"])?;
    let row = trace.report.function("spins")?;
    let wall_time = row.metric("wall-time")?;
    assert_eq!(wall_time.unit, "ns");
    assert!(!row.below_noise_floor);
    trace.assert_bracketed(wall_time, 0.01);
    assert!(
        (wall_time.mean - wall_time.sum / 300.0).abs() <= 1.0,
        "{wall_time:#?}"
    );
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn breakpoint_counts_are_exact() -> Result<()> {
    let trace = Trace::of(start("costs.c")?, "writes", &["writes"])?;
    trace.assert_writes("writes", 1..=100)?;
    // The deviation of 1..=100 is 28.87 as a population and 29.01 as a sample.
    let stdev = trace.writes("writes")?.map(|writes| writes.stdev.round());
    assert_eq!(stdev, Some(29.0));
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn page_fault_counts_are_exact() -> Result<()> {
    let mut target = start("costs.c")?;
    // The first round may also fault on the target's own code.
    target.work("touches")?;
    let trace = Trace::with_args(target, "touches", &["-f", "touches", "-e", "page-faults"])?;
    assert_values(
        trace.report.function("touches")?.metric("page-faults")?,
        1..=100,
    );
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn an_outer_call_excludes_the_cost_of_the_probes_inside_it() -> Result<()> {
    let mut target = start("costs.c")?;
    let untraced = neighbours(&target.work("nested")?.all("outer"), 0.5).0;
    let trace = Trace::with_args(target, "nested", &["-f", "outer", "-f", "inner"])?;
    assert_eq!(trace.report.function("inner")?.calls.measured, 20_000);

    let probe_cost = neighbours(&trace.facts.all("outer"), 0.5).0 - untraced;
    let wall_time = trace.report.function("outer")?.metric("wall-time")?;
    let error = wall_time.p50.expect("every call was traced") - untraced;
    assert!(
        error.abs() < probe_cost / 2.0,
        "off by {error} ns from {untraced} ns, where the probes cost {probe_cost} ns"
    );
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn calls_that_overflow_the_ring_are_counted_as_lost() -> Result<()> {
    const CALLS: u64 = 250_000;
    let mut target = start("counted.c")?;
    let tracer = Tracer::attach(TRACER, target.pid(), &["-f", "step"])?;
    tracer.signal(Signal::STOP)?;
    assert_eq!(target.work(&CALLS.to_string())?.get("total")?, 3 * CALLS);
    tracer.signal(Signal::CONT)?;

    let report = tracer.stop()?.report()?;
    let row = report.function("step")?;
    assert!(row.calls.lost > 0 && row.calls.measured > 0, "{row:#?}");
    assert_eq!(row.calls.measured + row.calls.lost, CALLS);
    assert_eq!(row.calls.lost_to.full_buffer, row.calls.lost);
    assert_eq!(row.calls.estimated_total, CALLS);
    assert_eq!(row.metric("wall-time")?.samples, row.calls.measured);
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn each_default_metric_is_either_measured_or_explained() -> Result<()> {
    let trace = Trace::of(start("counted.c")?, "100", &["step"])?;
    let row = trace.report.function("step")?;
    assert_eq!(trace.report.schema, 1);
    assert!(row.noise_floor_ns.is_some(), "{row:#?}");
    for metric in [
        "wall-time",
        "cpu-time",
        "context-switches",
        "cpu-migrations",
    ] {
        assert_eq!(row.metric(metric)?.samples, 100);
    }
    for counter in [
        "cycles:u",
        "instructions:u",
        "cache-misses:u",
        "branch-misses:u",
    ] {
        let explained = trace
            .report
            .unavailable
            .get(counter)
            .is_some_and(|why| !why.is_empty());
        assert_ne!(
            row.metrics.contains_key(counter),
            explained,
            "{counter} in {:#?}",
            trace.report
        );
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn asking_for_a_counter_fails_exactly_if_the_machine_lacks_it() -> Result<()> {
    let by_default = Trace::of(start("counted.c")?, "100", &["step"])?;
    let target = start("counted.c")?;
    let outcome = run(attach_command(&target, "step").args(["-e", "cycles:u", "-d", "100ms"]))?;
    if by_default.report.unavailable.contains_key("cycles:u") {
        assert_refusal(&outcome, &["cycles:u"]);
    } else {
        outcome.success()?;
    }
    Ok(())
}
