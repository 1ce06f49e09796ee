//! The collector alone, without the kernel.

use anyhow::{Context, Result};

use crate::bench::Section;
use crate::shell::{self, Run};

const GOAL_MILLIONS: f64 = 10.0;

pub fn measure() -> Result<Section> {
    let mut bench = shell::cargo();
    let line = bench
        .args(["bench", "--package", "tracer", "--bench", "collector"])
        .read()?;
    let millions = line
        .split_once(" million records")
        .and_then(|(before, _)| before.split_whitespace().last()?.parse::<f64>().ok())
        .with_context(|| format!("`{}` printed no `N million records`: {line}", bench.line()))?;

    let mut section = Section::new(
        "The collector alone",
        format!("From `{}`.", bench.line()),
        &["Stage", "million records a second"],
    );
    section.row("collector", [format!("{millions:.1}")]);
    section.goal(
        millions >= GOAL_MILLIONS,
        format!("{GOAL_MILLIONS} million records a second"),
    );
    Ok(section)
}
