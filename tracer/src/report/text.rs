//! The report as text.

use std::io::{self, Write};

use super::{
    inside,
    model::{FunctionReport, Report, Statistics},
    names::{fit, labels},
    prose::{LISTED, WIDTH, paragraph, some_of},
    units::{amount, count, counted, percent, time, value},
};
use crate::collect::{Group, Split};

/// The room for why a function has no calls.
const VERDICT_WIDTH: usize = 42;
const SLOWEST_LISTED: usize = 3;
const HISTOGRAM_ROWS: usize = 8;
const BAR_WIDTH: f64 = 50.0;

/// The titles of [`cells`].
pub(super) const COLUMNS: [&str; 8] = [
    "samples", "mean", "stdev", "p50", "p90", "p99", "p99.9", "max",
];

/// Writes the whole report.
pub fn write(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    heading(report)
        .iter()
        .try_for_each(|line| paragraph(out, "", line))?;
    let (called, silent): (Vec<_>, Vec<_>) =
        report.functions.iter().partition(|it| it.calls.seen() > 0);
    for (function, label) in called
        .iter()
        .zip(labels(called.iter().map(|it| &it.info), WIDTH))
    {
        writeln!(out, "\n{label}")?;
        details(out, function)?;
    }
    for (index, [name, calls, inclusive, own]) in inside::tree(report).into_iter().enumerate() {
        writeln!(
            out,
            "{}{:<68}{calls:>10}{inclusive:>11}{own:>11}",
            if index == 0 { "\n" } else { "" },
            fit(&name, 68)
        )?;
    }
    if !silent.is_empty() {
        writeln!(out)?;
    }
    for (function, label) in silent.iter().zip(labels(
        silent.iter().map(|it| &it.info),
        WIDTH - VERDICT_WIDTH - 1,
    )) {
        writeln!(out, "{}: {label}", verdict(function))?;
        caveats(function).try_for_each(|line| paragraph(out, "  ", &line))?;
    }
    super::profile::text::write(out, report)?;
    let notes = footnotes(report);
    if !notes.is_empty() {
        writeln!(out)?;
    }
    notes.iter().try_for_each(|note| paragraph(out, "", note))
}

pub(super) fn heading(report: &Report) -> [String; 2] {
    let names = some_of(
        report
            .processes
            .iter()
            .map(|it| format!("{} (pid {})", it.name, it.pid)),
    );
    let budget = report
        .overhead
        .budget
        .map_or("no budget".into(), |it| format!("budget {}", percent(it)));
    [
        format!(
            "Traced {names} for {}, {}.",
            time(report.duration_ns as f64),
            report.ended
        ),
        format!(
            "Probes took {} of the busiest thread's time ({budget}).",
            percent(report.overhead.busiest_thread)
        ),
    ]
}

/// Why a function has no calls.
fn verdict(function: &FunctionReport) -> String {
    if !function.already_running.is_empty() {
        return "already running".into();
    }
    function
        .no_calls
        .as_ref()
        .map_or("not traced".into(), |why| {
            format!("no calls ({})", fit(why, VERDICT_WIDTH - 12))
        })
}

fn group(function: &FunctionReport) -> Option<String> {
    let Group { by, id, name } = function.group.as_ref()?;
    let id = if *by == Split::Caller {
        String::new()
    } else {
        format!(" {id}")
    };
    Some(
        format!("{}{id} {}", format!("{by:?}").to_lowercase(), fit(name, 80))
            .trim_end()
            .into(),
    )
}

/// All that is said of a function in words.
pub(super) fn sentences(function: &FunctionReport) -> Vec<String> {
    let calls = if function.calls.seen() > 0 {
        calls(function)
    } else {
        verdict(function)
    };
    let tail = function.tail.as_ref().map(|it| it.explanation.clone());
    group(function)
        .into_iter()
        .chain([calls])
        .chain(tail)
        .chain(caveats(function))
        .collect()
}

fn details(out: &mut dyn Write, function: &FunctionReport) -> io::Result<()> {
    group(function)
        .into_iter()
        .chain([calls(function)])
        .try_for_each(|line| paragraph(out, "  ", &line))?;
    if !function.metrics.is_empty() {
        table_row(out, "", COLUMNS.map(String::from))?;
    }
    for (name, statistics) in &function.metrics {
        table_row(out, name, cells(statistics))?;
    }
    histogram(out, &function.histogram)?;
    tail(out, function)?;
    inside::write_callees(out, function)?;
    caveats(function).try_for_each(|line| paragraph(out, "  ", &line))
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

fn caveats(function: &FunctionReport) -> impl Iterator<Item = String> {
    let info = &function.info;
    let running = function.running.iter().take(LISTED).map(|call| {
        let on_cpu = call.cpu_time_ns.map_or(String::new(), |it| {
            format!(", {} of it on a CPU", time(it as f64))
        });
        format!(
            "still running in thread {}: {} so far{on_cpu}",
            call.tid,
            time(call.wall_time_ns as f64)
        )
    });
    let residents = function.already_running.iter().take(LISTED).map(|it| {
        let on_cpu = it.cpu_time_ns.map_or(String::new(), |it| {
            format!("{} on a CPU and ", time(it as f64))
        });
        let switches = count(it.context_switches);
        format!(
            "thread {} ({}): {on_cpu}{switches} context switches in the whole trace",
            it.tid, it.thread
        )
    });
    let unlisted = function.already_running.len().saturating_sub(LISTED);
    let others = (unlisted > 0).then(|| format!("and {}", counted(unlisted as u64, "more thread")));
    let too_short = function
        .below_noise_floor
        .then(|| "Under the noise floor: its times cannot be told from the probes' own.".into());
    let callers = some_of(info.inlined_into.iter().map(|it| fit(it, 60)));
    let inlined = (!callers.is_empty())
        .then(|| format!("No probe sees the copies that are inlined into {callers}."));
    let is_swamped = function
        .metrics
        .get("cpu-time")
        .is_some_and(|it| it.mean < function.noise_floor_ns as f64)
        && !function.below_noise_floor;
    let swamped = is_swamped.then(|| {
        "The probes inside it took far longer than its own work, which may add waiting for locks \
         and CPUs."
            .into()
    });
    running
        .chain(residents)
        .chain(others)
        .chain(too_short)
        .chain(swamped)
        .chain(info.refused.clone())
        .chain(inlined)
        .chain(info.notes.clone())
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
                None if calls.estimated_total > sampling.total_at_least => format!(
                    "at least {least} calls, perhaps {}; sampled: {seen} traced",
                    amount(calls.estimated_total as f64)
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

pub(super) fn cells(statistics: &Statistics) -> [String; 8] {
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

pub(super) fn footnotes(report: &Report) -> Vec<String> {
    let unavailable: Vec<_> = report.unavailable.iter().collect();
    let missing = unavailable.chunk_by(|a, b| a.1 == b.1).map(|group| {
        let names: Vec<_> = group.iter().map(|(name, _)| name.as_str()).collect();
        format!("Not measured: {}: {}.", names.join(", "), group[0].1)
    });
    let missed = (report.missed_switches > 0).then(|| {
        format!(
            "The kernel left out {} of the target's context switches. A call around one has only \
             a wall time.",
            count(report.missed_switches)
        )
    });
    report
        .notes
        .iter()
        .cloned()
        .chain(missed)
        .chain(missing)
        .collect()
}
