//! The distributions as an HdrHistogram log, with one tagged line for each function and metric.

use std::{io::Write, time::Duration};

use anyhow::Result;
use hdrhistogram::{
    Histogram,
    serialization::{
        V2DeflateSerializer,
        interval_log::{IntervalLogWriterBuilder, Tag},
    },
};
use indexmap::IndexSet;

use crate::{
    collect::{Collector, Merged},
    report::printable,
};

/// Sampled calls count as often as those that they stand for.
pub fn write(mut out: &mut dyn Write, collectors: &[Collector]) -> Result<()> {
    let mut serializer = V2DeflateSerializer::new();
    let mut log = IntervalLogWriterBuilder::new()
        .add_comment("tracer: each tag is FUNCTION/METRIC, and times are in ns")
        .begin_log_with(&mut out, &mut serializer)?;
    let duration = Duration::from_nanos(
        collectors
            .iter()
            .map(Collector::duration)
            .max()
            .unwrap_or(0),
    );
    let metrics: IndexSet<_> = collectors
        .iter()
        .flat_map(|it| &it.setup.metrics)
        .map(|it| &it.name)
        .collect();
    for row in Merged::all(collectors) {
        for metric in &metrics {
            let mut histogram = Histogram::<u64>::new(2)?;
            for (value, weight) in row.mixture(metric).buckets() {
                histogram.record_n(value, weight.round() as u64)?;
            }
            let group = row
                .group
                .map_or(String::new(), |it| format!("[{}:{}]", it.id, it.name));
            let tag = printable(&format!(
                "{}{}{group}/{metric}",
                row.info.name, row.info.signature
            ))
            .replace([',', ' '], "_");
            if !histogram.is_empty() {
                log.write_histogram(&histogram, Duration::ZERO, duration, Tag::new(&tag))?;
            }
        }
    }
    Ok(())
}
