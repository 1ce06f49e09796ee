//! The report as text.

use std::io::{self, Write};

use super::{
    model::{FunctionReport, Report, Statistics},
    names::{fit, labels, printable},
    units::{amount, count, counted, percent, time, value},
};
use crate::collect::{FunctionInfo, Group, Split};

/// No line is longer.
pub(super) const WIDTH: usize = 100;
/// The room for why a function has no calls.
const VERDICT_WIDTH: usize = 42;
const SLOWEST_LISTED: usize = 3;
const HISTOGRAM_ROWS: usize = 8;
const BAR_WIDTH: f64 = 50.0;
/// The most running calls and processes to list.
const LISTED: usize = 5;

/// Writes the whole report.
pub fn write(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    heading(out, report)?;
    let (called, silent): (Vec<_>, Vec<_>) =
        report.functions.iter().partition(|it| it.calls.seen() > 0);
    for (function, label) in called
        .iter()
        .zip(labels(called.iter().map(|it| &it.info), WIDTH))
    {
        writeln!(out, "\n{label}")?;
        if let Some(Group { by, id, name }) = &function.group {
            let kind = format!("{by:?}").to_lowercase();
            let id = if *by == Split::Caller {
                String::new()
            } else {
                format!(" {id}")
            };
            paragraph(
                out,
                "  ",
                format!("{kind}{id} {}", fit(name, 80)).trim_end(),
            )?;
        }
        details(out, function)?;
    }
    if !silent.is_empty() {
        writeln!(out)?;
    }
    for (function, label) in silent.iter().zip(labels(
        silent.iter().map(|it| &it.info),
        WIDTH - VERDICT_WIDTH - 1,
    )) {
        let verdict = function
            .no_calls
            .as_ref()
            .map_or("not traced:".into(), |why| {
                format!("no calls ({}):", fit(why, VERDICT_WIDTH - 12))
            });
        writeln!(out, "{verdict} {label}")?;
        function
            .info
            .refused
            .iter()
            .try_for_each(|it| paragraph(out, "  ", it))?;
        caveats(out, &function.info)?;
    }
    footnotes(out, report)
}

/// Writes prose, wrapped.
pub(super) fn paragraph(out: &mut dyn Write, indent: &str, text: &str) -> io::Result<()> {
    let options = textwrap::Options::new(WIDTH)
        .initial_indent(indent)
        .subsequent_indent(indent);
    writeln!(out, "{}", textwrap::fill(&printable(text), options))
}

fn heading(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    let names = some_of(
        report
            .processes
            .iter()
            .map(|it| format!("{} (pid {})", it.name, it.pid)),
    );
    let duration = time(report.duration_ns as f64);
    paragraph(
        out,
        "",
        &format!("Traced {} for {duration}, {}.", names, report.ended),
    )?;
    let budget = report
        .overhead
        .budget
        .map_or("no budget".into(), |it| format!("budget {}", percent(it)));
    writeln!(
        out,
        "Probes took {} of the busiest thread's time ({budget}).",
        percent(report.overhead.busiest_thread)
    )
}

fn details(out: &mut dyn Write, function: &FunctionReport) -> io::Result<()> {
    paragraph(out, "  ", &calls(function))?;
    if !function.metrics.is_empty() {
        let titles = [
            "samples", "mean", "stdev", "p50", "p90", "p99", "p99.9", "max",
        ];
        table_row(out, "", titles.map(String::from))?;
    }
    for (name, statistics) in &function.metrics {
        table_row(out, name, cells(statistics))?;
    }
    histogram(out, &function.histogram)?;
    tail(out, function)?;
    for call in function.running.iter().take(LISTED) {
        let on_cpu = call.cpu_time_ns.map_or(String::new(), |it| {
            format!(", {} of it on a CPU", time(it as f64))
        });
        writeln!(
            out,
            "  still running in thread {}: {} so far{on_cpu}",
            call.tid,
            time(call.wall_time_ns as f64)
        )?;
    }
    if function.below_noise_floor {
        writeln!(
            out,
            "  Under the noise floor: its times cannot be told from the probes' own."
        )?;
    }
    caveats(out, &function.info)
}

fn tail(out: &mut dyn Write, function: &FunctionReport) -> io::Result<()> {
    let Some(tail) = &function.tail else {
        return Ok(());
    };
    paragraph(out, "  ", &tail.explanation)?;
    writeln!(out, "  {:<24}{:>11}{:>12}", "", "typical", "slowest 1%")?;
    for (name, contrast) in tail
        .metrics
        .iter()
        .filter(|(_, it)| it.slow + it.typical > 0.0)
    {
        let [typical, slow] =
            [contrast.typical, contrast.slow].map(|it| value(it, function.metrics[name].unit));
        writeln!(out, "  {:<24}{typical:>11}{slow:>12}", fit(name, 24))?;
    }
    let mut titles = ["slowest:"].into_iter();
    function
        .slowest
        .iter()
        .take(SLOWEST_LISTED)
        .try_for_each(|call| writeln!(out, "  {:<8} {call}", titles.next().unwrap_or_default()))
}

fn caveats(out: &mut dyn Write, info: &FunctionInfo) -> io::Result<()> {
    if !info.inlined_into.is_empty() {
        let callers = some_of(info.inlined_into.iter().map(|it| fit(it, 60)));
        paragraph(
            out,
            "  ",
            &format!("No probe sees the copies that are inlined into {callers}."),
        )?;
    }
    info.notes
        .iter()
        .try_for_each(|note| paragraph(out, "  ", note))
}

