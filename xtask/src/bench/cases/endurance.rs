//! Memory over a long trace of a target whose threads come and go.

use std::path::Path;

use anyhow::{Context, Result};
use testkit::Fixture;

use crate::bench::caller::Caller;
use crate::bench::tools::start_tracer;
use crate::bench::{Section, machine};

const MINUTES: usize = 10;

pub fn measure(tracer: &Path) -> Result<Section> {
    let mut caller = Caller::start_other(&Fixture::new("hot.c"))?;
    let tracer = start_tracer(tracer, &caller.function("hot"), &["--func", "cold"])?;
    let minute = |_| {
        caller.work("churning 60000")?;
        machine::megabytes(tracer.pid(), "VmRSS").context("tracer has ended")
    };
    let resident = (0..MINUTES).map(minute).collect::<Result<Vec<_>>>()?;
    tracer.stop()?.success()?;
    let (first, last) = (resident[0], resident[MINUTES - 1]);
    let mut section = Section::new(
        "A long trace",
        "A thousand threads a second each call a hot function and a cold one, and end.",
        &["After", "tracer's resident memory"],
    );
    section.row("1 minute", [format!("{first:.1} MB")]);
    section.row("10 minutes", [format!("{last:.1} MB")]);
    section.goal(
        last <= first * 1.02,
        "the same memory at the end, within 2%",
    );
    Ok(section)
}
