//! The overhead budget: which calls it keeps, and what it says of the others.

use anyhow::Result;
use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};
use testkit::{Facts, Report, Target};

use crate::support::{Fates, Trace, assert_fates, attach_with_budget, start};

/// Traces one request after another with the default budget, and returns the last one's facts.
fn budgeted(requests: &[&str], functions: &[&str]) -> Result<(Facts, Report)> {
    let mut target: Target = start("hot.c")?;
    let args = Vec::from_iter(functions.iter().flat_map(|name| ["--func", name]));
    let tracer = attach_with_budget(&target, &args)?;
    let mut facts: Vec<_> = requests
        .iter()
        .map(|it| target.work(it))
        .collect::<Result<_>>()?;
    let report = tracer.stop()?.report()?;
    target.finish()?;
    Ok((facts.pop().expect("there is a request"), report))
}

/// With its probes on, a function of `hot.c` spends nine tenths of its time in them.
#[track_caller]
fn assert_within_budget(report: &Report) {
    assert!(report.overhead.busiest_thread < 0.03, "{report:#?}");
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_cold_function_keeps_every_call_beside_a_hot_one() -> Result<()> {
    let (facts, report) = budgeted(&["flat_out 2000"], &["hot", "cold"])?;
    assert_fates(&report, "cold", Fates::measured(facts.get("cold_calls")?))?;
    assert!(report.function("cold")?.sampling.is_none());
    let (hot, calls) = (report.function("hot")?, facts.get("calls")?);
    let sampling = hot.sampling.as_ref().expect("the function is hot");
    assert!((1..calls / 10).contains(&hot.calls.measured), "{hot:#?}");
    let bounds = sampling.total_at_least..=sampling.total_at_most.unwrap_or(u64::MAX);
    assert!(bounds.contains(&calls), "{calls} calls: {hot:#?}");
    assert_within_budget(&report);
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn probes_that_come_off_in_a_loop_change_no_fate() -> Result<()> {
    // On one CPU, tracer interrupts the target anywhere. A wide budget gives many windows.
    let mut cpu = CpuSet::new();
    cpu.set(sched_getcpu());
    sched_setaffinity(None, &cpu)?;
    let mut target = start("hot.c")?;
    let args = ["-f", "goes_round", "-f", "cold", "--max-overhead", "30%"];
    let tracer = attach_with_budget(&target, &args)?;
    let facts = target.work("round_and_round 2000")?;
    let report = tracer.stop()?.report()?;
    let row = report.function("goes_round")?;
    assert!(row.sampling.is_some() && row.calls.unwound == 0, "{row:#?}");
    assert_fates(&report, "cold", Fates::measured(facts.get("cold_calls")?))
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_tail_call_into_a_sampled_function_is_seen_to_return() -> Result<()> {
    let (_, report) = budgeted(&["into_hot 2000"], &["hot", "ends_in_hot"])?;
    assert!(report.function("hot")?.sampling.is_some());
    let calls = &report.function("ends_in_hot")?.calls;
    assert!(calls.measured > 0 && calls.unwound == 0, "{calls:#?}");
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_function_under_the_budget_is_not_sampled() -> Result<()> {
    let (_, report) = budgeted(&["seldom 300"], &["hot"])?;
    assert!(report.function("hot")?.sampling.is_none());
    assert_fates(&report, "hot", Fates::measured(30))
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn the_budget_holds_when_a_quiet_function_turns_hot() -> Result<()> {
    let (_, report) = budgeted(&["seldom 500", "flat_out 1500"], &["hot"])?;
    assert!(report.function("hot")?.sampling.is_some());
    assert_within_budget(&report);
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn the_budget_holds_when_many_functions_turn_hot_in_turn() -> Result<()> {
    let (_, report) = budgeted(&["in_stages 4000"], &["stage_*"])?;
    assert!(report.function("stage_49")?.sampling.is_some());
    // The budget of these 4 s, the 45 ms that a thread may be behind, and two bursts.
    assert!(report.overhead.busiest_thread < 0.04, "{report:#?}");
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn the_budget_holds_when_a_shared_tail_call_target_is_hot() -> Result<()> {
    let (_, report) = budgeted(&["through_tail 2000"], &["front"])?;
    assert!(report.function("front")?.sampling.is_some(), "{report:#?}");
    assert_within_budget(&report);
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_call_that_outlasts_its_window_is_followed_to_its_end() -> Result<()> {
    let (_, report) = budgeted(&["stragglers 2500"], &["naps"])?;
    let row = report.function("naps")?;
    assert!(
        row.sampling.is_some() && row.metric("wall-time")?.max >= 30e6,
        "{row:#?}"
    );
    // Only x86-64 can follow a call without probes. Elsewhere such calls are counted.
    assert!(
        row.calls.lost == 0 || !cfg!(target_arch = "x86_64"),
        "{row:#?}"
    );
    assert_within_budget(&report);
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_percentile_that_too_few_samples_support_is_absent() -> Result<()> {
    let (_, report) = budgeted(&["through_tail 700"], &["front"])?;
    let row = report.function("front")?;
    assert!(row.calls.measured < 100, "{row:#?}");
    assert!(
        row.metrics.values().all(|metric| metric.p99.is_none()),
        "{row:#?}"
    );
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn two_thousand_threads_can_be_inside_one_function() -> Result<()> {
    let trace = Trace::with_args(start("hot.c")?, "crowd 2000", &["-f", "meets"])?;
    assert_fates(&trace.report, "meets", Fates::measured(2000))
}
