//! A call's figures belong to its own thread, and a trace to its own process.

use std::{iter::repeat_n, time::Instant};

use anyhow::Result;
use testkit::Tracer;

use crate::support::{
    Fates, TRACER, Trace, assert_fates, assert_values, code_of, neighbours, start, watch_event,
};

/// Traces a scenario of `threads.c`, and asserts that each of its `calls` has only its own writes.
fn trace_work(request: &str, calls: usize) -> Result<Trace> {
    let trace = Trace::of(start("threads.c")?, request, &["work"])?;
    assert_fates(&trace.report, "work", Fates::measured(calls as u64))?;
    trace.assert_writes("work", repeat_n(3, calls))?;
    Ok(trace)
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_sleeping_call_has_only_its_own_counts() -> Result<()> {
    let trace = trace_work("sleeps", 20)?;
    let row = trace.report.function("work")?;
    trace.assert_bracketed(row.metric("context-switches")?, 0.0);
    assert_values(row.metric("cpu-migrations")?, repeat_n(0, 20));
    assert!(row.metric("wall-time")?.min >= 2e6, "{row:#?}");
    assert!(row.metric("cpu-time")?.min < 1e6, "{row:#?}");
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_preempted_call_has_only_its_own_counts() -> Result<()> {
    let trace = trace_work("preempted", 20)?;
    let row = trace.report.function("work")?;
    assert!(row.metric("context-switches")?.min >= 1.0, "{row:#?}");
    // The thread's own clock leaves out time that a hypervisor took, so the call that lost least
    // is compared. The neighbour's share would about double it.
    let own = neighbours(&trace.facts.all("inside"), 0.0).0;
    let reported = row.metric("cpu-time")?.min;
    assert!(
        (0.95..1.15).contains(&(reported / own)),
        "{reported} ns against {own} ns"
    );
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_call_that_changes_cpu_has_only_its_own_counts() -> Result<()> {
    let trace = trace_work("migrates", 20)?;
    assert_values(
        trace.report.function("work")?.metric("cpu-migrations")?,
        repeat_n(2, 20),
    );
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn calls_from_worker_threads_are_all_counted() -> Result<()> {
    trace_work("workers", 2000).map(drop)
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn calls_from_short_lived_threads_are_all_counted() -> Result<()> {
    trace_work("short_lived", 300).map(drop)
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn another_process_of_the_same_binary_is_neither_counted_nor_probed() -> Result<()> {
    let (mut target, mut bystander) = (start("counted.c")?, start("counted.c")?);
    let original = code_of(&target)?;
    let tracer = Tracer::attach(TRACER, target.pid(), &["-f", "step"])?;
    let mut latecomer = start("counted.c")?;

    assert!(code_of(&target)? != original, "a probe shows in the code");
    for other in [&mut bystander, &mut latecomer] {
        // Checked before any call, because the kernel removes a stray breakpoint once it is hit.
        assert!(code_of(other)? == original, "another process was probed");
        other.work("1000")?;
    }
    target.work("100")?;

    assert_fates(&tracer.stop()?.report()?, "step", Fates::measured(100))?;
    assert!(code_of(&target)? == original, "a probe was left behind");
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_call_that_is_still_running_is_shown_with_its_age() -> Result<()> {
    let began = Instant::now();
    let trace = Trace::of(start("threads.c")?, "blocks", &["work"])?;
    assert_fates(
        &trace.report,
        "work",
        Fates {
            in_flight: 1,
            ..Fates::measured(1)
        },
    )?;
    let running = &trace.report.function("work")?.running;
    assert_eq!(running.len(), 1);
    assert_eq!(u64::from(running[0].tid), trace.facts.get("tid")?);
    let possible_ages = trace.facts.get("age")?..began.elapsed().as_nanos().try_into()?;
    assert!(
        possible_ages.contains(&running[0].wall_time_ns),
        "{running:?}"
    );
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn among_thousands_of_switches_every_value_is_right_or_absent() -> Result<()> {
    let mut target = start("threads.c")?;
    let event = watch_event(&target).expect("the target has a watched address");
    let tracer = Tracer::attach(TRACER, target.pid(), &["-f", "work", "-e", &event])?;
    for _ in 0..30 {
        target.work("workers")?;
    }
    let report = tracer.stop()?.report()?;
    let writes = report.function("work")?.metric(&event)?;
    assert_eq!((writes.min, writes.max), (3.0, 3.0));
    assert!(
        writes.samples + report.missed_switches >= 60_000,
        "{report:#?}"
    );
    Ok(())
}
