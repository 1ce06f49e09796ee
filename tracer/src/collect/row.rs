//! All that is kept of one function's calls.

use std::collections::HashMap;

use tracer_common::Outcome;

use super::{
    distribution::{Distribution, Mixture},
    estimate::Estimate,
    tail::{Bands, SLOWEST},
    update::Period,
};
use crate::metric::{CPU_TIME, Sample};

/// Work that no window saw is no reason to doubt a count, up to this many nanoseconds.
const NEGLIGIBLE_WORK: u64 = 1_000_000;

/// A call that had not ended when the trace did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Running {
    /// Its thread.
    pub tid: u32,
    /// Its age.
    pub wall_time_ns: u64,
    /// Its CPU time so far, where that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_time_ns: Option<u64>,
}

/// The calls that were traced in one way: all of them, or in windows.
#[derive(Clone, Debug, Default)]
struct Stratum {
    by_outcome: [u64; 5],
    metrics: Vec<Option<Distribution>>,
    bands: Bands,
}

impl Stratum {
    fn calls(&self) -> u64 {
        self.by_outcome.iter().sum()
    }
}

/// One function's calls.
#[derive(Clone, Debug, Default)]
pub struct Row {
    exact: Stratum,
    sampled: Stratum,
    /// Calls in windows, by period and thread, until their period's weights are known.
    unweighed: HashMap<(u16, u32), u64>,
    /// What the weighed ones stand for.
    weighed: Estimate,
    /// The target's work in periods whose windows met some of it, and in the others.
    work_sampled: u64,
    work_unseen: u64,
    overhead: u128,
    /// The slowest calls, in order.
    pub slowest: Vec<Sample>,
    /// The calls in flight at the end.
    pub running: Vec<Running>,
}

impl Row {
    #[inline]
    pub(super) fn add(&mut self, sample: &Sample, metrics: usize) {
        let stratum = if sample.period == 0 {
            &mut self.exact
        } else {
            *self
                .unweighed
                .entry((sample.period, sample.tid))
                .or_default() += 1;
            &mut self.sampled
        };
        stratum.by_outcome[usize::from(sample.outcome.0)] += 1;
        match sample.outcome {
            Outcome::MEASURED => {
                if stratum.metrics.is_empty() {
                    stratum.metrics.resize(metrics, None);
                }
                for (metric, distribution) in stratum.metrics.iter_mut().enumerate() {
                    match (sample.value(metric), distribution) {
                        (Some(value), Some(distribution)) => distribution.add(value),
                        (Some(value), distribution) => {
                            *distribution = Some(Distribution::of(value))
                        }
                        (None, _) => {}
                    }
                }
                self.overhead += u128::from(sample.overhead);
                stratum.bands.add(sample, metrics);
                if self
                    .slowest
                    .get(SLOWEST - 1)
                    .is_none_or(|last| sample.wall_time() > last.wall_time())
                {
                    let rank = self
                        .slowest
                        .partition_point(|it| it.wall_time() >= sample.wall_time());
                    self.slowest.insert(rank, sample.clone());
                    self.slowest.truncate(SLOWEST);
                }
            }
            Outcome::IN_FLIGHT => self.running.push(Running {
                tid: sample.tid,
                wall_time_ns: sample.wall_time(),
                cpu_time_ns: sample.value(CPU_TIME),
            }),
            _ => {}
        }
    }

    /// Weighs the calls of a period in which this function was sampled, and stragglers from earlier ones.
    pub(super) fn close(&mut self, period: &Period) {
        if !period.saw_work() {
            self.work_unseen += period.work();
            return;
        }
        self.work_sampled += period.work();
        let is_later = |id: u16| (id.wrapping_sub(period.id) as i16) > 0;
        let mut due: Vec<_> = self
            .unweighed
            .extract_if(|&(id, _), _| !is_later(id))
            .collect();
        // A fixed order makes a replay add up to the very same figure.
        due.sort_unstable();
        for ((_, tid), calls) in due {
            self.weighed += period.weight_of(tid).times(calls as f64);
        }
    }

    /// The calls that ended in this way.
    pub fn count(&self, outcome: Outcome) -> u64 {
        [&self.exact, &self.sampled]
            .map(|it| it.by_outcome[usize::from(outcome.0)])
            .iter()
            .sum()
    }

    /// Whether the budget ever took its probes off while the target worked.
    pub fn was_sampled(&self) -> bool {
        self.sampled.calls() > 0 || self.work_sampled + self.work_unseen > 0
    }

    /// The calls while it was sampled.
    fn while_sampled(&self) -> Estimate {
        let mut calls = self.weighed;
        calls += Estimate::exactly(self.unweighed.values().sum::<u64>() as f64);
        let seen = self.sampled.calls() as f64;
        // Two standard errors of a count.
        let chance = 2.0 / seen.max(4.0).sqrt();
        calls.low = (calls.low * (1.0 - chance)).max(seen);
        calls.high *= 1.0 + chance;
        let unseen = self.work_unseen as f64 / self.work_sampled.max(1) as f64;
        calls.best *= 1.0 + unseen;
        calls.high *= 1.0 + unseen;
        let blind = self.work_unseen > self.work_sampled.max(NEGLIGIBLE_WORK);
        if blind || seen == 0.0 && self.work_sampled > NEGLIGIBLE_WORK {
            calls.high = f64::INFINITY;
        }
        calls
    }

    /// All calls, seen or not.
    pub fn total(&self) -> Estimate {
        let mut total = self.while_sampled();
        total += Estimate::exactly(self.exact.calls() as f64);
        total
    }

    fn sampled_weight(&self) -> f64 {
        self.while_sampled().best / self.sampled.calls().max(1) as f64
    }

    /// The calls that those which outlasted their probes stand for.
    pub fn cut_off_weight(&self) -> f64 {
        let of = |stratum: &Stratum| stratum.by_outcome[usize::from(Outcome::CUT_OFF.0)] as f64;
        of(&self.exact) + of(&self.sampled) * self.sampled_weight()
    }

    /// One metric's values over all calls.
    pub fn mixture(&self, metric: usize) -> Mixture<'_> {
        let parts = [(1.0, &self.exact), (self.sampled_weight(), &self.sampled)];
        Mixture(
            parts
                .into_iter()
                .filter_map(|(weight, it)| Some((weight, it.metrics.get(metric)?.as_ref()?)))
                .collect(),
        )
    }

    /// Its calls by wall time, each kind with the calls that one of them stands for.
    pub fn bands(&self) -> [(f64, &Bands); 2] {
        [
            (1.0, &self.exact.bands),
            (self.sampled_weight(), &self.sampled.bands),
        ]
    }

    /// The nanoseconds that were taken out of all its wall times together.
    pub fn overhead(&self) -> f64 {
        self.overhead as f64
    }
}
