//! Where a function's cost goes: to its direct callees, or to the traced functions inside it.

use std::io::{self, Write};

use indexmap::IndexMap;
use serde::Serialize;

use super::{
    FunctionReport, Report, Statistics,
    names::fit,
    units::{amount, percent, time, value},
};
use crate::{
    collect::{Collector, Merged, Mixture, Portion},
    metric::{BUILT_IN, SWITCHES, Unit, WALL_TIME},
};

const WALL: &str = BUILT_IN[WALL_TIME];
/// The text lists the callees that take this share of some metric, up to this many for each.
const LEAST_SHARE: f64 = 0.005;
const MOST_LISTED: usize = 12;
const MAX_DEPTH: usize = 12;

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

/// A function's cost, in parts that add up to it.
#[derive(Debug, Serialize)]
pub struct Breakdown {
    /// The dearest first.
    pub parts: Vec<Inner>,
    /// What is left, by metric.
    #[serde(rename = "self")]
    pub own: IndexMap<String, Cost>,
}

/// Calls of one trace, each of which stands for `weight`.
type Found<'a> = (String, &'a Collector, f64, &'a Portion);

impl Breakdown {
    /// By the direct callees of `row`.
    pub fn by_callee(row: &Merged, whole: &IndexMap<String, Statistics>) -> Option<Self> {
        let found = row.parts.iter().flat_map(|part| {
            let name = |callee| {
                part.collector
                    .places
                    .get(&callee)
                    .cloned()
                    .unwrap_or("(unknown)".into())
            };
            part.row
                .phases()
                .map(move |(callee, weight, calls)| (name(callee), part.collector, weight, calls))
        });
        Self::of(row, whole, found)
    }

    /// By the traced functions that run inside `row`, without another between them.
    pub fn by_nesting(row: &Merged, whole: &IndexMap<String, Statistics>) -> Option<Self> {
        let found = row
            .parts
            .iter()
            .filter(|part| part.collector.view.split.is_none())
            .flat_map(|part| {
                let children = part.collector.children_of(part.id);
                children.map(move |(info, child, is_sampled, calls)| {
                    // A child knows its parent only while that is traced.
                    let weight = if is_sampled {
                        child.sampled_weight()
                    } else {
                        part.row.total().best / part.row.seen().max(1) as f64
                    };
                    (info.name.clone(), part.collector, weight, calls)
                })
            });
        Self::of(row, whole, found)
    }

    fn of<'a>(
        row: &Merged,
        whole: &IndexMap<String, Statistics>,
        found: impl Iterator<Item = Found<'a>>,
    ) -> Option<Self> {
        let mut by_name = IndexMap::<_, Vec<_>>::new();
        found.for_each(|(name, collector, weight, calls)| {
            by_name
                .entry(name)
                .or_default()
                .push((collector, weight, calls))
        });
        by_name.sort_keys();
        let calls = row.total().best.max(1.0);
        let cost = |per_call: f64, whole: &Statistics, each| Cost {
            per_call,
            share: if whole.mean > 0.0 {
                per_call / whole.mean
            } else {
                0.0
            },
            each,
        };
        let inner = |(name, found): (String, Vec<(&Collector, f64, &Portion)>)| {
            let calls_per_call = found
                .iter()
                .map(|(_, weight, it)| weight * it.calls() as f64)
                .sum::<f64>()
                / calls;
            let metrics = whole.iter().filter_map(|(metric, whole)| {
                let distributions = found.iter().filter_map(|&(collector, weight, it)| {
                    Some((weight, it.distribution(collector.metric(metric)?)?))
                });
                let each = Statistics::of_mixture(
                    &Mixture(distributions.collect()),
                    whole.unit,
                    0.0,
                    row.was_sampled(),
                )?;
                Some((
                    metric.clone(),
                    cost(each.mean * calls_per_call, whole, Some(each)),
                ))
            });
            Inner {
                name,
                calls_per_call,
                metrics: metrics.collect(),
            }
        };
        let mut parts = Vec::from_iter(by_name.into_iter().map(inner));
        parts.sort_by(|a, b| b.per_call(WALL).total_cmp(&a.per_call(WALL)));
        let rest = |metric: &str, whole: &Statistics| {
            (whole.mean - parts.iter().map(|it| it.per_call(metric)).sum::<f64>()).max(0.0)
        };
        let own = whole
            .iter()
            .map(|(metric, whole)| (metric.clone(), cost(rest(metric, whole), whole, None)))
            .collect();
        (!parts.is_empty() && !whole.is_empty()).then_some(Self { parts, own })
    }

    /// For each metric that says something of its own, a heading and the rows of the parts that matter.
    pub(super) fn tables(&self, whole: &IndexMap<String, Statistics>) -> Vec<Vec<[String; 6]>> {
        let table = |(metric, whole): (&String, &Statistics)| {
            let mut parts = Vec::from_iter(
                self.parts
                    .iter()
                    .filter_map(|part| Some((part, part.metrics.get(metric)?))),
            );
            parts.sort_by(|a, b| b.1.share.total_cmp(&a.1.share));
            let listed = parts
                .iter()
                .take(MOST_LISTED)
                .take_while(|(_, cost)| cost.share >= LEAST_SHARE)
                .count();
            let shown = |number: f64| value((number * 1e4).round() / 1e4, whole.unit);
            let rows = parts[..listed].iter().filter_map(|(part, cost)| {
                let each = cost.each.as_ref()?;
                let (spread, p99) = (
                    format!("{} ± {}", shown(each.mean), shown(each.stdev)),
                    each.p99.map_or("-".into(), |it| shown(it as f64)),
                );
                Some([
                    part.name.clone(),
                    amount(part.calls_per_call),
                    spread,
                    p99,
                    shown(cost.per_call),
                    percent(cost.share),
                ])
            });
            let summary = |name: String, per_call: f64| {
                [
                    name,
                    String::new(),
                    String::new(),
                    String::new(),
                    shown(per_call),
                    percent(per_call / whole.mean),
                ]
            };
            let others = &parts[listed..];
            let others = (!others.is_empty()).then(|| {
                summary(
                    format!("{} others", others.len()),
                    others.iter().map(|(_, it)| it.per_call).sum(),
                )
            });
            let heading = [
                &format!("{metric} by callee"),
                "calls",
                "mean ± stdev",
                "p99",
                "in all",
                "share",
            ]
            .map(String::from);
            [heading]
                .into_iter()
                .chain(rows)
                .chain(others)
                .chain([summary("self".into(), self.own[metric].per_call)])
                .collect()
        };
        // Mostly the CPU time is the wall time over again.
        let is_the_schedulers = |metric: &str| BUILT_IN[SWITCHES..].contains(&metric);
        let repeats_wall =
            |it: &Statistics| it.unit == Unit::Nanoseconds && it.mean >= 0.95 * whole[WALL].mean;
        whole
            .iter()
            .filter(|(metric, it)| {
                *metric == WALL
                    || it.p90 != Some(0)
                        && it.mean > 0.0
                        && !repeats_wall(it)
                        && !is_the_schedulers(metric)
            })
            .map(table)
            .collect()
    }
}

