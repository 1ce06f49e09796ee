//! How long each tool says that a near-empty function takes.

use std::path::Path;

use anyhow::Result;

use crate::bench::Section;
use crate::bench::caller::{Caller, Shape};
use crate::bench::tools::Tool;

const GOAL_NS: u64 = 50;

pub fn measure(tracer: &Path) -> Result<Section> {
    let mut section = Section::new(
        "Reported time of a near-empty leaf",
        "The median in nanoseconds, which funclatency and bpftrace give as a bucket. The untraced \
         time is the target's own figure, its loop included.",
        &["Function", "untraced", "tracer", "funclatency", "bpftrace"],
    );
    for shape in [Shape::ENDBR64, Shape::MOV, Shape::PUSH, Shape::BARE] {
        let untraced = Caller::start()?.time(shape)?.ns_per_call;
        let median = |tool: Tool| tool.trace(shape).map(|(_, claim)| claim.median);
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
