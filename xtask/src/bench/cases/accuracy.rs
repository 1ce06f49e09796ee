//! How long each tool says that a near-empty function takes.

use std::path::Path;

use anyhow::Result;

use crate::bench::Section;
use crate::bench::caller::{Caller, Shape};
use crate::bench::tools::Tool;

const GOAL_NS: u64 = 50;
const RUNS: usize = 5;

pub fn measure(tracer: &Path) -> Result<Section> {
    let mut section = Section::new(
        "Reported time of a near-empty leaf",
        "The median in nanoseconds, from the middle one of five runs. funclatency and bpftrace give \
         it as a bucket. The untraced \
         time is the target's own figure, its loop included.",
        &["Function", "untraced", "tracer", "funclatency", "bpftrace"],
    );
    for shape in [
        Shape::ENDBR64,
        Shape::ENDBR64_LOADING,
        Shape::PUSH_LOADING,
        Shape::BARE,
    ] {
        let untraced = Caller::start()?.time(shape)?.ns_per_call;
        let median = |tool: Tool| -> Result<_> {
            let runs = (0..RUNS).map(|_| Ok(tool.trace(shape)?.1.median));
            let mut medians = runs.collect::<Result<Vec<_>>>()?;
            medians.sort_by_key(|median| median.low);
            Ok(medians[RUNS / 2])
        };
        let medians @ [ours, ..] = [
            median(Tool::Tracer(tracer))?,
            median(Tool::Funclatency)?,
            median(Tool::Bpftrace)?,
        ];

        let figures = medians.map(|median| median.to_string());
        section.row(
            shape.label,
            [format!("{untraced:.1}")].into_iter().chain(figures),
        );
        let goal = format!("{}: tracer reports {GOAL_NS} ns or less", shape.label);
        section.goal(ours.high <= GOAL_NS, goal);
    }
    Ok(section)
}