/// The first few, and how many more there are.
pub(super) fn some_of(all: impl ExactSizeIterator<Item = String>) -> String {
    let more = all
        .len()
        .checked_sub(LISTED + 1)
        .map(|more| format!("{} more", more + 1));
    Vec::from_iter(all.take(LISTED).chain(more)).join(", ")
}

fn calls(function: &FunctionReport) -> String {
    let calls = &function.calls;
    let rate = amount((function.calls_per_second * 100.0).round() / 100.0);
    let mut parts = vec![match &function.sampling {
        None => format!("{}, {rate}/s", counted(calls.seen(), "call")),
        Some(sampling) => {
            let (seen, least) = (count(calls.seen()), amount(sampling.total_at_least as f64));
            match sampling.total_at_most {
                Some(most) => format!(
                    "about {} calls ({least} to {}), {rate}/s; sampled: {seen} traced ({})",
                    amount(calls.estimated_total as f64),
                    amount(most as f64),
                    percent(sampling.traced_share),
                ),
                None => format!("at least {least} calls; sampled: {seen} traced"),
            }
        }
    }];
    let fates = [
        (calls.unwound, "unwound"),
        (calls.in_flight, "still running"),
        (calls.lost_to.full_buffer, "lost to a full buffer"),
        (
            calls.lost_to.unfollowed_jump,
            "left by a jump that cannot be followed",
        ),
        (
            calls.lost_to.window_end,
            "outlasted their probes, so the mean and the max are too low",
        ),
    ];
    parts.extend(
        fates
            .iter()
            .filter(|(calls, _)| *calls > 0)
            .map(|(calls, fate)| format!("{} {fate}", count(*calls))),
    );
    parts.extend(function.ipc.map(|ipc| format!("IPC {ipc:.2}")));
    let misses = function.per_kilo_instruction.iter();
    parts.extend(misses.map(|(name, rate)| format!("{rate:.2} {name} per 1,000 instructions")));
    parts.extend(
        (calls.measured > 0)
            .then(|| format!("noise floor {}", time(function.noise_floor_ns as f64))),
    );
    parts.join("; ")
}

fn cells(statistics: &Statistics) -> [String; 8] {
    let Statistics {
        unit,
        samples,
        mean,
        stdev,
        p50,
        p90,
        p99,
        p999,
        max,
        ..
    } = *statistics;
    let cell = |number: Option<u64>| number.map_or("-".into(), |it| value(it as f64, unit));
    let samples = if samples < 100_000_000 {
        count(samples)
    } else {
        amount(samples as f64)
    };
    [
        samples,
        value(mean, unit),
        value(stdev, unit),
        cell(p50),
        cell(p90),
        cell(p99),
        cell(p999),
        cell(Some(max)),
    ]
}

fn table_row(out: &mut dyn Write, name: &str, [first, rest @ ..]: [String; 8]) -> io::Result<()> {
    write!(out, "  {:<24}{first:>11}", fit(name, 24))?;
    rest.iter().try_for_each(|cell| write!(out, "{cell:>9}"))?;
    writeln!(out)
}

/// Octaves are merged until the rows are few. A bar's edges are powers of two.
fn histogram(out: &mut dyn Write, octaves: &[(u64, f64)]) -> io::Result<()> {
    let bits = |floor: u64| (u64::BITS - floor.leading_zeros()) as usize;
    let [(first, _), .., (last, _)] = *octaves else {
        return Ok(());
    };
    let span = bits(last) - bits(first) + 1;
    let merged = span.div_ceil(HISTOGRAM_ROWS);
    let mut shares = vec![0.0; span.div_ceil(merged)];
    octaves
        .iter()
        .for_each(|&(floor, share)| shares[(bits(floor) - bits(first)) / merged] += share);
    let tallest = shares.iter().copied().fold(0.0, f64::max);
    let edge = |row: usize| time((2f64.powi((bits(first) + row * merged) as i32) / 2.0).floor());
    for (row, share) in shares.into_iter().enumerate() {
        let eighths = (share / tallest * BAR_WIDTH * 8.0).ceil() as usize;
        let bar = "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8];
        let line = format!(
            "  {:>10} – {:<9}{:>8}  {bar}",
            edge(row),
            edge(row + 1),
            percent(share)
        );
        writeln!(out, "{}", line.trim_end())?;
    }
    Ok(())
}

fn footnotes(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    let unavailable: Vec<_> = report.unavailable.iter().collect();
    let missing = unavailable.chunk_by(|a, b| a.1 == b.1).map(|group| {
        let names: Vec<_> = group.iter().map(|(name, _)| name.as_str()).collect();
        format!("Not measured: {}: {}.", names.join(", "), group[0].1)
    });
    let missed = (report.missed_switches > 0).then(|| format!("The kernel left out {} of the target's context switches. A call around one has only a wall time.", count(report.missed_switches)));
    let notes: Vec<_> = report
        .notes
        .iter()
        .cloned()
        .chain(missed)
        .chain(missing)
        .collect();
    if !notes.is_empty() {
        writeln!(out)?;
    }
    notes.iter().try_for_each(|note| paragraph(out, "", note))
}
