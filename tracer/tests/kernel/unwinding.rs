//! Calls that end without returning: exceptions, panics, `longjmp`, a thread's end and `exec`.

use std::iter::repeat_n;

use anyhow::Result;
use testkit::Tracer;

use crate::support::{Fates, TRACER, Trace, assert_fates, start};

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn an_exception_unwinds_the_calls_that_it_passes() -> Result<()> {
    let functions = ["throws_if_negative", "passes_through"];
    let trace = Trace::of(start("exceptions.cpp")?, "every_tenth_throws", &functions)?;
    for function in functions {
        assert_fates(&trace.report, function, Fates::measured(900).unwound(100))?;
        trace.assert_writes(function, repeat_n(2, 900))?;
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_call_that_returns_from_its_catch_handler_is_measured() -> Result<()> {
    let trace = Trace::of(start("exceptions.cpp")?, "every_tenth_throws", &["catches"])?;
    assert_fates(&trace.report, "catches", Fates::measured(1000))?;
    trace.assert_writes("catches", repeat_n(2, 900).chain(repeat_n(10, 100)))
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_return_that_only_a_landing_pad_leads_to_is_found() -> Result<()> {
    let trace = Trace::of(start("exceptions.cpp")?, "counts_down", &["counts_down"])?;
    assert_fates(&trace.report, "counts_down", Fates::measured(100))?;
    trace.assert_writes("counts_down", repeat_n(3 * 2 + 9, 100))
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_last_call_that_threw_is_not_in_flight() -> Result<()> {
    let trace = Trace::of(
        start("exceptions.cpp")?,
        "last_call_throws",
        &["passes_through"],
    )?;
    assert_fates(
        &trace.report,
        "passes_through",
        Fates::measured(1).unwound(1),
    )
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_call_that_threw_is_not_ended_by_a_direct_call_of_its_tail_callee() -> Result<()> {
    let trace = Trace::of(
        start("exceptions.cpp")?,
        "throw_before_tail_call",
        &["throws_or_jumps"],
    )?;
    assert_fates(
        &trace.report,
        "throws_or_jumps",
        Fates::measured(10).unwound(100),
    )?;
    trace.assert_writes("throws_or_jumps", repeat_n(2, 10))
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_rust_panic_is_caught_as_without_tracing() -> Result<()> {
    let trace = Trace::of(start("store.rs")?, "", &["may_panic"])?;
    assert_eq!(trace.facts.get("caught")?, 100);
    assert_fates(
        &trace.report,
        "store::may_panic",
        Fates::measured(900).unwound(100),
    )
}

fn assert_every_other_call_escapes(request: &str) -> Result<()> {
    let trace = Trace::of(start("escapes.c")?, request, &["may_escape"])?;
    assert_fates(&trace.report, "may_escape", Fates::measured(50).unwound(50))?;
    trace.assert_writes("may_escape", repeat_n(3, 50))
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn longjmp_leaves_no_stale_start() -> Result<()> {
    assert_every_other_call_escapes("longjmp")
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn pthread_exit_leaves_no_stale_start() -> Result<()> {
    assert_every_other_call_escapes("thread_exit")
}

/// `setjmp` saves its return address, so a return probe would send `longjmp` astray.
#[test]
#[ignore = "needs root: run cargo xtask test"]
fn setjmp_itself_can_be_traced() -> Result<()> {
    let trace = Trace::of(start("escapes.c")?, "longjmp", &["_setjmp"])?;
    assert_fates(&trace.report, "_setjmp", Fates::measured(50))
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn exec_unwinds_the_call_and_ends_the_trace() -> Result<()> {
    let mut target = start("escapes.c")?;
    let tracer = Tracer::attach(TRACER, target.pid(), &["-f", "may_escape"])?;
    target.work("exec")?;
    let report = tracer.wait()?.report()?;
    target.work("returns 10")?;
    target.finish()?;

    assert_eq!(report.ended.cause, "exec");
    assert_fates(&report, "may_escape", Fates::default().unwound(1))
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_forked_child_returns_safely_and_is_not_counted() -> Result<()> {
    let functions = ["forks", "may_escape"];
    let trace = Trace::of(start("escapes.c")?, "fork", &functions)?;
    for function in functions {
        assert_fates(&trace.report, function, Fates::measured(20))?;
        trace.assert_writes(function, repeat_n(3, 20))?;
    }
    Ok(())
}

#[test]
#[cfg(target_arch = "x86_64")]
#[ignore = "needs root: run cargo xtask test"]
fn a_round_number_in_the_place_of_a_return_address_is_no_return_probe() -> Result<()> {
    let mut target = start("escapes.c")?;
    let tracer = Tracer::attach(TRACER, target.pid(), &["-f", "leaves_from_below"])?;
    target.work("covered")?;
    let report = tracer.stop()?.report()?;
    assert_fates(&report, "leaves_from_below", Fates::measured(0).unwound(1))
}
