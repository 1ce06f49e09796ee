//! A comparison as a page.

use std::io::{self, Write};

use super::{Chart, LABEL_WIDTH, MAX_CHARTED, MAX_SECTIONS, Page, Section, find, row, table};
use crate::{
    collect::Merged,
    metric::{BUILT_IN, WALL_TIME},
    report::{
        count,
        diff::{Blocks, Diff, FunctionDiff},
        names::labels,
        profile::text::SHOWN,
    },
};

/// Writes a comparison.
pub fn write_diff(out: &mut dyn Write, diff: &Diff, sides: [&Blocks; 2]) -> io::Result<()> {
    let rows = sides.map(|it| Merged::all([&it.whole]));
    let shown = diff.functions.iter().take(MAX_SECTIONS);
    let titles = labels(shown.clone().map(|it| &it.info), LABEL_WIDTH);
    let mut sections = Vec::new();
    for (function, title) in shown.zip(titles) {
        let [base, new] = function.calls.map(count);
        let heading = row("", ["", "base", "new", "change", "95% interval", ""]);
        let changes = function.lines().map(|(metric, cells)| row(metric, cells));
        let is_charted = sections.len() < MAX_CHARTED;
        sections.push(Section {
            title,
            lines: vec![format!("{base} calls, and then {new}")],
            tables: vec![table(heading, changes)],
            charts: if is_charted {
                charts(function, &rows)
            } else {
                Vec::new()
            },
            ..Section::default()
        });
    }
    sections.extend(diff.profiles.iter().take(SHOWN).map(|it| Section {
        title: it.title(),
        lines: vec![it.sentence()],
        tables: vec![it.table().map(|(name, cells)| row(name, cells)).collect()],
        ..Section::default()
    }));
    Page {
        title: "tracer diff",
        lines: diff.failures.clone(),
        legend: &["base", "new"],
        sections,
        notes: diff.footnotes(),
    }
    .write(out, diff.functions.len())
}

fn charts(function: &FunctionDiff, [base, new]: &[Vec<Merged>; 2]) -> Vec<Chart> {
    let rows = [
        find(base, &function.base, None),
        find(new, &function.info, None),
    ];
    let rows = rows.into_iter().flatten();
    let walls = Vec::from_iter(rows.map(|row| row.mixture(BUILT_IN[WALL_TIME])));
    vec![Chart::histogram(&walls), Chart::percentiles(&walls)]
}
