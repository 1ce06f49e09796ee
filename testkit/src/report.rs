//! tracer's JSON report, declared apart from tracer's own types so that tests notice a change.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use serde::Deserialize;

use crate::Outcome;

/// A whole report.
#[derive(Debug, Deserialize)]
pub struct Report {
    /// The format's version.
    pub schema: u32,
    /// Why the trace ended.
    pub ended: Ended,
    /// What the probes cost.
    pub overhead: Overhead,
    /// Context switches that the kernel did not tell of.
    pub missed_switches: u64,
    /// What a reader should know.
    pub notes: Vec<String>,
    /// One row for each function.
    pub functions: Vec<Function>,
    /// The reason for each metric that could not be measured.
    pub unavailable: BTreeMap<String, String>,
}

/// Why a trace ended.
#[derive(Debug, Deserialize)]
pub struct Ended {
    /// `duration`, `signal`, `exit`, `crash`, `exec` or `debugger`.
    pub cause: String,
    /// The signal of a crash, or the debugger's pid.
    pub detail: Option<serde_json::Value>,
}

/// The probes' cost.
#[derive(Debug, Deserialize)]
pub struct Overhead {
    /// As a share of the time of the thread that paid most.
    pub busiest_thread: f64,
}

impl Report {
    /// Reads a report from its JSON text.
    pub fn parse(json: &str) -> Result<Self> {
        serde_json::from_str(json).with_context(|| format!("this is not a JSON report:\n{json}"))
    }

    /// The only row called `name`.
    pub fn function(&self, name: &str) -> Result<&Function> {
        let rows: Vec<_> = self
            .functions
            .iter()
            .filter(|row| row.name == name)
            .collect();
        match rows[..] {
            [row] => Ok(row),
            _ => bail!("expected one row called `{name}` among {:?}", self.names()),
        }
    }

    /// The measured calls of all rows called `name` together.
    pub fn measured(&self, name: &str) -> u64 {
        self.functions
            .iter()
            .filter(|row| row.name == name)
            .map(|row| row.calls.measured)
            .sum()
    }

    /// The name of each row.
    pub fn names(&self) -> Vec<&str> {
        self.functions.iter().map(|row| row.name.as_str()).collect()
    }
}

impl Outcome {
    /// The JSON report on the standard output of a tracer that succeeded.
    pub fn report(self) -> Result<Report> {
        Report::parse(&self.success()?.stdout)
    }
}

/// One function's row.
#[derive(Debug, Deserialize)]
pub struct Function {
    /// The name as a person reads it.
    pub name: String,
    /// The name in the symbol table.
    pub symbol: String,
    /// The file that holds the code.
    pub object: String,
    /// Callers that hold a copy of it.
    pub inlined_into: Vec<String>,
    /// The likely reason, if it has no calls.
    pub no_calls: Option<String>,
    /// What its calls have in common, under `--by`.
    pub group: Option<Group>,
    /// Present if the slowest calls are much slower.
    pub tail: Option<Tail>,
    /// Its cost by direct callee.
    pub callees: Option<Breakdown>,
    /// Its cost by the traced functions inside it.
    pub nested: Option<Breakdown>,
    /// The slowest calls, in order.
    pub slowest: Vec<SlowCall>,
    /// What became of the calls.
    pub calls: Calls,
    /// Present if the budget took the probes off at times.
    pub sampling: Option<Sampling>,
    /// The distribution of each measured metric.
    pub metrics: BTreeMap<String, Metric>,
    /// The shortest time that can be told from the probes' own.
    pub noise_floor_ns: Option<f64>,
    /// Whether the function is too short to be timed.
    #[serde(default)]
    pub below_noise_floor: bool,
    /// The calls in flight at the end.
    #[serde(default)]
    pub running: Vec<Running>,
    /// Why the function could not be probed safely.
    pub refused: Option<String>,
}

impl Function {
    /// The metric called `name`, which must have been measured.
    pub fn metric(&self, name: &str) -> Result<&Metric> {
        self.metrics
            .get(name)
            .with_context(|| format!("no `{name}` in {self:#?}"))
    }
}

/// What the calls of one row have in common.
#[derive(Debug, Deserialize)]
pub struct Group {
    /// A thread's, a process's or a CPU's number.
    pub id: u64,
    /// Its name.
    pub name: String,
}

/// A function's cost in parts.
#[derive(Debug, Deserialize)]
pub struct Breakdown {
    /// The functions inside it.
    pub parts: Vec<Inner>,
    /// The rest, by metric.
    #[serde(rename = "self")]
    pub own: BTreeMap<String, Cost>,
}

/// A function that runs inside another.
#[derive(Debug, Deserialize)]
pub struct Inner {
    /// Its name.
    pub name: String,
    /// How often in one call of the other.
    pub calls_per_call: f64,
    /// By metric.
    pub metrics: BTreeMap<String, Cost>,
}

/// One metric of a part.
#[derive(Debug, Deserialize)]
pub struct Cost {
    /// In one call of the whole.
    pub per_call: f64,
    /// Of the whole's mean.
    pub share: f64,
}

/// What sets the slowest calls apart.
#[derive(Debug, Deserialize)]
pub struct Tail {
    /// Such as `asleep`.
    pub cause: String,
}

/// One of the slowest calls.
#[derive(Debug, Deserialize)]
pub struct SlowCall {
    /// How long it took.
    pub wall_time_ns: u64,
    /// The function that called it.
    pub caller: Option<String>,
}

/// How many calls met each fate.
#[derive(Debug, Deserialize)]
pub struct Calls {
    /// Calls that returned.
    pub measured: u64,
    /// Calls that left by an exception, a panic, `longjmp` or their thread's end.
    pub unwound: u64,
    /// Calls still running at the end.
    pub in_flight: u64,
    /// Calls whose end was not seen.
    pub lost: u64,
    /// `lost`, by cause.
    #[serde(default)]
    pub lost_to: LostTo,
    /// All calls, with those made while the probes were off.
    pub estimated_total: u64,
}

/// How far a sampled function's total can be trusted.
#[derive(Debug, Deserialize)]
pub struct Sampling {
    /// The least that it can well be.
    pub total_at_least: u64,
    /// The most, if there is a bound.
    pub total_at_most: Option<u64>,
}

/// The causes of lost calls.
#[derive(Debug, Default, Deserialize)]
pub struct LostTo {
    /// A ring or a table had no room.
    pub full_buffer: u64,
    /// The call left by a jump whose destination is unknown.
    pub unfollowed_jump: u64,
    /// The probes came off during the call.
    pub window_end: u64,
}

/// The distribution of one metric over a function's calls.
#[derive(Debug, Deserialize)]
#[expect(missing_docs, reason = "the statistics go by their usual names")]
pub struct Metric {
    pub unit: String,
    pub samples: u64,
    pub sum: f64,
    pub min: f64,
    pub mean: f64,
    pub stdev: f64,
    pub p50: Option<f64>,
    pub p90: Option<f64>,
    pub p99: Option<f64>,
    pub p999: Option<f64>,
    pub max: f64,
}

/// A call that had not ended when the trace did.
#[derive(Debug, Deserialize)]
pub struct Running {
    /// The calling thread.
    pub tid: u32,
    /// The call's age.
    pub wall_time_ns: u64,
}
