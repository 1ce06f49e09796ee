//! The table that stands on a terminal while a trace runs.

use std::{cmp::Reverse, time::Duration};

use tracer_common::Outcome;

use super::{
    model::Statistics,
    names::fit,
    units::{count, time},
};
use crate::{
    collect::{Collector, Merged},
    metric::{BUILT_IN, Unit, WALL_TIME},
};

const BAR_WIDTH: usize = 30;

/// A line of progress, a heading, and the most called of at most `rows` functions.
pub fn lines(collector: &Collector, duration: Option<Duration>, rows: usize) -> Vec<String> {
    let elapsed = Duration::from_nanos(collector.summary.duration);
    let progress = duration.map_or(format!("{} s", elapsed.as_secs()), |duration| {
        let done = (elapsed.div_duration_f64(duration).min(1.0) * BAR_WIDTH as f64) as usize;
        format!(
            "{}{} {} s of {}",
            "█".repeat(done),
            "░".repeat(BAR_WIDTH - done),
            elapsed.as_secs(),
            humantime::format_duration(duration)
        )
    });
    let line = |cells: [&str; 4], name: &str| {
        format!(
            "{:>13}{:>9}{:>9}{:>9}  {name}",
            cells[0], cells[1], cells[2], cells[3]
        )
    };
    let measured = |row: &Merged| row.sum(|part| part.row.count(Outcome::MEASURED));
    let mut all = Merged::all([collector]);
    all.sort_by_cached_key(|row| Reverse(measured(row)));
    let table = all.iter().take(rows).filter_map(|row| {
        let wall = Statistics::of(row, BUILT_IN[WALL_TIME], Unit::Nanoseconds)?;
        let [p50, p99, max] = [wall.p50, wall.p99, Some(wall.max)]
            .map(|it| it.map_or("-".into(), |it| time(it as f64)));
        let name = fit(&row.info.name, 48) + if row.was_sampled() { " (sampled)" } else { "" };
        Some(line([&count(measured(row)), &p50, &p99, &max], &name))
    });
    [progress, line(["traced calls", "p50", "p99", "max"], "")]
        .into_iter()
        .chain(table)
        .collect()
}
