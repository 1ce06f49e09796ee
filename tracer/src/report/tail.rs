//! Sets the slowest 1% of a function's calls beside the typical ones, and says what differs most.

use std::ops::Range;

use indexmap::IndexMap;
use serde::Serialize;

use super::{
    derived::{INSTRUCTIONS, is_any_of},
    units::{amount, time},
};
use crate::{
    collect::{Collector, Merged},
    metric::{CPU_TIME, Sample},
};

/// The shares of all calls, from the quickest, that count as typical.
pub const TYPICAL: Range<f64> = 0.25..0.75;
/// Those that count as slow.
pub const SLOW: Range<f64> = 0.99..1.0;
/// With fewer calls, the slowest 1% is less than one.
pub const LEAST_CALLS: u64 = 100;
/// Slow calls that take less than this many times the typical ones are no tail.
const LEAST_RATIO: f64 = 2.0;
/// The most that a minor page fault plausibly costs, in nanoseconds.
const DEAR_FAULT: f64 = 10_000.0;

/// A metric's mean in both kinds of call.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Contrast {
    /// In the middle half.
    pub typical: f64,
    /// In the slowest 1%.
    pub slow: f64,
}

impl Contrast {
    fn excess(self) -> f64 {
        self.slow - self.typical
    }

    fn ratio(self) -> f64 {
        self.slow / self.typical.max(1.0)
    }
}

/// What sets the slow calls apart most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// They are off the CPU, blocked.
    Asleep,
    /// They are off the CPU, preempted.
    WaitingForCpu,
    /// They take page faults.
    PageFaults,
    /// They run more instructions.
    MoreInstructions,
    /// They miss more often for each instruction.
    MoreMisses,
    /// They move to another CPU.
    Migration,
    /// They are on the CPU for longer, and no counter of instructions tells why.
    MoreCpuTime,
    /// Nothing that was measured.
    Unexplained,
}

/// The slowest calls against the typical ones.
#[derive(Debug, Serialize)]
pub struct Tail {
    /// What differs most.
    pub cause: Cause,
    /// The same as a sentence.
    pub explanation: String,
    /// By metric.
    pub metrics: IndexMap<String, Contrast>,
}

impl Tail {
    /// `None` if the slowest calls are not much slower, or too few to tell.
    pub fn of<'a>(
        row: &Merged,
        metrics: impl Iterator<Item = &'a String>,
        measured: u64,
        noise_floor: f64,
    ) -> Option<Self> {
        let contrast = |name: &String| {
            let ranking = row.ranking(name);
            Some((
                name.clone(),
                Contrast {
                    typical: ranking.mean_among(TYPICAL)?,
                    slow: ranking.mean_among(SLOW)?,
                },
            ))
        };
        let metrics: IndexMap<_, _> = metrics
            .filter(|_| measured >= LEAST_CALLS)
            .filter_map(contrast)
            .collect();
        let wall = *metrics
            .get("wall-time")
            .filter(|it| it.slow >= LEAST_RATIO * (it.typical + noise_floor))?;
        let (cause, reason) = explain(wall, &metrics);
        let explanation = format!(
            "The slowest 1% take {} against a typical {}: {reason}.",
            time(wall.slow),
            time(wall.typical)
        );
        Some(Self {
            cause,
            explanation,
            metrics,
        })
    }
}

