//! `tracer run`, which misses no call and ends as its command does.

use std::{ffi::OsStr, fs, path::Path, process::Command};

use anyhow::Result;
use tempfile::TempDir;
use testkit::{Fixture, Outcome, Report, run};

use crate::support::{Fates, TRACER, assert_fates};

/// Runs `program` with one argument under tracer.
fn run_traced(
    function: &str,
    program: &Path,
    argument: impl AsRef<OsStr>,
) -> Result<(Outcome, Report)> {
    let folder = TempDir::new()?;
    let file = folder.path().join("report.json");
    let outcome = run(Command::new(TRACER)
        .args(["run", "--func", function, "--format", "json", "-o"])
        .arg(&file)
        .arg("--")
        .arg(program)
        .arg(argument))?;
    let report = fs::read_to_string(file)
        .map_err(Into::into)
        .and_then(|json| Report::parse(&json));
    let report = report.map_err(|error| error.context(format!("{outcome:#?}")))?;
    Ok((outcome, report))
}

/// Asserts that the 7 calls from the library's constructor and the 5 from `main` are counted.
fn assert_counts_library_calls(loader: &Fixture, library: &Path) -> Result<()> {
    let (outcome, report) = run_traced("library_step", &loader.build()?, library)?;
    outcome.success()?;
    assert_eq!(report.function("library_step")?.object, "liblibrary.so");
    assert_fates(&report, "library_step", Fates::measured(12))
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn calls_from_a_linked_librarys_constructor_are_counted() -> Result<()> {
    let library = Fixture::new("library.c").shared().build()?;
    let loader =
        Fixture::new("loader.c").flags(&["-Wl,--no-as-needed", &library.to_string_lossy()]);
    assert_counts_library_calls(&loader, &library)
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn calls_in_a_library_that_is_opened_later_are_counted() -> Result<()> {
    let library = Fixture::new("library.c").shared().build()?;
    assert_counts_library_calls(&Fixture::new("loader.c"), &library)
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn the_command_keeps_its_output_and_its_exit_status() -> Result<()> {
    let program = Fixture::new("exits.c").build()?;
    for (argument, status) in [("0", 0), ("7", 7), ("-15", 128 + 15), ("-9", 128 + 9)] {
        let (outcome, report) = run_traced("greet", &program, argument)?;
        assert_eq!(outcome.status.code(), Some(status), "{outcome:#?}");
        assert_eq!(outcome.stdout, "hello\n");
        assert_fates(&report, "greet", Fates::measured(1))?;
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_command_that_is_not_found_gives_127() -> Result<()> {
    let folder = TempDir::new()?;
    let missing = folder.path().join("no-such-program");
    let outcome = run(Command::new(TRACER)
        .args(["run", "--func", "main", "--"])
        .arg(missing))?;
    assert_eq!(outcome.status.code(), Some(127), "{outcome:#?}");
    assert!(outcome.stderr.contains("no-such-program"), "{outcome:#?}");
    Ok(())
}
