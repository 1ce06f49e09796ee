//! Finding the function that a person means. Rows are told by their call counts, which differ.

use std::{collections::BTreeSet, process::Command};

use anyhow::Result;
use testkit::{Fixture, Target, run};

use crate::support::{Fates, Trace, assert_fates, assert_refusal, attach_command, start};

/// Asserts that `functions` select rows with different symbols and exactly these rising `counts`.
fn assert_rows(target: Target, request: &str, functions: &[&str], counts: &[u64]) -> Result<()> {
    let report = Trace::of(target, request, functions)?.report;
    let mut found: Vec<_> = report.functions.iter().map(Fates::of).collect();
    found.sort_by_key(|fates| fates.measured);
    let expected: Vec<_> = counts.iter().copied().map(Fates::measured).collect();
    assert_eq!(found, expected, "{functions:?} found {:?}", report.names());
    let symbols: BTreeSet<_> = report.functions.iter().map(|row| &row.symbol).collect();
    assert_eq!(symbols.len(), counts.len(), "{symbols:?}");
    Ok(())
}

fn assert_cpp_rows(functions: &[&str], counts: &[u64]) -> Result<()> {
    assert_rows(start("names.cpp")?, "call_all", functions, counts)
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_name_matches_only_as_a_whole() -> Result<()> {
    assert_cpp_rows(&["main", "allocate"], &[0, 2])
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_glob_matches_part_of_a_name() -> Result<()> {
    assert_cpp_rows(&["names:*allocate", "main_t*"], &[1, 2, 3])
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn overloads_and_template_instances_get_a_row_each() -> Result<()> {
    assert_cpp_rows(&["put", "store::encode"], &[4, 5, 6, 7])
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn one_overload_or_instance_can_be_chosen() -> Result<()> {
    assert_cpp_rows(&["store::put(int)", "encode<double>"], &[4, 7])?;
    assert_cpp_rows(&["_ZN5store3putEPKc"], &[5])
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn operators_and_abi_tags_are_found_as_typed() -> Result<()> {
    assert_cpp_rows(
        &[
            "store::describe",
            "Extent::operator+=",
            "Extent::operator()",
        ],
        &[8, 12, 13],
    )
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn aliases_share_one_row() -> Result<()> {
    assert_cpp_rows(&["Extent::Extent", "release", "release_alias"], &[11, 14])
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_call_through_a_thunk_counts_once() -> Result<()> {
    assert_cpp_rows(&["Device::submit"], &[15])
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn rust_names_are_found_in_both_manglings() -> Result<()> {
    for flags in [&[][..], &["-Csymbol-mangling-version=v0"]] {
        let target = Target::start(Fixture::new("store.rs").flags(flags).build()?)?;
        assert_rows(
            target,
            "",
            &["Pool::allocate", "flush_all", "store::widen"],
            &[11, 12, 13, 14],
        )?;
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn clones_share_their_functions_row() -> Result<()> {
    assert_rows(start("clones.c")?, "call_all", &["copied"], &[50])
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_call_that_goes_on_into_a_part_counts_once() -> Result<()> {
    let functions = ["jumps_to_part", "calls_its_part"];
    let trace = Trace::of(start("clones.c")?, "call_all", &functions)?;
    for function in functions {
        assert_fates(&trace.report, function, Fates::measured(30))?;
        trace.assert_writes(function, [0, 2, 2].repeat(10))?;
    }
    Ok(())
}

fn libc_user() -> Result<Command> {
    Ok(Command::new(
        Fixture::new("libc_user.c")
            .flags(&["-fno-builtin"])
            .build()?,
    ))
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn symbol_versions_share_one_row() -> Result<()> {
    let function = "clock_nanosleep";
    assert_rows(
        Target::spawn(&mut libc_user()?)?,
        function,
        &[function],
        &[1000],
    )
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn an_ifunc_leads_to_the_implementation_in_use() -> Result<()> {
    for function in ["strlen", "memcpy"] {
        let report = Trace::of(Target::spawn(&mut libc_user()?)?, function, &[function])?.report;
        let calls: u64 = report.functions.iter().map(|row| row.calls.measured).sum();
        // The handshake's own use of stdio adds a few calls.
        assert!((1000..1020).contains(&calls), "{report:#?}");
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_preloaded_allocator_is_the_one_that_is_traced() -> Result<()> {
    let allocator = Fixture::new("allocator.c").shared().build()?;
    let mut target = Target::spawn(libc_user()?.env("LD_PRELOAD", allocator))?;
    // stdio allocates its buffers during the first round.
    target.work("malloc")?;
    let report = Trace::of(target, "malloc", &["malloc"])?.report;
    let called = report.functions.iter().filter(|row| row.calls.measured > 0);
    let called: Vec<_> = called
        .map(|row| (row.object.as_str(), row.calls.measured))
        .collect();
    assert_eq!(called, [("liballocator.so", 1000)]);
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_mistyped_name_leads_to_the_nearest() -> Result<()> {
    let target = start("names.cpp")?;
    for typed in ["dealocate", "DeAllocate", "de_allocate"] {
        assert_refusal(
            &run(&mut attach_command(&target, typed))?,
            &[typed, "deallocate"],
        );
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_function_that_is_only_inlined_leads_to_its_callers() -> Result<()> {
    let target = start("inlined.c")?;
    let outcome = run(&mut attach_command(&target, "always_merged"))?;
    assert_refusal(&outcome, &["always_merged", "inlined", "first_caller"]);
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_function_that_is_inlined_in_some_callers_says_so() -> Result<()> {
    let trace = Trace::of(start("inlined.c")?, "call_all", &["sometimes_merged"])?;
    assert_eq!(
        trace.report.function("sometimes_merged")?.inlined_into,
        ["second_caller"]
    );
    assert_fates(&trace.report, "sometimes_merged", Fates::measured(10))
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn an_excluded_function_gets_no_row() -> Result<()> {
    let trace = Trace::with_args(
        start("inlined.c")?,
        "call_all",
        &["-f", "*_caller", "--exclude", "second*"],
    )?;
    assert_eq!(trace.report.names(), ["first_caller"]);
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_line_of_source_names_its_function() -> Result<()> {
    let trace = Trace::of(start("counted.c")?, "100", &["counted.c:4"])?;
    assert_fates(&trace.report, "step", Fates::measured(100))
}