fn explain(wall: Contrast, metrics: &IndexMap<String, Contrast>) -> (Cause, String) {
    let unexplained = (
        Cause::Unexplained,
        "nothing that was measured explains it".into(),
    );
    let find = |names: &[&str]| {
        let found = metrics.iter().find(|(key, _)| is_any_of(key, names));
        found.map(|(_, it)| *it)
    };
    let Some(cpu) = find(&["cpu-time"]) else {
        return unexplained;
    };
    let waiting = find(&["preempted-time"]).map_or(0.0, Contrast::excess);
    let asleep = wall.excess() - cpu.excess() - waiting;
    if asleep > waiting.max(cpu.excess()) {
        return (
            Cause::Asleep,
            format!("they spend {} more off the CPU, asleep", time(asleep)),
        );
    }
    if waiting > cpu.excess() {
        return (
            Cause::WaitingForCpu,
            format!("they spend {} more waiting for a CPU", time(waiting)),
        );
    }
    let faults = find(&["page-faults", "faults", "minor-faults"]).map_or(0.0, Contrast::excess);
    let instructions = find(&INSTRUCTIONS);
    // Time that grows by some factor is the product of more work and slower work.
    if let Some(work) = instructions.filter(|it| it.ratio().powi(2) >= cpu.ratio()) {
        return (
            Cause::MoreInstructions,
            format!("they run {:.1} times the instructions", work.ratio()),
        );
    }
    if faults >= 0.5 && faults * DEAR_FAULT >= cpu.excess() {
        return (
            Cause::PageFaults,
            format!("they take {} more page faults", amount(faults)),
        );
    }
    let misses = metrics.iter().filter(|(name, _)| name.contains("-misses"));
    let rates =
        misses.filter_map(|(name, misses)| Some((name, misses.ratio() / instructions?.ratio())));
    if let Some((name, rate)) = rates
        .max_by(|a, b| a.1.total_cmp(&b.1))
        .filter(|(_, rate)| *rate >= LEAST_RATIO)
    {
        return (
            Cause::MoreMisses,
            format!("they have {rate:.1} times the {name} for each instruction"),
        );
    }
    if find(&["cpu-migrations"]).is_some_and(|it| it.excess() >= 0.5) {
        return (Cause::Migration, "they move to another CPU".into());
    }
    match instructions {
        Some(_) => unexplained,
        None => (
            Cause::MoreCpuTime,
            format!(
                "they spend {} more on the CPU, in more work or in interrupts",
                time(cpu.excess())
            ),
        ),
    }
}

/// One of the slowest calls.
#[derive(Clone, Debug, Serialize)]
pub struct SlowCall {
    /// When it began, since the start of the trace.
    pub began_ns: u64,
    /// How long it took.
    pub wall_time_ns: u64,
    /// How much of that was on a CPU.
    pub cpu_time_ns: Option<u64>,
    /// Its thread.
    pub tid: u32,
    /// The CPU on which it ended.
    pub cpu: u16,
    /// The function that called it.
    pub caller: Option<String>,
}

impl SlowCall {
    /// A call of the trace that `collector` has seen.
    pub fn of(collector: &Collector, sample: &Sample) -> Self {
        Self {
            began_ns: sample.began,
            wall_time_ns: sample.wall_time(),
            cpu_time_ns: sample.value(CPU_TIME),
            tid: sample.tid,
            cpu: sample.cpu,
            caller: collector.caller(sample).map(Into::into),
        }
    }
}

impl std::fmt::Display for SlowCall {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (took, began) = (time(self.wall_time_ns as f64), self.began_ns as f64 / 1e9);
        write!(
            f,
            "{took:>8} at {began:.3} s, thread {}, CPU {}",
            self.tid, self.cpu
        )?;
        self.caller
            .iter()
            .try_for_each(|caller| write!(f, ", from {}", super::fit(caller, 40)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cause(counters: &[(&str, f64, f64)]) -> Cause {
        let wall = Contrast {
            typical: 1e4,
            slow: 1e5,
        };
        let counters = counters
            .iter()
            .map(|&(name, typical, slow)| (name.into(), Contrast { typical, slow }));
        explain(wall, &counters.chain([("cpu-time".into(), wall)]).collect()).0
    }

    #[test]
    fn instructions_explain_a_tail_under_any_of_their_names() {
        for name in ["cpu_core/instructions/u", "inst_retired", "Instructions"] {
            assert_eq!(
                cause(&[(name, 1e4, 9e4)]),
                Cause::MoreInstructions,
                "{name}"
            );
        }
    }

    #[test]
    fn counters_tell_more_work_from_slower_work() {
        let same_work = ("instructions:u", 1e4, 1.1e4);
        assert_eq!(
            cause(&[("instructions:u", 1e4, 9e4), ("cache-misses:u", 10.0, 90.0)]),
            Cause::MoreInstructions
        );
        assert_eq!(
            cause(&[same_work, ("cache-misses:u", 10.0, 900.0)]),
            Cause::MoreMisses
        );
        assert_eq!(
            cause(&[same_work, ("cpu-migrations", 0.0, 1.0)]),
            Cause::Migration
        );
        assert_eq!(
            cause(&[same_work, ("cache-misses:u", 10.0, 11.0)]),
            Cause::Unexplained
        );
    }
}