impl Inner {
    /// Its nanoseconds in one call of the other.
    pub fn wall_time(&self) -> f64 {
        self.per_call(WALL)
    }

    fn per_call(&self, metric: &str) -> f64 {
        self.metrics.get(metric).map_or(0.0, |cost| cost.per_call)
    }
}

/// Writes one function's callees.
pub(super) fn write_callees(out: &mut dyn Write, function: &FunctionReport) -> io::Result<()> {
    for [name, calls, spread, p99, in_all, share] in function
        .callees
        .iter()
        .flat_map(|it| it.tables(&function.metrics))
        .flatten()
    {
        let name = if calls == "calls" {
            name
        } else {
            format!("  {name}")
        };
        writeln!(
            out,
            "  {:<46}{calls:>7}{spread:>20}{p99:>9}{in_all:>9}{share:>7}",
            fit(&name, 46)
        )?;
    }
    Ok(())
}

/// The rows of the tree of traced functions that nest, with a heading. Deeper levels go by each
/// function's averages over all of its callers.
pub(super) fn tree(report: &Report) -> Vec<[String; 4]> {
    fn descend<'a>(
        all: &'a [FunctionReport],
        path: &mut Vec<&'a str>,
        calls: f64,
        inclusive: f64,
        rows: &mut Vec<[String; 4]>,
    ) {
        let name = path[path.len() - 1];
        let inside = all
            .iter()
            .find(|it| it.info.name == name && it.nested.is_some())
            .and_then(|it| Some((it.nested.as_ref()?, it.metrics.get(WALL)?.mean)));
        let own = inside.map_or(inclusive, |(it, _)| it.own[WALL].share * inclusive);
        rows.push([
            format!("{}{name}", "  ".repeat(path.len() - 1)),
            amount(calls),
            time(inclusive),
            time(own),
        ]);
        let Some((inside, mean)) = inside.filter(|_| {
            path.len() < MAX_DEPTH && !path[..path.len() - 1].contains(&name) && rows.len() < 200
        }) else {
            return;
        };
        for part in inside.parts.iter().take(MOST_LISTED) {
            path.push(&part.name);
            descend(
                all,
                path,
                calls * part.calls_per_call,
                inclusive * part.per_call(WALL) / mean.max(1.0),
                rows,
            );
            path.pop();
        }
    }
    let all = &report.functions;
    let parents = || all.iter().filter_map(|it| Some((it, it.nested.as_ref()?)));
    let is_inside_another = |name: &String| {
        parents().any(|(it, inside)| {
            it.info.name != *name && inside.parts.iter().any(|part| part.name == *name)
        })
    };
    let mut rows =
        vec![["wall time of nested calls", "calls", "inclusive", "self"].map(String::from)];
    for (rank, (function, _)) in parents().take(100).enumerate() {
        if rank == 0 || !is_inside_another(&function.info.name) {
            descend(
                all,
                &mut vec![&function.info.name],
                1.0,
                function.metrics[WALL].mean,
                &mut rows,
            );
        }
    }
    if rows.len() > 1 { rows } else { Vec::new() }
}
