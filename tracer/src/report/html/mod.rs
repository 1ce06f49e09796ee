//! A report or a comparison as one page, without scripts or anything from a network.

mod chart;
mod contention;
mod flame;

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use askama::Template;

pub use self::contention::write_contention;
use self::{chart::Chart, flame::Flame};
use super::{
    FunctionReport, Report,
    diff::{Blocks, Diff, FunctionDiff},
    inside,
    names::{fit, labels, printable},
    profile::text::{Row, SHOWN},
    text,
    units::{count, value},
};
use crate::{
    collect::{Collector, FunctionInfo, Group, Merged},
    metric::{BUILT_IN, WALL_TIME},
};

/// These keep a page under a few megabytes, whatever was traced.
const MAX_CHARTED: usize = 24;
const MAX_SECTIONS: usize = 500;
const LABEL_WIDTH: usize = 300;
const LISTING_WIDTH: usize = 150;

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

/// Indentation must not collapse.
fn table_of<const N: usize>(rows: Vec<[String; N]>) -> Table {
    rows.into_iter()
        .map(|cells| {
            cells
                .iter()
                .map(|it| fit(it, 100).replace("  ", "\u{2003}"))
                .collect()
        })
        .collect()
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

/// Writes the report of `collectors`, whose view must ask for plots.
pub fn write(out: &mut dyn Write, report: &Report, collectors: &[Collector]) -> io::Result<()> {
    let (rows, shown) = (Merged::all(collectors), || {
        report.functions.iter().take(MAX_SECTIONS)
    });
    let section = |(rank, (function, title)): (usize, (&FunctionReport, String))| {
        let row = find(&rows, &function.info, function.group.as_ref())
            .filter(|_| rank < MAX_CHARTED && function.calls.measured > 0);
        Section {
            title,
            lines: text::sentences(function),
            tables: tables(function),
            charts: row.map_or(Vec::new(), |row| charts(function, row)),
            ..Section::default()
        }
    };
    let machine = collectors
        .iter()
        .take(1)
        .flat_map(|it| ["CPU model", "kernel"].map(|fact| it.setup.machine.0.get(fact).cloned()))
        .flatten();
    let machine = format!("Measured on {}.", Vec::from_iter(machine).join(", Linux "));
    let sections = shown()
        .zip(labels(shown().map(|it| &it.info), LABEL_WIDTH))
        .enumerate()
        .map(section);
    let nesting = Some(inside::tree(report)).filter(|rows| !rows.is_empty());
    let nesting = nesting.map(|rows| Section {
        title: "Nested calls".into(),
        tables: vec![table_of(rows)],
        ..Section::default()
    });
    let notes = text::footnotes(report).into_iter().chain([machine]);
    Page {
        title: "tracer report",
        lines: text::heading(report).into(),
        legend: &[],
        sections: sections.chain(nesting).chain(profiles(report)).collect(),
        notes: notes.collect(),
    }
    .write(out, report.functions.len())
}

fn profiles(report: &Report) -> impl Iterator<Item = Section> {
    let profiles = report.profiles.iter().take(SHOWN).map(|it| Section {
        title: it.title(),
        lines: vec![it.sentence()],
        flame: Flame::of(&it.tree),
        listings: it.tables(LISTING_WIDTH),
        ..Section::default()
    });
    profiles.chain(report.annotations.iter().take(SHOWN).map(|it| Section {
        title: it.title(),
        lines: vec![it.sentence()],
        listings: it.tables(LISTING_WIDTH),
        ..Section::default()
    }))
}

fn tables(function: &FunctionReport) -> Vec<Table> {
    let statistics = function
        .metrics
        .iter()
        .map(|(name, it)| row(name, text::cells(it)));
    let mut tables = vec![Vec::from_iter(
        [row("", text::COLUMNS)].into_iter().chain(statistics),
    )];
    let contrasts = function.tail.iter().flat_map(|tail| &tail.metrics);
    let contrasts = contrasts.map(|(name, it)| {
        row(
            name,
            [it.typical, it.slow].map(|it| value(it, function.metrics[name].unit)),
        )
    });
    tables.push(
        [row("", ["typical", "slowest 1%"])]
            .into_iter()
            .chain(contrasts)
            .collect(),
    );
    tables.push(
        [vec!["slowest calls".into()]]
            .into_iter()
            .chain(function.slowest.iter().map(|call| vec![call.to_string()]))
            .collect(),
    );
    tables.extend(
        function
            .callees
            .iter()
            .flat_map(|it| it.tables(&function.metrics))
            .map(table_of),
    );
    tables.retain(|table| table.len() > 1);
    tables
}

fn charts(function: &FunctionReport, row: &Merged) -> Vec<Chart> {
    let wall = [row.mixture(BUILT_IN[WALL_TIME])];
    let shift = row
        .parts
        .iter()
        .map(|part| part.row.plots.column_shift())
        .max()
        .unwrap_or(0);
    let mut over_time = BTreeMap::<_, u64>::new();
    let mut against = BTreeMap::<_, BTreeMap<_, u64>>::new();
    for part in &row.parts {
        let plots = &part.row.plots;
        for (&(column, step), calls) in &plots.over_time {
            *over_time
                .entry((column >> (shift - plots.column_shift()), step))
                .or_default() += calls;
        }
        for (&(metric, wall, step), calls) in &plots.against_wall_time {
            let name = &part.collector.setup.metrics[usize::from(metric)].name;
            *against
                .entry(name)
                .or_default()
                .entry((wall, step))
                .or_default() += calls;
        }
    }
    let over_time = Vec::from_iter(
        over_time
            .into_iter()
            .map(|((column, step), calls)| (column, step, calls)),
    );
    let varying = function
        .metrics
        .iter()
        .filter(|(_, it)| it.min != it.max)
        .filter_map(|(name, statistics)| {
            let cells = Vec::from_iter(
                against
                    .get(name)?
                    .iter()
                    .map(|(&(wall, step), &calls)| (wall, step, calls)),
            );
            Some(Chart::against_wall_time(
                &printable(name),
                statistics.unit,
                &cells,
            ))
        });
    [
        Chart::histogram(&wall),
        Chart::percentiles(&wall),
        Chart::heat_map(&over_time, (1u64 << shift) as f64),
    ]
    .into_iter()
    .chain(varying)
    .collect()
}

/// Writes a comparison.
pub fn write_diff(out: &mut dyn Write, diff: &Diff, sides: [&Blocks; 2]) -> io::Result<()> {
    let (rows, shown) = (sides.map(|it| Merged::all([&it.whole])), || {
        diff.functions.iter().take(MAX_SECTIONS)
    });
    let section = |(rank, (function, title)): (usize, (&FunctionDiff, String))| {
        let sides = rows
            .iter()
            .zip([&function.base, &function.info])
            .filter_map(|(rows, info)| find(rows, info, None));
        let walls = Vec::from_iter(sides.map(|row| row.mixture(BUILT_IN[WALL_TIME])));
        let changes = function.lines().map(|(metric, cells)| row(metric, cells));
        let [base, new] = function.calls.map(count);
        Section {
            title,
            lines: vec![format!("{base} calls, and then {new}")],
            tables: vec![
                [row("", ["", "base", "new", "change", "95% interval", ""])]
                    .into_iter()
                    .chain(changes)
                    .collect(),
            ],
            charts: if rank < MAX_CHARTED {
                vec![Chart::histogram(&walls), Chart::percentiles(&walls)]
            } else {
                Vec::new()
            },
            ..Section::default()
        }
    };
    let sections = shown()
        .zip(labels(shown().map(|it| &it.info), LABEL_WIDTH))
        .enumerate()
        .map(section);
    let profiles = diff.profiles.iter().take(SHOWN).map(|it| Section {
        title: it.title(),
        lines: vec![it.sentence()],
        tables: vec![it.table().map(|(name, cells)| row(name, cells)).collect()],
        ..Section::default()
    });
    Page {
        title: "tracer diff",
        lines: diff.failures.clone(),
        legend: &["base", "new"],
        sections: sections.chain(profiles).collect(),
        notes: diff.footnotes(),
    }
    .write(out, diff.functions.len())
}
