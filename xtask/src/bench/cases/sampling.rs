//! Sampled figures against what the target knows to be true.

use std::path::Path;

use anyhow::{Context, Result};
use testkit::Fixture;

use crate::bench::Section;
use crate::bench::caller::Caller;
use crate::bench::statistics::percent;
use crate::bench::tools::start_tracer;

const SECONDS: u64 = 15;

const SCENARIOS: [(&str, &str); 4] = [
    ("skewed_50", "50 ns, evenly spaced"),
    ("randomly_skewed_50", "50 ns, at random"),
    ("skewed_200", "200 ns, evenly spaced"),
    ("randomly_skewed_200", "200 ns, at random"),
];

pub fn measure(tracer: &Path) -> Result<Section> {
    let mut section = Section::new(
        "Errors of sampled figures",
        format!(
            "A function is called flat out for {SECONDS} s under the default budget, and one call in \
             400 takes 5,000 times longer. The target counts and times its own calls."
        ),
        &[
            "Fast calls, and the slow ones",
            "samples",
            "mean",
            "`estimated_total`",
            "p99.9",
        ],
    );
    for (scenario, label) in SCENARIOS {
        let mut caller = Caller::start_other(&Fixture::new("hot.c"))?;
        let tracer = start_tracer(tracer, &caller.function("hot"), &[])?;
        let facts = caller.work(&format!("{scenario} {}", SECONDS * 1000))?;
        let report = tracer.stop()?.report()?;
        let row = report.function("hot")?;
        let (calls, wall_time) = (facts.get("calls")? as f64, row.metric("wall-time")?);
        let errors @ [mean, total, tail] = [
            wall_time.mean / (facts.get("elapsed")? as f64 / calls),
            row.calls.estimated_total as f64 / calls,
            wall_time.p999.context("too few samples for p99.9")? / facts.get("p999")? as f64,
        ]
        .map(|ratio| ratio - 1.0);
        section.row(
            label,
            [wall_time.samples.to_string()]
                .into_iter()
                .chain(errors.map(percent)),
        );
        section.goal(
            mean.abs().max(total.abs()) <= 0.15 && tail.abs() <= 0.05,
            format!("{label}: the mean and the total within 15%, and p99.9 within 5%"),
        );
    }
    Ok(section)
}
