//! What a trace costs the context switches of other processes.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::bench::Section;
use crate::bench::caller::{Caller, Shape};
use crate::bench::statistics::{median, percent};
use crate::bench::tools::start_tracer;
use crate::shell::Run;

const ROUNDS: usize = 11;

/// On one CPU the time is all switches, with no wake-ups from idle.
const PLACEMENTS: [(&str, &[&str]); 2] = [
    ("as it comes", &[]),
    ("pinned to one CPU", &["taskset", "-c", "0"]),
];

fn seconds(launcher: &[&str]) -> Result<f64> {
    let mut perf = Command::new("env");
    perf.args(launcher).args([
        "perf",
        "bench",
        "--format=simple",
        "sched",
        "pipe",
        "--loop=50000",
    ]);
    Ok(perf.read()?.parse()?)
}

pub fn measure(tracer: &Path) -> Result<Section> {
    let mut section = Section::new(
        "Other processes",
        format!(
            "`perf bench sched pipe` while tracer is attached elsewhere: the median of {ROUNDS} runs."
        ),
        &["Benchmark", "change in its time"],
    );
    let mut caller = Caller::start()?;
    for (label, launcher) in PLACEMENTS {
        let round = |_| {
            let before = seconds(launcher)?;
            let tracer = start_tracer(tracer, &caller.function(Shape::PUSH.symbol), &[])?;
            caller.time(Shape::PUSH)?;
            let during = seconds(launcher)?;
            tracer.stop()?.success()?;
            Ok(during * 2.0 / (before + seconds(launcher)?) - 1.0)
        };
        let change = median((0..ROUNDS).map(round).collect::<Result<Vec<_>>>()?);
        section.row(label, [percent(change)]);
        section.goal(change <= 0.05, format!("{label}: it slows by 5% or less"));
    }
    Ok(section)
}
