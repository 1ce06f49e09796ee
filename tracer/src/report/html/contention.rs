//! Contended cache lines as a page.

use std::io::{self, Write};

use super::{Page, Section, row};
use crate::report::{
    contention::{ContentionReport, Line, cells, code},
    printable,
};

fn section(line: &Line) -> Section {
    let mut offsets = vec![row("", ["data", "reads", "writes", "threads"])];
    let mut users = vec![vec!["samples, code and callers".into()]];
    for offset in &line.found.offsets {
        let cells = cells(offset);
        users.extend(code(offset).map(|it| vec![format!("{}: {it}", cells[0])]));
        offsets.push(cells.into());
    }
    Section {
        title: printable(&line.title()),
        lines: line.sentences().into(),
        tables: vec![offsets, users],
        ..Section::default()
    }
}

/// Writes a report on contention.
pub fn write_contention(out: &mut dyn Write, report: &ContentionReport) -> io::Result<()> {
    Page {
        title: "tracer contention",
        lines: report.heading(),
        legend: &[],
        sections: report.lines.iter().map(section).collect(),
        notes: report.footnotes(),
    }
    .write(out, report.lines.len())
}
