//! Checks the kit itself, so that a failure in tracer's tests points at tracer.

use std::{process::Command, thread};

use anyhow::Result;
use testkit::{Fixture, Target};

#[test]
fn a_target_works_once_for_each_request() -> Result<()> {
    let mut target = Target::start(Fixture::new("counted.c").build()?)?;
    assert_eq!(target.work("5")?.get("total")?, 15);
    assert_eq!(target.work("7")?.get("total")?, 21);
    target.finish()?;
    Ok(())
}

#[test]
fn parallel_builds_agree_and_other_flags_make_another_file() -> Result<()> {
    let fixture = Fixture::new("counted.c").flags(&["-O1"]);
    let (first, second) = thread::scope(|scope| {
        let other = scope.spawn(|| fixture.build());
        (fixture.build(), other.join().unwrap())
    });
    let first = first?;
    assert_eq!(first, second?);
    assert_ne!(first, Fixture::new("counted.c").build()?);
    Ok(())
}

#[test]
fn a_target_that_dies_fails_the_wait_with_its_stderr() {
    let dying = Target::spawn(Command::new("sh").args(["-c", "echo $((6 * 7))nd >&2"]));
    let error = dying.err().expect("it never says ready").to_string();
    assert!(error.contains("42nd"), "{error}");
}
