//! A report or a comparison as one page, without scripts or anything from a network.

mod chart;
mod contention;
mod diff;
mod flame;
mod report;

use std::io::{self, Write};

use askama::Template;

use self::{chart::Chart, flame::Flame};
pub use self::{contention::write_contention, diff::write_diff, report::write};
use super::{names::printable, profile::text::Row};
use crate::collect::{FunctionInfo, Group, Merged};

/// These keep a page under a few megabytes, whatever was traced.
const MAX_CHARTED: usize = 24;
const MAX_SECTIONS: usize = 500;
const LABEL_WIDTH: usize = 300;

#[derive(Template)]
#[template(path = "page.html")]
struct Page {
    title: &'static str,
    lines: Vec<String>,
    /// The names of the charts' series, if there are two.
    legend: &'static [&'static str],
    sections: Vec<Section>,
    notes: Vec<String>,
}

#[derive(Default)]
struct Section {
    title: String,
    lines: Vec<String>,
    tables: Vec<Table>,
    charts: Vec<Chart>,
    flame: Flame,
    /// Tables whose last column keeps its spaces.
    listings: Vec<Vec<Row>>,
}

/// The first row is the heading, and the first cell of each row its name.
type Table = Vec<Vec<String>>;

fn row(name: &str, cells: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    [printable(name)]
        .into_iter()
        .chain(cells.into_iter().map(Into::into))
        .collect()
}

fn table(heading: Vec<String>, rows: impl Iterator<Item = Vec<String>>) -> Table {
    [heading].into_iter().chain(rows).collect()
}

fn find<'a>(
    rows: &'a [Merged<'a>],
    info: &FunctionInfo,
    group: Option<&Group>,
) -> Option<&'a Merged<'a>> {
    rows.iter()
        .find(|row| row.info == info && row.group == group)
}

impl Page {
    fn write(mut self, out: &mut dyn Write, all: usize) -> io::Result<()> {
        self.notes.extend((all > MAX_SECTIONS).then(|| {
            format!("Only the first {MAX_SECTIONS} of {all} rows are here; --func chooses others.")
        }));
        let sections = self.sections.iter_mut().flat_map(|it| &mut it.lines);
        self.lines
            .iter_mut()
            .chain(&mut self.notes)
            .chain(sections)
            .for_each(|line| *line = printable(line));
        self.write_into(out)
    }
}
