//! Lost records and memory while every core calls flat out.

use std::path::Path;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use testkit::{Signal, Tracer};

use crate::bench::caller::{Caller, Shape};
use crate::bench::{Section, machine};

const SECONDS: u64 = 10;
const GOAL_MB: f64 = 40.0;
/// The cheapest to probe, which gives the most records a second.
const SHAPE: Shape = Shape::PUSH;

pub fn measure(tracer: &Path) -> Result<Section> {
    let threads = thread::available_parallelism()?.get();
    let mut caller = Caller::start()?;
    let tracer = Tracer::attach(tracer, caller.pid(), &["--func", SHAPE.symbol])?;
    let made = caller.flood(SHAPE, threads, SECONDS)?;

    let running = peak_megabytes(tracer.pid()).context("tracer ended before it was stopped")?;
    tracer.signal(Signal::INT)?;
    let peak = peak_until_exit(tracer.pid()).unwrap_or(running);
    let report = tracer.wait()?.report()?;
    let calls = &report.function(SHAPE.symbol)?.calls;

    let mut section = Section::new(
        "Every core calling flat out",
        format!("{threads} threads call for {SECONDS} s, and tracer shares the cores with them."),
        &[
            "Function",
            "calls",
            "a second",
            "measured",
            "lost",
            "tracer's peak RSS",
        ],
    );
    let counts = [made, made / SECONDS, calls.measured, calls.lost].map(|count| count.to_string());
    section.row(
        SHAPE.label,
        counts.into_iter().chain([format!("{peak:.1} MB")]),
    );
    section.goal(
        calls.measured == made && calls.lost == 0,
        "every call is measured",
    );
    section.goal(
        peak <= GOAL_MB,
        format!("{GOAL_MB} MB of resident memory or less"),
    );
    Ok(section)
}

/// The kernel forgets the peak when the process ends, so this watches it for up to ten seconds.
fn peak_until_exit(pid: u32) -> Option<f64> {
    (0..10_000)
        .map_while(|_| {
            thread::sleep(Duration::from_millis(1));
            peak_megabytes(pid)
        })
        .last()
}

fn peak_megabytes(pid: u32) -> Option<f64> {
    machine::megabytes(pid, "VmHWM")
}
