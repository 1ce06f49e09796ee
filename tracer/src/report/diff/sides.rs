//! Pairs the functions of two traces, and tells how sure each change is.

use indexmap::IndexMap;

use super::{Change, FunctionDiff, MetricDiff, STATISTICS, blocks::Reports};
use crate::report::{FunctionReport, Report, Statistics, inside::Inner};

/// With fewer blocks, a figure has no interval.
const LEAST_BLOCKS: usize = 3;
/// Student's t for 95% on both sides, for [`LEAST_BLOCKS`] and more.
const STUDENT: [f64; 8] = [4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26];

/// What a function has in common across builds.
#[derive(PartialEq, Eq, Hash)]
struct Key<'a> {
    name: &'a str,
    signature: &'a str,
    /// How many namesakes come before it, by object and offset.
    order: usize,
}

type Functions<'a> = IndexMap<Key<'a>, &'a FunctionReport>;

/// The functions with measured calls, in the report's order.
fn called(report: &Report) -> Functions<'_> {
    let all = &report.functions;
    let name = |index: usize| (&*all[index].info.name, &*all[index].info.signature);
    let mut by_place = Vec::from_iter(0..all.len());
    by_place.sort_by_key(|&it| (name(it), &all[it].info.object, all[it].info.offset));
    let mut orders = vec![0; all.len()];
    for namesakes in by_place.chunk_by(|&a, &b| name(a) == name(b)) {
        for (order, &index) in namesakes.iter().enumerate() {
            orders[index] = order;
        }
    }
    let keyed = |(index, order)| {
        let (name, signature) = name(index);
        (
            Key {
                name,
                signature,
                order,
            },
            &all[index],
        )
    };
    let functions = orders.into_iter().enumerate().map(keyed);
    functions.filter(|(_, it)| it.calls.measured > 0).collect()
}

fn statistic_of(statistics: &Statistics, name: &str) -> Option<f64> {
    let whole = match name {
        "mean" => return Some(statistics.mean),
        "p50" => statistics.p50,
        "p90" => statistics.p90,
        "p99" => statistics.p99,
        "p999" => statistics.p999,
        _ => Some(statistics.max),
    };
    whole.map(|it| it as f64)
}

/// The squared standard error of the mean of `values`.
fn squared_error(values: &[f64]) -> f64 {
    let count = values.len() as f64;
    let mean = values.iter().sum::<f64>() / count;
    let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
    squares / (count - 1.0) / count
}

/// Half the width of a difference's interval, from a figure's values in the blocks of both traces.
fn margin(base: &[f64], new: &[f64]) -> Option<f64> {
    let spare_blocks = base.len().min(new.len()).checked_sub(LEAST_BLOCKS)?;
    let student = STUDENT[spare_blocks.min(STUDENT.len() - 1)];
    Some(student * (squared_error(base) + squared_error(new)).sqrt())
}

/// One trace's functions.
pub struct Side<'a> {
    whole: Functions<'a>,
    blocks: Vec<Functions<'a>>,
}

impl Side<'_> {
    /// The names of its functions that `other` lacks.
    pub fn missing_from(&self, other: &Self) -> Vec<String> {
        let keys = self
            .whole
            .keys()
            .filter(|it| !other.whole.contains_key(*it));
        keys.map(|it| format!("{}{}", it.name, it.signature))
            .collect()
    }
}

pub struct Sides<'a> {
    pub base: Side<'a>,
    pub new: Side<'a>,
}

impl<'a> Sides<'a> {
    pub fn of(reports: &'a [Reports; 2]) -> Self {
        let [base, new] = reports.each_ref().map(|it| Side {
            whole: called(&it.whole),
            blocks: it.blocks.iter().map(called).collect(),
        });
        Self { base, new }
    }

    /// The functions that both have, in the new one's order.
    pub fn in_both(&self) -> Vec<FunctionDiff> {
        let keys = self.new.whole.keys();
        keys.filter_map(|key| self.function(key)).collect()
    }

    fn function(&self, key: &Key<'a>) -> Option<FunctionDiff> {
        let (base, new) = (self.base.whole.get(key)?, self.new.whole.get(key)?);
        let mut metrics = IndexMap::new();
        for (name, &Statistics { unit, .. }) in &new.metrics {
            if base.metrics.contains_key(name) {
                let change = |it| Some((it, self.statistic(key, name, it)?));
                let changes = STATISTICS.into_iter().filter_map(change).collect();
                metrics.insert(name.clone(), MetricDiff { unit, changes });
            }
        }
        let callees = new.callees.iter().chain(&base.callees);
        let callees = callees
            .flat_map(|it| &it.parts)
            .filter_map(|it| Some((it.name.clone(), self.callee(key, &it.name)?)));
        Some(FunctionDiff {
            info: new.info.clone(),
            base: base.info.clone(),
            calls: [base, new].map(|it| it.calls.estimated_total),
            metrics,
            callees: callees.collect(),
        })
    }

    fn statistic(&self, key: &Key<'a>, metric: &str, statistic: &str) -> Option<Change> {
        let mut change = self.change(key, |it| statistic_of(it.metrics.get(metric)?, statistic))?;
        // A block's maximum says little about the whole's.
        if statistic == "max" {
            change.interval = None;
        }
        Some(change)
    }

    fn callee(&self, key: &Key<'a>, name: &str) -> Option<Change> {
        self.change(key, |function| {
            let parts = &function.callees.as_ref()?.parts;
            let callee = parts.iter().find(|it| it.name == name);
            Some(callee.map_or(0.0, Inner::wall_time))
        })
    }

    fn change(
        &self,
        key: &Key<'a>,
        figure: impl Fn(&FunctionReport) -> Option<f64>,
    ) -> Option<Change> {
        let of = |functions: &Functions<'a>| figure(functions.get(key)?);
        let by_block = |side: &Side<'a>| Vec::from_iter(side.blocks.iter().filter_map(of));
        let (base, new) = (of(&self.base.whole)?, of(&self.new.whole)?);
        let margin = margin(&by_block(&self.base), &by_block(&self.new));
        Some(Change {
            base,
            new,
            interval: margin.map(|margin| [new - base - margin, new - base + margin]),
        })
    }
}
