//! What a trace costs the context switches of other processes.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::bench::Section;
use crate::bench::caller::{Caller, Shape};
use crate::bench::statistics::{median, percent};
use crate::bench::tools::start_tracer;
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

pub fn measure(tracer: &Path) -> Result<Section> {
    let mut caller = Caller::start()?;
    let mut changes = Vec::new();
    for _ in 0..ROUNDS {
        let before = seconds()?;
        let tracer = start_tracer(tracer, &caller.function(Shape::PUSH.symbol), &[])?;
        caller.time(Shape::PUSH)?;
        let during = seconds()?;
        tracer.stop()?.success()?;
        changes.push(during * 2.0 / (before + seconds()?) - 1.0);
    }
    let change = median(changes);
    let mut section = Section::new(
        "Other processes",
        format!(
            "`perf bench sched pipe` on one CPU while tracer is attached elsewhere: the median of {ROUNDS} runs."
        ),
        &["Benchmark", "change in its time"],
    );
    section.row("sched pipe", [percent(change)]);
    section.goal(change <= 0.05, "it slows by 5% or less");
    Ok(section)
}
