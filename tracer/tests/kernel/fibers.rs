//! Calls during which the thread changes stacks.

use anyhow::Result;
use testkit::{Fixture, Target};

use crate::support::{Fates, Trace, assert_fates};

/// Resumes the fibers out of order, on the thread that started them and then on another.
fn assert_only_wall_time_is_measured(flags: &[&str]) -> Result<()> {
    for request in ["same_thread", "other_thread"] {
        let target = Target::start(Fixture::new("fibers.cpp").flags(flags).build()?)?;
        let trace = Trace::of(target, request, &["yields"])?;
        assert_fates(&trace.report, "yields", Fates::measured(8))?;
        let row = trace.report.function("yields")?;
        trace.assert_bracketed(row.metric("wall-time")?, 0.01);
        assert_eq!(
            row.metrics.keys().collect::<Vec<_>>(),
            ["wall-time"],
            "{row:#?}"
        );
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn calls_that_yield_by_swapcontext_match_their_own_entries() -> Result<()> {
    assert_only_wall_time_is_measured(&[])
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn calls_that_yield_by_boost_context_match_their_own_entries() -> Result<()> {
    assert_only_wall_time_is_measured(&["-DBOOST_SWITCH", "-lboost_context"])
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn calls_that_yield_by_a_bare_stack_switch_match_their_own_entries() -> Result<()> {
    assert_only_wall_time_is_measured(&["-DBARE_SWITCH"])
}
