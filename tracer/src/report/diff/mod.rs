//! Compares two traces, function by function.

mod blocks;
mod rule;
pub mod text;

use indexmap::IndexMap;
use serde::Serialize;

pub use self::{blocks::Blocks, rule::Rule};
use super::inside::Inner;
use super::model::{FunctionReport, Report, SCHEMA, Statistics};
use super::profile::changes::ProfileDiff;
use crate::{collect::FunctionInfo, metric::Unit};

/// The statistics that are compared.
pub const STATISTICS: [&str; 6] = ["mean", "p50", "p90", "p99", "p999", "max"];
/// Student's t for 95% on both sides, from two degrees of freedom up.
const STUDENT: [f64; 8] = [4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26];

/// The whole comparison.
#[derive(Debug, Serialize)]
pub struct Diff {
    /// The version of this layout.
    pub schema: u32,
    /// The functions that have calls in both.
    pub functions: Vec<FunctionDiff>,
    /// The profiles that both have.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub profiles: Vec<ProfileDiff>,
    /// Those that have calls only in the base.
    pub only_in_base: Vec<String>,
    /// Those that have calls only in the new one.
    pub only_in_new: Vec<String>,
    /// What a reader should know, such as how the machines differ.
    pub notes: Vec<String>,
    /// Each rule that fired, and where.
    pub failures: Vec<String>,
}

/// One function in both traces.
#[derive(Debug, Serialize)]
pub struct FunctionDiff {
    /// As in the new one.
    #[serde(flatten)]
    pub info: FunctionInfo,
    /// As in the base.
    #[serde(skip)]
    pub base: FunctionInfo,
    /// All its calls in the base, and in the new one.
    pub calls: [u64; 2],
    /// By metric.
    pub metrics: IndexMap<String, MetricDiff>,
    /// By callee, the wall time in one call of the function.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub callees: IndexMap<String, Change>,
}

/// One metric in both.
#[derive(Debug, Serialize)]
pub struct MetricDiff {
    /// What its numbers stand for.
    pub unit: Unit,
    /// By statistic.
    #[serde(flatten)]
    pub changes: IndexMap<&'static str, Change>,
}

/// One figure in both.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Change {
    /// Before.
    pub base: f64,
    /// After.
    pub new: f64,
    /// The 95% confidence interval of `new - base`, if both traces have enough blocks with calls.
    pub interval: Option<[f64; 2]>,
}

impl Change {
    /// Whether chance is an unlikely cause. Without an interval, nobody can tell.
    pub fn is_significant(&self) -> Option<bool> {
        self.interval.map(|[low, high]| low > 0.0 || high < 0.0)
    }
}

fn figure(statistics: &Statistics, name: &str) -> Option<f64> {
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

/// A function's name, and how many namesakes come before it in its object.
type Key<'a> = (&'a str, &'a str, usize);

fn by_key(report: &Report) -> IndexMap<Key<'_>, &FunctionReport> {
    let mut in_order = Vec::from_iter(report.functions.iter().enumerate());
    in_order.sort_by_key(|(_, it)| {
        (
            &it.info.name,
            &it.info.signature,
            &it.info.object,
            it.info.offset,
        )
    });
    let namesakes = in_order.chunk_by(|(_, a), (_, b)| {
        (&a.info.name, &a.info.signature) == (&b.info.name, &b.info.signature)
    });
    let mut keyed = Vec::from_iter(
        namesakes
            .flat_map(|all| all.iter().zip(0..))
            .filter(|((_, it), _)| it.calls.measured > 0),
    );
    keyed.sort_by_key(|((rank, _), _)| *rank);
    keyed
        .into_iter()
        .map(|((_, it), order)| ((&*it.info.name, &*it.info.signature, order), *it))
        .collect()
}

/// The squared standard error of the mean of `values`, and their number.
fn uncertainty(values: Vec<f64>) -> Option<(f64, usize)> {
    let count = values.len() as f64;
    let mean = values.iter().sum::<f64>() / count;
    let variance = values
        .iter()
        .map(|value| (value - mean).powi(2))
        .sum::<f64>()
        / (count - 1.0);
    (values.len() >= 3).then_some((variance / count, values.len()))
}

