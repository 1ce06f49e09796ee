//! What each tool adds to a call, by the shape of the function.

use std::path::Path;

use anyhow::Result;

use crate::bench::Section;
use crate::bench::caller::{BATCHES, CALLS_PER_BATCH, Caller, Shape};
use crate::bench::tools::{self, Tool};

const ROUNDS: u64 = 3;

/// Each shape, and how many times cheaper than funclatency tracer is meant to be on it.
const GOALS: [(Shape, Option<f64>); 8] = [
    (Shape::ENDBR64, Some(5.0)),
    (Shape::MOV, Some(5.0)),
    (Shape::PUSH, Some(1.0)),
    (Shape::ENDBR64_LOADING, Some(5.0)),
    (Shape::PUSH_LOADING, Some(1.0)),
    (Shape::BARE, None),
    (Shape::THROWS_RET, None),
    (Shape::THROWS_BRANCH, None),
];

pub fn measure(tracer: &Path) -> Result<Section> {
    let mut section = Section::new(
        "Cost of a traced call",
        format!(
            "Nanoseconds added to a call, as timed by the target: the best of {} batches of \
             {CALLS_PER_BATCH} calls, with every call traced. The empty program sits on the first \
             instruction and on a uretprobe, as those of funclatency and bpftrace do.",
            ROUNDS * BATCHES
        ),
        &[
            "Function",
            "tracer",
            "funclatency",
            "bpftrace",
            "empty program",
            "funclatency / tracer",
        ],
    );
    for (shape, goal) in GOALS {
        let costs @ [ours, funclatency, ..] = costs(tracer, shape)?;
        let ratio = funclatency / ours;
        let figures = costs.iter().map(|cost| format!("{cost:.0}"));
        section.row(shape.label, figures.chain([format!("{ratio:.2}")]));
        if let Some(goal) = goal {
            let label = shape.label;
            let text = format!("{label}: funclatency costs at least {goal}x as much as tracer");
            section.goal(ratio >= goal, text);
        }
    }
    Ok(section)
}

/// The tools take turns, so that a slow spell of the machine does not fall on one of them.
fn costs(tracer: &Path, shape: Shape) -> Result<[f64; 4]> {
    eprintln!("xtask: timing {}", shape.symbol);
    let mut best = [f64::INFINITY; 5];
    for _ in 0..ROUNDS {
        let round = [
            Caller::start()?.time(shape)?,
            Tool::Tracer(tracer).trace(shape)?.0,
            Tool::Funclatency.trace(shape)?.0,
            Tool::Bpftrace.trace(shape)?.0,
            tools::time_under_empty_program(shape)?,
        ];
        for (best, timing) in best.iter_mut().zip(round) {
            *best = best.min(timing.ns_per_call);
        }
    }
    let [untraced, traced @ ..] = best;
    Ok(traced.map(|traced| traced - untraced))
}
