//! Compares two traces, function by function.

mod blocks;
mod rule;
mod sides;
pub mod text;

use indexmap::IndexMap;
use serde::Serialize;

use self::sides::Sides;
pub use self::{blocks::Blocks, rule::Rule};
use super::{SCHEMA, profile::changes::ProfileDiff};
use crate::{collect::FunctionInfo, metric::Unit};

/// The statistics that are compared.
pub const STATISTICS: [&str; 6] = ["mean", "p50", "p90", "p99", "p999", "max"];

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

impl Diff {
    /// Calls that are near in time are alike, so the intervals come from how the figures vary
    /// between blocks of time, and not from the number of calls.
    pub fn of(base: &Blocks, new: &Blocks) -> Self {
        let reports = [base, new].map(Blocks::reports);
        let sides = Sides::of(&reports);
        let [base, new] = [&base.whole, &new.whole];
        let differences = base.setup.machine.differences(&new.setup.machine);
        let differences = differences.map(|(what, base, new)| {
            format!("The machines differ in {what}: {base}, and then {new}.")
        });
        let notes = reports.iter().flat_map(|it| it.whole.notes.clone());
        Self {
            schema: SCHEMA,
            functions: sides.in_both(),
            profiles: ProfileDiff::all(base, new),
            only_in_base: sides.base.missing_from(&sides.new),
            only_in_new: sides.new.missing_from(&sides.base),
            notes: differences.chain(notes).collect(),
            failures: Vec::new(),
        }
    }
}
