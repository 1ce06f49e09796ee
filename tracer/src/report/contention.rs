//! The report on contended cache lines.

use std::io::{self, Write};

use serde::Serialize;

use super::{
    SCHEMA,
    names::fit,
    prose::{hanging, paragraph},
    units::{count, counted, percent, time},
};
use crate::collect::{CacheLine, Census, Collector, Contention, Ending, Offset, SharingKind};

/// The threads and the pieces of code that are shown for each offset. JSON has them all.
const SHOWN: usize = 3;

/// What `tracer contention` prints.
#[derive(Debug, Serialize)]
pub struct ContentionReport<'a> {
    schema: u32,
    duration: u64,
    ending: &'a Ending,
    method: &'a str,
    samples: &'a Census,
    pub(super) lines: Vec<Line<'a>>,
    notes: &'a [String],
    #[serde(skip)]
    is_by_clock: bool,
}

#[derive(Debug, Serialize)]
pub(super) struct Line<'a> {
    #[serde(flatten)]
    pub found: &'a CacheLine,
    /// Only the clock's samples measure time.
    cpu_share: Option<f64>,
}

impl<'a> ContentionReport<'a> {
    /// The report of a trace that found this.
    pub fn of(collector: &'a Collector, found: &'a Contention) -> Self {
        let is_by_clock = found.hardware.is_none();
        let line = |line: &'a CacheLine| Line {
            found: line,
            cpu_share: is_by_clock.then(|| line.samples as f64 / found.samples.total.max(1) as f64),
        };
        Self {
            schema: SCHEMA,
            duration: collector.summary.duration,
            ending: &collector.summary.ending,
            method: found.hardware.as_deref().unwrap_or("cpu-clock"),
            samples: &found.samples,
            lines: found.lines.iter().map(line).collect(),
            notes: &collector.notes,
            is_by_clock,
        }
    }

    pub(super) fn heading(&self) -> Vec<String> {
        let verdict = match self.lines.len() as u64 {
            0 if self.samples.located < 100 => {
                "Too few samples had an address to tell; put the target under load, or sample for longer.".into()
            }
            0 => "No contended cache line was found.".into(),
            lines => format!("{}, the worst first.", counted(lines, "contended cache line")),
        };
        vec![
            format!(
                "Sampled for {}, {}.",
                time(self.duration as f64),
                self.ending
            ),
            verdict,
        ]
    }

    pub(super) fn footnotes(&self) -> Vec<String> {
        let method = if self.is_by_clock {
            "Found by samples of the CPU clock, which show where threads stall and not cache transfers.".into()
        } else {
            format!("Found by {} samples of loads and stores.", self.method)
        };
        let it = self.samples;
        let census = format!(
            "{}: {} with a data address, {} dropped as it could not be recovered, {} in the kernel.",
            counted(it.total, "sample"),
            count(it.located),
            count(it.dropped),
            count(it.in_kernel),
        );
        let lost = (it.lost > 0)
            .then(|| format!("{} found a ring full.", counted(it.lost, "more sample")));
        [method, census]
            .into_iter()
            .chain(lost)
            .chain(self.notes.iter().cloned())
            .collect()
    }

    /// Writes it for a terminal.
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let item = |out: &mut dyn Write, indent: &str, text: &str| {
            hanging(out, indent, &format!("{indent}  "), text)
        };
        self.heading()
            .iter()
            .try_for_each(|it| paragraph(out, "", it))?;
        for line in &self.lines {
            writeln!(out)?;
            paragraph(out, "", &line.title())?;
            for sentence in line.sentences() {
                item(out, "  ", &sentence)?;
            }
            for offset in &line.found.offsets {
                let [place, data, reads, writes, threads] = cells(offset);
                let uses = format!("{place}  {data}  {reads} reads, {writes} writes by {threads}");
                item(out, "  ", &uses)?;
                code(offset).try_for_each(|it| item(out, "      ", &it))?;
            }
        }
        writeln!(out)?;
        self.footnotes()
            .iter()
            .try_for_each(|it| paragraph(out, "", it))
    }
}

impl Line<'_> {
    pub fn title(&self) -> String {
        let kind = match self.found.kind {
            SharingKind::FalseSharing => "false sharing",
            SharingKind::TrueSharing => "true sharing",
        };
        let share = self
            .cpu_share
            .map(|it| format!(", {} of CPU time", percent(it)));
        format!(
            "{}: {kind}{}",
            fit(&self.found.data, 60),
            share.unwrap_or_default()
        )
    }

    pub fn sentences(&self) -> [String; 2] {
        let it = self.found;
        let facts = [
            Some(format!(
                "{} on the line at {}",
                counted(it.samples, "sample"),
                it.address
            )),
            it.physical_address
                .as_ref()
                .map(|it| format!("physically at {it}")),
            it.mean_latency
                .map(|it| format!("{} on average", counted(it, "cycle"))),
            it.transfers
                .map(|it| format!("{} from another core's cache", count(it))),
        ];
        let advice = match it.kind {
            SharingKind::FalseSharing => {
                "The threads use different bytes: give each part a line of its own."
            }
            SharingKind::TrueSharing => {
                "The threads use the same bytes: shard the data, or write it less often."
            }
        };
        [
            Vec::from_iter(facts.into_iter().flatten()).join(", ") + ".",
            advice.into(),
        ]
    }
}

/// An offset's bytes, data, reads, writes and threads.
pub(super) fn cells(offset: &Offset) -> [String; 5] {
    let threads = offset.threads.iter().take(SHOWN);
    let threads = Vec::from_iter(threads.map(|it| {
        format!("{} {}", it.tid, fit(&it.name, 16))
            .trim_end()
            .to_owned()
    }))
    .join(", ");
    let last = offset
        .offset
        .saturating_add(offset.size.saturating_sub(1).into());
    [
        format!("bytes {}-{last}", offset.offset),
        fit(&offset.data, 60),
        count(offset.reads),
        count(offset.writes),
        match offset.threads.len().saturating_sub(SHOWN) {
            0 => threads,
            more => format!("{threads} and {more} more"),
        },
    ]
}

/// The busiest code at an offset, each piece with its callers.
pub(super) fn code(offset: &Offset) -> impl Iterator<Item = String> {
    offset.code.iter().take(SHOWN).map(|it| {
        let source = it.source.as_deref().and_then(|it| it.rsplit('/').next());
        let source = source
            .map(|it| format!(" at {}", fit(it, 40)))
            .unwrap_or_default();
        let callers = String::from_iter(it.callers.iter().map(|it| format!(" < {}", fit(it, 40))));
        format!(
            "{} in {}{source}{callers}",
            count(it.samples),
            fit(&it.function, 60)
        )
    })
}
