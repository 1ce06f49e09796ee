//! Where a function's cost goes: to its direct callees, or to the traced functions inside it.

mod callees;
mod nesting;

use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde::Serialize;

pub(super) use self::{callees::write_callees, nesting::tree};
use super::Statistics;
use crate::{
    collect::{Collector, Merged, Mixture, Portion},
    metric::{BUILT_IN, WALL_TIME},
};

const WALL: &str = BUILT_IN[WALL_TIME];
/// The most parts of one function that a table lists.
const MOST_LISTED: usize = 12;

/// One metric of a part.
#[derive(Debug, Serialize)]
pub struct Cost {
    /// In one call of the whole, on average.
    pub per_call: f64,
    /// That, over the whole's mean.
    pub share: f64,
    /// In one call of the part. The rest has none.
    #[serde(flatten)]
    pub each: Option<Statistics>,
}

/// A function that runs inside another.
#[derive(Debug, Serialize)]
pub struct Inner {
    /// Its name.
    pub name: String,
    /// How often it runs in one call of the other, on average.
    pub calls_per_call: f64,
    /// By metric.
    pub metrics: IndexMap<String, Cost>,
}

/// A function's cost, in parts that add up to it. Only a function with wall times has one.
#[derive(Debug, Serialize)]
pub struct Breakdown {
    /// The dearest first.
    pub parts: Vec<Inner>,
    /// What is left, by metric.
    #[serde(rename = "self")]
    pub own: IndexMap<String, Cost>,
}

/// Calls of one part, in one trace.
struct Found<'a> {
    collector: &'a Collector,
    /// The calls that each of them stands for.
    weight: f64,
    calls: &'a Portion,
}

/// By the part's name.
type Parts<'a> = BTreeMap<&'a str, Vec<Found<'a>>>;

impl Cost {
    fn of(per_call: f64, whole: &Statistics, each: Option<Statistics>) -> Self {
        let share = if whole.mean > 0.0 {
            per_call / whole.mean
        } else {
            0.0
        };
        Self {
            per_call,
            share,
            each,
        }
    }
}

impl Breakdown {
    /// By the direct callees of `row`.
    pub fn by_callee(row: &Merged, whole: &IndexMap<String, Statistics>) -> Option<Self> {
        let mut parts = Parts::new();
        for part in &row.parts {
            let collector = part.collector;
            for (callee, weight, calls) in part.row.phases() {
                let name = collector
                    .places
                    .get(&callee)
                    .map_or("(unknown)", String::as_str);
                parts.entry(name).or_default().push(Found {
                    collector,
                    weight,
                    calls,
                });
            }
        }
        Self::of(row, whole, &parts)
    }

    /// By the traced functions that run inside `row`, without another between them.
    pub fn by_nesting(row: &Merged, whole: &IndexMap<String, Statistics>) -> Option<Self> {
        let mut parts = Parts::new();
        for part in &row.parts {
            let collector = part.collector;
            for (info, child) in collector.children_of(part.id) {
                // A child knows its parent only while that is traced.
                let exact_weight = part.row.total().best / part.row.seen().max(1) as f64;
                for (weight, calls) in child.nested_in(part.id, exact_weight) {
                    parts.entry(&info.name).or_default().push(Found {
                        collector,
                        weight,
                        calls,
                    });
                }
            }
        }
        Self::of(row, whole, &parts)
    }

    fn of(row: &Merged, whole: &IndexMap<String, Statistics>, parts: &Parts) -> Option<Self> {
        if parts.is_empty() || !whole.contains_key(WALL) {
            return None;
        }
        let mut parts = Vec::from_iter(
            parts
                .iter()
                .map(|(name, found)| Inner::of(name, found, row, whole)),
        );
        parts.sort_by(|a, b| b.wall_time().total_cmp(&a.wall_time()));
        let rest = |(metric, whole): (&String, &Statistics)| {
            let spent: f64 = parts.iter().map(|it| it.per_call(metric)).sum();
            (
                metric.clone(),
                Cost::of((whole.mean - spent).max(0.0), whole, None),
            )
        };
        let own = whole.iter().map(rest).collect();
        Some(Self { parts, own })
    }
}

impl Inner {
    fn of(
        name: &str,
        found: &[Found],
        outer: &Merged,
        whole: &IndexMap<String, Statistics>,
    ) -> Self {
        let calls: f64 = found
            .iter()
            .map(|it| it.weight * it.calls.calls() as f64)
            .sum();
        let calls_per_call = calls / outer.total().best.max(1.0);
        let cost = |(metric, whole): (&String, &Statistics)| {
            let distributions = found.iter().filter_map(|it| {
                Some((
                    it.weight,
                    it.calls.distribution(it.collector.metric(metric)?)?,
                ))
            });
            let mixture = Mixture(distributions.collect());
            let each = Statistics::of_mixture(&mixture, whole.unit, 0.0, outer.was_sampled())?;
            let per_call = each.mean * calls_per_call;
            Some((metric.clone(), Cost::of(per_call, whole, Some(each))))
        };
        Self {
            name: name.into(),
            calls_per_call,
            metrics: whole.iter().filter_map(cost).collect(),
        }
    }

    /// Its nanoseconds in one call of the other.
    pub fn wall_time(&self) -> f64 {
        self.per_call(WALL)
    }

    fn per_call(&self, metric: &str) -> f64 {
        self.metrics.get(metric).map_or(0.0, |cost| cost.per_call)
    }
}
