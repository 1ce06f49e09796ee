//! Histograms in Prometheus's text format. Every host has the same buckets, so they add up.

use std::collections::BTreeMap;

use prometheus::{
    TextEncoder,
    proto::{Bucket, Counter, Histogram, LabelPair, Metric, MetricFamily, MetricType},
};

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

impl Series {
    /// With buckets from 2 to the power `least`, and all values divided by `divisor`.
    fn histogram(&self, least: usize, divisor: f64) -> Histogram {
        let up_to = |power: usize| self.buckets[..=power].iter().sum::<f64>().round() as u64;
        let buckets = (least..POWERS).map(|power| {
            let mut bucket = Bucket::default();
            bucket.set_upper_bound((1u64 << power) as f64 / divisor);
            bucket.set_cumulative_count(up_to(power));
            bucket
        });
        let mut histogram = Histogram::default();
        histogram.set_bucket(buckets.collect());
        histogram.set_sample_count(up_to(POWERS));
        histogram.set_sample_sum(self.sum / divisor);
        histogram
    }
}

/// The names and values that tell a series from the others.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Labels([(&'static str, String); 3]);

impl Labels {
    fn of(info: &FunctionInfo, name: &'static str, value: &str) -> Self {
        let function = format!("{}{}", info.name, info.signature);
        let labels = [
            ("function", &*function),
            ("object", &info.object),
            (name, value),
        ];
        Self(labels.map(|(name, value)| (name, fit(value, 400))))
    }

    fn metric(&self, fill: impl FnOnce(&mut Metric)) -> Metric {
        let pairs = self.0.iter().map(|(name, value)| {
            let mut pair = LabelPair::default();
            pair.set_name(name.to_string());
            pair.set_value(value.clone());
            pair
        });
        let mut metric = Metric::from_label(pairs.collect());
        fill(&mut metric);
        metric
    }
}

/// Totals that only grow, one interval at a time.
#[derive(Default)]
pub struct Totals {
    /// By whether it is a time, and by labels.
    histograms: BTreeMap<(bool, Labels), Series>,
    calls: BTreeMap<Labels, u64>,
}

/// The format has no family without series.
fn family(name: &str, help: &str, kind: MetricType, series: Vec<Metric>) -> Option<MetricFamily> {
    let mut family = MetricFamily::default();
    family.set_name(name.into());
    family.set_help(help.into());
    family.set_field_type(kind);
    family.set_metric(series);
    (!family.get_metric().is_empty()).then_some(family)
}

impl Totals {
    /// Adds the calls of one interval, each sampled one as often as those that it stands for.
    pub fn add(&mut self, interval: &Collector, report: &Report) {
        for row in Merged::all([interval]) {
            for metric in &interval.setup.metrics {
                let mixture = row.mixture(&metric.name);
                if mixture.samples() == 0 {
                    continue;
                }
                let key = (
                    metric.unit == Unit::Nanoseconds,
                    Labels::of(row.info, "metric", &metric.name),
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
                    .entry(Labels::of(&function.info, "outcome", outcome))
                    .or_default() += calls;
            }
        }
    }

    /// The answer to a scrape.
    pub fn page(&self) -> String {
        let calls = self.calls.iter().map(|(labels, &calls)| {
            let mut counter = Counter::default();
            counter.set_value(calls as f64);
            labels.metric(|it| it.set_counter(counter))
        });
        let histograms = |is_time, least, divisor| {
            let own = self.histograms.iter().filter(|((it, _), _)| *it == is_time);
            Vec::from_iter(own.map(|((_, labels), series)| {
                labels.metric(|it| it.set_histogram(series.histogram(least, divisor)))
            }))
        };
        let (times, events) = (
            histograms(true, LEAST_TIME_POWER, 1e9),
            histograms(false, 0, 1.0),
        );
        let families = [
            family(
                "tracer_calls_total",
                "Calls, by what became of them.",
                MetricType::COUNTER,
                calls.collect(),
            ),
            family(
                "tracer_call_seconds",
                "Time in each call.",
                MetricType::HISTOGRAM,
                times,
            ),
            family(
                "tracer_call_events",
                "Events in each call.",
                MetricType::HISTOGRAM,
                events,
            ),
        ];
        TextEncoder
            .encode_to_string(&Vec::from_iter(families.into_iter().flatten()))
            .expect("each family has a name and series")
    }
}
