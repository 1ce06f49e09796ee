//! What a trace costs the context switches of other processes.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::bench::Section;
use crate::bench::caller::{Caller, Shape};
use crate::bench::statistics::{median, percent};
use crate::bench::tools::{start_tracer, under_empty_switch_program};
use crate::shell::Run;

const ROUNDS: usize = 15;

/// On one CPU, so that the time is all switches and no wake-ups from idle.
fn seconds() -> Result<f64> {
    let mut perf = Command::new("taskset");
    perf.args([
        "-c",
        "0",
        "perf",
        "bench",
        "--format=simple",
        "sched",
        "pipe",
        "--loop=100000",
    ]);
    Ok(perf.read()?.parse()?)
}

/// How the time that `during` gives compares with the undisturbed ones around it.
fn change_by(during: impl FnOnce() -> Result<f64>) -> Result<f64> {
    let (before, during, after) = (seconds()?, during()?, seconds()?);
    Ok(during * 2.0 / (before + after) - 1.0)
}

pub fn measure(tracer: &Path) -> Result<Section> {
    let mut caller = Caller::start()?;
    let (mut changes, mut floors) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        changes.push(change_by(|| {
            let tracer = start_tracer(tracer, &caller.function(Shape::PUSH.symbol), &[])?;
            caller.time(Shape::PUSH)?;
            let during = seconds()?;
            tracer.stop()?.success()?;
            Ok(during)
        })?);
        floors.push(change_by(|| under_empty_switch_program(seconds))?);
    }
    let change = median(changes);
    let mut section = Section::new(
        "Other processes",
        format!(
            "`perf bench sched pipe` on one CPU while tracer is attached elsewhere, and with an empty program on the scheduler's tracepoint: the change in its time, as the median of {ROUNDS} runs."
        ),
        &["Benchmark", "tracer", "empty program"],
    );
    section.row("sched pipe", [change, median(floors)].map(percent));
    section.goal(change <= 0.05, "it slows by 5% or less");
    Ok(section)
}
