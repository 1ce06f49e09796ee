//! What is measured for each call.

mod event;
mod sample;

pub use event::{DataSource, Encoding, Event, EventList, Machine, MemoryEvents, Source};
pub use sample::Sample;
use serde::{Deserialize, Serialize};
use tracer_common::MAX_COUNTERS;

/// The place of `wall-time` among a call's values.
pub const WALL_TIME: usize = 0;
/// The place of `cpu-time`.
pub const CPU_TIME: usize = 1;
/// The place of `context-switches`.
pub const SWITCHES: usize = 2;
/// The place of `cpu-migrations`.
pub const MIGRATIONS: usize = 3;
/// The place of `preempted-time`.
pub const PREEMPTED_TIME: usize = 4;
/// The metrics that are always measured. The counters follow them.
pub const BUILT_IN: [&str; 5] = [
    "wall-time",
    "cpu-time",
    "context-switches",
    "cpu-migrations",
    "preempted-time",
];
/// The most metrics in one trace.
pub const MAX_METRICS: usize = BUILT_IN.len() + MAX_COUNTERS;

/// What a metric's numbers stand for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Unit {
    /// Time.
    #[serde(rename = "ns")]
    Nanoseconds,
    /// Events.
    #[serde(rename = "count")]
    Count,
}

/// One column of the results.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Metric {
    /// Its key in reports. A counter's is its spelling in `-e`.
    pub name: String,
    /// What its numbers stand for.
    pub unit: Unit,
}

impl Metric {
    /// One that probes count.
    pub fn tally(name: String) -> Self {
        Self {
            name,
            unit: Unit::Count,
        }
    }

    /// The built-in metrics, then one for each event.
    pub fn all<'a>(events: impl IntoIterator<Item = &'a Event>) -> Vec<Self> {
        let built_in = BUILT_IN.iter().enumerate().map(|(index, name)| Self {
            name: (*name).into(),
            unit: if matches!(index, WALL_TIME | CPU_TIME | PREEMPTED_TIME) {
                Unit::Nanoseconds
            } else {
                Unit::Count
            },
        });
        let counters = events.into_iter().map(|event| Self {
            name: event.name.clone(),
            unit: event.unit(),
        });
        built_in.chain(counters).collect()
    }
}
