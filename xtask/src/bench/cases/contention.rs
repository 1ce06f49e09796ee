//! What `tracer contention` costs a target that never pauses.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use testkit::Tracer;

use crate::bench::Section;
use crate::bench::caller::{Caller, Shape};
use crate::bench::statistics::{median, percent};

const ROUNDS: usize = 9;

pub fn measure(tracer: &Path) -> Result<Section> {
    let mut caller = Caller::start()?;
    let pid = caller.pid().to_string();
    let mut calls = || caller.flood(Shape::PUSH_LOADING, 1, 1).map(|it| it as f64);
    let mut losses = Vec::new();
    for _ in 0..ROUNDS {
        let before = calls()?;
        let tracer = Tracer::spawn(Command::new(tracer).args(["contention", "--pid", &pid]))?;
        let during = calls()?;
        tracer.stop()?.success()?;
        losses.push(1.0 - during * 2.0 / (before + calls()?));
    }
    let loss = median(losses);
    let mut section = Section::new(
        "Contention",
        format!(
            "One busy thread under `tracer contention` at the default rate: the median of {ROUNDS} runs."
        ),
        &["Target", "throughput lost"],
    );
    section.row("a loop of calls", [percent(loss)]);
    section.goal(loss <= 0.02, "it loses 2% or less");
    Ok(section)
}