impl Diff {
    /// Calls that are near in time are alike, so the intervals come from how the figures vary
    /// between blocks of time, and not from the number of calls.
    pub fn of(base: &Blocks, new: &Blocks) -> Self {
        let reports = [base, new].map(Blocks::reports);
        let [before, after] = reports.each_ref().map(|(whole, _)| by_key(whole));
        let blocks = reports
            .each_ref()
            .map(|(_, blocks)| Vec::from_iter(blocks.iter().map(by_key)));
        let change = |key: &Key, figure: &dyn Fn(&FunctionReport) -> Option<f64>| {
            let of = |functions: &IndexMap<Key, &FunctionReport>| figure(functions.get(key)?);
            let (base, new) = (of(&before)?, of(&after)?);
            let [a, b] = blocks
                .each_ref()
                .map(|blocks| uncertainty(blocks.iter().filter_map(of).collect()));
            let margin = a.zip(b).map(|(a, b)| {
                STUDENT[(a.1.min(b.1) - 3).min(STUDENT.len() - 1)] * (a.0 + b.0).sqrt()
            });
            Some(Change {
                base,
                new,
                interval: margin.map(|margin| [new - base - margin, new - base + margin]),
            })
        };
        let of_metric = |key: &Key, metric: &str, statistic: &str| {
            let change = change(key, &|function| {
                figure(function.metrics.get(metric)?, statistic)
            })?;
            // A block's maximum says little about the whole's.
            Some(Change {
                interval: change.interval.filter(|_| statistic != "max"),
                ..change
            })
        };
        let of_callee = |key: &Key, name: &String| {
            let spent = |function: &FunctionReport| {
                Some(
                    function
                        .callees
                        .as_ref()?
                        .parts
                        .iter()
                        .find(|it| it.name == *name)
                        .map_or(0.0, Inner::wall_time),
                )
            };
            Some((name.clone(), change(key, &spent)?))
        };
        let compare = |(key, function): (&Key, &&FunctionReport)| {
            let earlier = before.get(key)?;
            let shared = function
                .metrics
                .iter()
                .filter(|(name, _)| earlier.metrics.contains_key(*name));
            let changes = |metric: &str| {
                STATISTICS
                    .iter()
                    .filter_map(|&it| Some((it, of_metric(key, metric, it)?)))
                    .collect()
            };
            Some(FunctionDiff {
                info: function.info.clone(),
                base: earlier.info.clone(),
                callees: [function, earlier]
                    .into_iter()
                    .flat_map(|it| &it.callees)
                    .flat_map(|it| &it.parts)
                    .filter_map(|it| of_callee(key, &it.name))
                    .collect(),
                calls: [
                    earlier.calls.estimated_total,
                    function.calls.estimated_total,
                ],
                metrics: shared
                    .map(|(name, it)| {
                        (
                            name.clone(),
                            MetricDiff {
                                unit: it.unit,
                                changes: changes(name),
                            },
                        )
                    })
                    .collect(),
            })
        };
        let only_in = |own: &IndexMap<Key, _>, other: &IndexMap<Key, _>| {
            own.keys()
                .filter(|key| !other.contains_key(*key))
                .map(|key| format!("{}{}", key.0, key.1))
                .collect()
        };
        let differences = base
            .whole
            .setup
            .machine
            .differences(&new.whole.setup.machine);
        let differences = differences.map(|(what, base, new)| {
            format!("The machines differ in {what}: {base}, and then {new}.")
        });
        Self {
            schema: SCHEMA,
            functions: after.iter().filter_map(compare).collect(),
            profiles: ProfileDiff::all(&base.whole, &new.whole),
            only_in_base: only_in(&before, &after),
            only_in_new: only_in(&after, &before),
            notes: differences
                .chain(reports.iter().flat_map(|(whole, _)| whole.notes.clone()))
                .collect(),
            failures: Vec::new(),
        }
    }
}
