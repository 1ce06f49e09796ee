//! A report as a page.

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use super::{
    Chart, Flame, LABEL_WIDTH, MAX_CHARTED, MAX_SECTIONS, Page, Section, Table, find, row, table,
};
use crate::{
    collect::{Collector, Merged},
    metric::{BUILT_IN, WALL_TIME},
    report::{
        FunctionReport, Report, inside,
        names::{fit, labels, printable},
        profile::text::SHOWN,
        text,
        units::value,
    },
};

const LISTING_WIDTH: usize = 150;

/// Writes the report of `collectors`, whose view must ask for plots.
pub fn write(out: &mut dyn Write, report: &Report, collectors: &[Collector]) -> io::Result<()> {
    let rows = Merged::all(collectors);
    let shown = report.functions.iter().take(MAX_SECTIONS);
    let titles = labels(shown.clone().map(|it| &it.info), LABEL_WIDTH);
    let sections = shown
        .zip(titles)
        .enumerate()
        .map(|(rank, (function, title))| {
            let row = find(&rows, &function.info, function.group.as_ref())
                .filter(|_| rank < MAX_CHARTED && function.calls.measured > 0);
            Section {
                title,
                lines: text::sentences(function),
                tables: tables(function),
                charts: row.map_or(Vec::new(), |row| charts(function, row)),
                ..Section::default()
            }
        });
    let fact = |name| collectors.first()?.setup.machine.0.get(name).cloned();
    let machine = Vec::from_iter(["CPU model", "kernel"].into_iter().filter_map(fact));
    let machine = format!("Measured on {}.", machine.join(", Linux "));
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
    let metrics = &function.metrics;
    let statistics = metrics.iter().map(|(name, it)| row(name, text::cells(it)));
    let contrasts = function.tail.iter().flat_map(|tail| &tail.metrics);
    let contrasts = contrasts.map(|(name, it)| {
        let unit = metrics[name].unit;
        row(name, [value(it.typical, unit), value(it.slow, unit)])
    });
    let slowest = function.slowest.iter().map(|call| vec![call.to_string()]);
    let mut tables = vec![
        table(row("", text::COLUMNS), statistics),
        table(row("", ["typical", "slowest 1%"]), contrasts),
        table(vec!["slowest calls".into()], slowest),
    ];
    if let Some(callees) = &function.callees {
        tables.extend(callees.tables(metrics).into_iter().map(table_of));
    }
    tables.retain(|table| table.len() > 1);
    tables
}

fn charts(function: &FunctionReport, row: &Merged) -> Vec<Chart> {
    let wall = [row.mixture(BUILT_IN[WALL_TIME])];
    let mut charts = vec![
        Chart::histogram(&wall),
        Chart::percentiles(&wall),
        heat_map(row),
    ];
    for (name, statistics) in &function.metrics {
        let cells = against_wall_time(row, name);
        if statistics.min != statistics.max && !cells.is_empty() {
            charts.push(Chart::against_wall_time(
                &printable(name),
                statistics.unit,
                &cells,
            ));
        }
    }
    charts
}

/// All traces on the widest columns that any of them has.
fn heat_map(row: &Merged) -> Chart {
    let all = || row.parts.iter().map(|part| &part.row.plots);
    let shift = all().map(|it| it.column_shift()).max().unwrap_or(0);
    let mut cells = BTreeMap::new();
    for plots in all() {
        for (&(column, step), calls) in &plots.over_time {
            let column = column >> (shift - plots.column_shift());
            *cells.entry((column, step)).or_default() += calls;
        }
    }
    Chart::heat_map(&listed(cells), (1u64 << shift) as f64)
}

fn against_wall_time(row: &Merged, metric: &str) -> Vec<(u8, u8, u64)> {
    let mut cells = BTreeMap::new();
    for part in &row.parts {
        let wanted = part.collector.metric(metric);
        for (&(metric, wall, step), calls) in &part.row.plots.against_wall_time {
            if Some(usize::from(metric)) == wanted {
                *cells.entry((wall, step)).or_default() += calls;
            }
        }
    }
    listed(cells)
}

fn listed<X, Y>(cells: BTreeMap<(X, Y), u64>) -> Vec<(X, Y, u64)> {
    cells
        .into_iter()
        .map(|((x, y), calls)| (x, y, calls))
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
