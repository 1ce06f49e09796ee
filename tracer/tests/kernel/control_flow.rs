//! Functions whose entry or exits are hard to find, or dangerous to probe.

use std::iter::repeat_n;

use anyhow::Result;
use testkit::{Fixture, Target};

use crate::support::{Fates, Trace, assert_fates};

fn shapes(flags: &[&str]) -> Result<Fixture> {
    let library = Fixture::new("library.c").shared().build()?;
    Ok(Fixture::new("control_flow.c")
        .with("control_flow.S")
        .with(library)
        .flags(flags))
}

fn trace_shapes(fixture: Fixture, functions: &[&str]) -> Result<Trace> {
    Trace::of(Target::start(fixture.build()?)?, "call_all", functions)
}

/// Asserts that each of the 60 calls of `function` was measured, with `pattern`'s writes in turn.
fn assert_measured_whole(fixture: Fixture, function: &str, pattern: &[u64]) -> Result<()> {
    let trace = trace_shapes(fixture, &[function])?;
    assert_eq!(trace.report.names(), [function]);
    assert_fates(&trace.report, function, Fates::measured(60))?;
    trace.assert_writes(function, pattern.iter().copied().cycle().take(60))
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_tail_call_includes_its_callee() -> Result<()> {
    assert_measured_whole(shapes(&[])?, "jumps_directly", &[5])
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_tail_call_through_the_plt_includes_its_callee() -> Result<()> {
    assert_measured_whole(shapes(&["-Wl,-z,lazy"])?, "jumps_through_plt", &[5])?;
    assert_measured_whole(
        shapes(&["-Wl,-z,now"])?.protect_branches(),
        "jumps_through_plt",
        &[5],
    )
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_tail_call_and_its_callee_can_both_be_traced() -> Result<()> {
    let trace = trace_shapes(shapes(&[])?, &["jumps_directly", "callee"])?;
    trace.assert_writes("jumps_directly", repeat_n(5, 60))?;
    trace.assert_writes("callee", repeat_n(4, 180))
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn an_indirect_tail_call_is_lost_rather_than_cut_short() -> Result<()> {
    let trace = trace_shapes(shapes(&[])?, &["jumps_indirectly"])?;
    assert_fates(
        &trace.report,
        "jumps_indirectly",
        Fates {
            lost: 60,
            ..Fates::default()
        },
    )?;
    let row = trace.report.function("jumps_indirectly")?;
    assert_eq!(row.calls.lost_to.unfollowed_jump, 60);
    assert!(row.metrics.is_empty(), "{row:#?}");
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_loop_to_the_first_instruction_is_one_call() -> Result<()> {
    assert_measured_whole(shapes(&[])?, "loops_to_entry", &[5])
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_cold_part_can_end_a_call_but_not_start_one() -> Result<()> {
    assert_measured_whole(shapes(&[])?, "returns_when_cold", &[1, 2])
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn every_case_of_a_switch_table_is_measured() -> Result<()> {
    assert_measured_whole(shapes(&[])?, "switches", &[1, 2, 3, 4, 5, 6])?;
    assert_measured_whole(
        shapes(&["-fno-pie", "-no-pie"])?,
        "switches",
        &[1, 2, 3, 4, 5, 6],
    )
}

/// Traces the functions that match `glob` beside one that is sure to be accepted.
fn trace_hazards(glob: &str) -> Result<Trace> {
    let target = Target::start(Fixture::new("hazards.c").with("hazards.S").build()?)?;
    let trace = Trace::of(target, "call_all", &["ordinary", glob])?;
    assert_fates(&trace.report, "ordinary", Fates::measured(100))?;
    Ok(trace)
}

fn assert_measured_or_refused(trace: &Trace, function: &str, calls: u64) -> Result<()> {
    let refused = trace.report.function(function)?.refused.is_some();
    assert_fates(
        &trace.report,
        function,
        Fates::measured(if refused { 0 } else { calls }),
    )
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_first_instruction_that_the_kernel_mishandles_changes_no_result() -> Result<()> {
    let trace = trace_hazards("starts_with_*")?;
    if cfg!(target_arch = "aarch64") {
        return ["exclusive", "bti", "pac", "literal"]
            .iter()
            .try_for_each(|it| {
                assert_measured_or_refused(&trace, &format!("starts_with_{it}"), 100)
            });
    }
    for function in [
        "starts_with_lock",
        "starts_with_vzeroupper",
        "starts_with_vex",
    ] {
        assert_measured_or_refused(&trace, function, 100)?;
    }
    // A CPU without AVX-512 never calls this one, which leaves only the attach to check.
    assert_measured_or_refused(&trace, "starts_with_evex", trace.facts.get("evex_calls")?)
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn data_inside_a_function_is_not_probed() -> Result<()> {
    assert_fates(
        &trace_hazards("holds_data")?.report,
        "holds_data",
        Fates::measured(100),
    )
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_jump_table_inside_a_function_is_not_probed() -> Result<()> {
    let trace = trace_hazards("holds_table")?;
    let row = trace.report.function("holds_table")?;
    // No compiler lays a table out like this, so it need not be followed, only left intact.
    assert_eq!(
        row.calls.measured + row.calls.lost_to.unfollowed_jump,
        100,
        "{row:#?}"
    );
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_symbol_without_a_size_is_probed_only_on_its_instructions() -> Result<()> {
    assert_measured_or_refused(&trace_hazards("has_no_size")?, "has_no_size", 100)
}
