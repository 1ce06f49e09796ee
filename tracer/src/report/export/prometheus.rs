//! Histograms in Prometheus's text format. Every host has the same buckets, so they add up.

use std::{collections::BTreeMap, fmt::Write};

use crate::{
    collect::{Collector, FunctionInfo, Merged},
    metric::Unit,
    report::{Report, fit},
};

/// A bucket ends at each power of two up to this one: 69 s, or as many billion events.
const POWERS: usize = 37;
/// No time is told apart below 2 to this power nanoseconds.
const LEAST_TIME_POWER: usize = 6;

struct Series {
    /// The calls up to each power of two and above the one before, then those above all.
    buckets: [f64; POWERS + 1],
    sum: f64,
}

/// Totals that only grow, one interval at a time.
#[derive(Default)]
pub struct Totals {
    /// By whether it is a time, and by labels.
    histograms: BTreeMap<(bool, String), Series>,
    calls: BTreeMap<String, u64>,
}

fn label(name: &str, value: &str) -> String {
    format!(
        "{name}=\"{}\"",
        fit(value, 400).replace('\\', "\\\\").replace('"', "\\\"")
    )
}

impl Totals {
    /// Adds the calls of one interval, each sampled one as often as those that it stands for.
    pub fn add(&mut self, interval: &Collector, report: &Report) {
        let labels = |info: &FunctionInfo| {
            [
                label("function", &format!("{}{}", info.name, info.signature)),
                label("object", &info.object),
            ]
            .join(",")
        };
        for row in Merged::all([interval]) {
            for metric in &interval.setup.metrics {
                let mixture = row.mixture(&metric.name);
                if mixture.samples() == 0 {
                    continue;
                }
                let key = (
                    metric.unit == Unit::Nanoseconds,
                    format!("{},{}", labels(row.info), label("metric", &metric.name)),
                );
                let series = self.histograms.entry(key).or_insert(Series {
                    buckets: [0.0; POWERS + 1],
                    sum: 0.0,
                });
                series.sum += mixture.mean() * mixture.weight();
                for (value, weight) in mixture.buckets() {
                    series.buckets[(value.min(1 << POWERS).next_power_of_two().ilog2()
                        as usize)
                        .min(POWERS)] += weight;
                }
            }
        }
        for function in &report.functions {
            let calls = &function.calls;
            let untraced = calls.estimated_total.saturating_sub(calls.seen());
            for (outcome, calls) in [
                ("measured", calls.measured),
                ("unwound", calls.unwound),
                ("lost", calls.lost),
                ("untraced", untraced),
            ] {
                *self
                    .calls
                    .entry(format!(
                        "{},{}",
                        labels(&function.info),
                        label("outcome", outcome)
                    ))
                    .or_default() += calls;
            }
        }
    }

    /// The answer to a scrape.
    pub fn page(&self) -> String {
        let mut page = String::from(
            "# HELP tracer_calls_total Calls, by what became of them.\n# TYPE tracer_calls_total counter\n",
        );
        for (labels, calls) in &self.calls {
            let _ = writeln!(page, "tracer_calls_total{{{labels}}} {calls}");
        }
        let families = [
            (true, "tracer_call_seconds", "Time", 1e9, LEAST_TIME_POWER),
            (false, "tracer_call_events", "Events", 1.0, 0),
        ];
        for (is_time, name, what, divisor, least) in families {
            let _ = writeln!(
                page,
                "# HELP {name} {what} in each call.\n# TYPE {name} histogram"
            );
            for ((_, labels), series) in
                self.histograms.iter().filter(|((it, _), _)| *it == is_time)
            {
                let up_to = |power: usize| series.buckets[..=power].iter().sum::<f64>().round();
                for power in least..POWERS {
                    let _ = writeln!(
                        page,
                        "{name}_bucket{{{labels},le=\"{}\"}} {}",
                        (1u64 << power) as f64 / divisor,
                        up_to(power)
                    );
                }
                let (all, sum) = (up_to(POWERS), series.sum / divisor);
                let _ = writeln!(
                    page,
                    "{name}_bucket{{{labels},le=\"+Inf\"}} {all}\n{name}_sum{{{labels}}} {sum}\n{name}_count{{{labels}}} {all}"
                );
            }
        }
        page
    }
}
