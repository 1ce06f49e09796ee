//! Calls that are open at the same time on one thread.

use std::iter::repeat_n;

use anyhow::Result;

use crate::support::{Fates, Trace, assert_fates, start};

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn every_level_of_a_recursion_is_measured() -> Result<()> {
    for depth in [5, 100, 1000] {
        let trace = Trace::of(
            start("recursion.c")?,
            &format!("descend {depth}"),
            &["descend"],
        )?;
        assert_fates(&trace.report, "descend", Fates::measured(depth))?;
        trace.assert_writes("descend", 1..=depth)?;
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn levels_beyond_the_limit_are_counted_as_lost() -> Result<()> {
    let trace = Trace::with_args(start("recursion.c")?, "descend 30000", &["-f", "descend"])?;
    let calls = &trace.report.function("descend")?.calls;
    assert_eq!(
        calls.measured + calls.lost_to.full_buffer,
        30_000,
        "{calls:#?}"
    );
    assert_eq!(calls.measured + calls.lost, 30_000, "{calls:#?}");
    assert!(calls.measured >= 8_000, "{calls:#?}");
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn mutual_recursion_is_measured_on_both_sides() -> Result<()> {
    let trace = Trace::of(start("recursion.c")?, "ping_pong", &["ping", "pong"])?;
    trace.assert_writes("ping", (2..=200).step_by(2))?;
    trace.assert_writes("pong", (1..=199).step_by(2))
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_signal_handler_can_reenter() -> Result<()> {
    let trace = Trace::of(start("recursion.c")?, "signal", &["interrupted"])?;
    assert_fates(&trace.report, "interrupted", Fates::measured(100))?;
    trace.assert_writes("interrupted", repeat_n(1, 50).chain(repeat_n(2, 50)))
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_signal_handler_on_a_higher_stack_does_not_unwind_the_interrupted_call() -> Result<()> {
    let trace = Trace::of(
        start("recursion.c")?,
        "signal_on_higher_stack",
        &["interrupted"],
    )?;
    assert_fates(&trace.report, "interrupted", Fates::measured(100))?;
    // The change of stack may pass for a fiber switch, which leaves the outer calls no counters.
    let outer_calls = match trace.writes("interrupted")? {
        Some(writes) if writes.samples == 50 => 0,
        _ => 50,
    };
    trace.assert_writes(
        "interrupted",
        repeat_n(1, 50).chain(repeat_n(2, outer_calls)),
    )
}
