//! The throughput that a target loses when its hottest function is traced with default settings.

use std::path::Path;

use anyhow::Result;
use tempfile::TempDir;
use testkit::Fixture;

use crate::bench::Section;
use crate::bench::caller::Caller;
use crate::bench::programs::{ceph_from, copy_into, library};
use crate::bench::statistics::{median, percent};
use crate::bench::tools::{Function, Tool};

const SECONDS: u32 = 3;
const ROUNDS: usize = 15;
const ALLOCATOR: &str = "libstdc++.so.6";

pub fn measure(tracer: &Path) -> Result<Section> {
    let mut section = Section::new(
        "Throughput under a hot function",
        format!(
            "The change in the target's throughput, with each tool's default settings. Each {SECONDS} s \
             run is set against the mean of the untraced ones before and after it. tracer's figure is \
             the median of {ROUNDS} runs, and a peer's is from one."
        ),
        &[
            "Target",
            "untraced, a second",
            "tracer",
            "funclatency",
            "bpftrace",
        ],
    );
    let mut row = |label: &str,
                   goal: f64,
                   function: &Function,
                   work: &mut dyn FnMut() -> Result<u64>|
     -> Result<()> {
        let mut before = work()? as f64;
        let rate = before / f64::from(SECONDS);
        let mut change = |tool: Tool| -> Result<f64> {
            let traced = tool.during(function, &mut *work)?.0 as f64;
            let after = work()? as f64;

            Ok(traced * 2.0 / (std::mem::replace(&mut before, after) + after) - 1.0)
        };
        let ours = (0..ROUNDS).map(|_| change(Tool::BudgetedTracer(tracer)));
        let ours = median(ours.collect::<Result<Vec<_>>>()?);
        let changes = [ours, change(Tool::Funclatency)?, change(Tool::Bpftrace)?];
        section.row(
            label,
            [format!("{rate:.0}")]
                .into_iter()
                .chain(changes.map(percent)),
        );
        section.goal(
            -ours * 100.0 <= goal,
            format!("{label}: loses {goal}% or less"),
        );
        Ok(())
    };

    let mut caller = Caller::start_other(&Fixture::new("hot.c"))?;
    let (function, request) = (
        caller.function("hot"),
        format!("flat_out {}", SECONDS * 1000),
    );
    row(
        "a loop around a 50 ns function",
        3.0,
        &function,
        &mut || caller.work(&request)?.get("calls"),
    )?;

    let folder = TempDir::new()?;
    let file = copy_into(folder.path(), library(ALLOCATOR))?;
    let lab = ceph_from(folder.path())?;
    let function = Function {
        pid: lab.osd_pid(),
        file,
        symbol: "_Znwm",
    };
    row(
        "ceph-osd, 4 KiB writes, `operator new`",
        5.0,
        &function,
        &mut || lab.load(SECONDS),
    )?;
    Ok(section)
}
