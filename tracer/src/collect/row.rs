//! All that is kept of one function's calls.

use rustc_hash::FxHashMap;

use tracer_common::Outcome;

use super::{
    distribution::Mixture,
    estimate::{Estimate, Windows},
    plots::Plots,
    portion::Portion,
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
    all: Portion,
    bands: Bands,
    /// Those that ran inside another traced call, by its function.
    nested: FxHashMap<u16, Portion>,
    /// The calls that they made, by the callee's id among the places.
    phases: FxHashMap<u32, Portion>,
}

/// One function's calls.
#[derive(Clone, Debug, Default)]
pub struct Row {
    exact: Stratum,
    sampled: Stratum,
    /// Calls in windows, by period and thread, until their period's weights are known.
    unweighed: FxHashMap<(u16, u32), u64>,
    /// The windows in which they began.
    windows: Windows,
    /// What the weighed ones stand for.
    weighed: Estimate,
    /// The target's work in periods whose windows met some of it, and in the others.
    work_sampled: u64,
    work_unseen: u64,
    overhead: u128,
    /// Empty unless the view asks for them.
    pub plots: Plots,
    /// The slowest calls, in order.
    pub slowest: Vec<Sample>,
    /// The calls in flight at the end.
    pub running: Vec<Running>,
}

impl Row {
    #[inline]
    pub(super) fn add(&mut self, sample: &Sample, metrics: usize, plots: bool) {
        let stratum = if sample.period == 0 {
            &mut self.exact
        } else {
            &mut self.sampled
        };
        if sample.is_phase {
            return stratum
                .phases
                .entry(sample.caller)
                .or_default()
                .add(sample, metrics);
        }
        if sample.period != 0 {
            self.windows.add(sample.began);
            *self
                .unweighed
                .entry((sample.period, sample.tid))
                .or_default() += 1;
        }
        if sample.parent != 0 {
            stratum
                .nested
                .entry(sample.parent)
                .or_default()
                .add(sample, metrics);
        }
        stratum.all.add(sample, metrics);
        match sample.outcome {
            Outcome::MEASURED => {
                self.overhead += u128::from(sample.overhead);
                stratum.bands.add(sample, metrics);
                if plots {
                    self.plots.add(sample, metrics);
                }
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
        self.windows.close(period);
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
            .map(|it| it.all.count(outcome))
            .iter()
            .sum()
    }

    /// The calls that left a record.
    pub fn seen(&self) -> u64 {
        self.exact.all.calls() + self.sampled.all.calls()
    }

    /// Whether the budget ever took its probes off while the target worked.
    pub fn was_sampled(&self) -> bool {
        self.sampled.all.calls() > 0 || self.work_sampled + self.work_unseen > 0
    }

    /// The calls while it was sampled.
    fn while_sampled(&self) -> Estimate {
        let mut calls = self.weighed;
        calls += Estimate::exactly(self.unweighed.values().sum::<u64>() as f64);
        let seen = self.sampled.all.calls() as f64;
        // Two standard errors: of a count, and of the share of windows that met any call.
        let chance = 2.0 * (1.0 / seen.max(4.0) + self.windows.relative_variance()).sqrt();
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
        total += Estimate::exactly(self.exact.all.calls() as f64);
        total
    }

    /// The calls that one call in a window stands for.
    pub fn sampled_weight(&self) -> f64 {
        self.while_sampled().best / self.sampled.all.calls().max(1) as f64
    }

    /// The calls that those which outlasted their probes stand for.
    pub fn cut_off_weight(&self) -> f64 {
        let of = |stratum: &Stratum| stratum.all.count(Outcome::CUT_OFF) as f64;
        of(&self.exact) + of(&self.sampled) * self.sampled_weight()
    }

    /// One metric's values over all calls.
    pub fn mixture(&self, metric: usize) -> Mixture<'_> {
        let parts = [(1.0, &self.exact), (self.sampled_weight(), &self.sampled)];
        Mixture(
            parts
                .into_iter()
                .filter_map(|(weight, it)| Some((weight, it.all.distribution(metric)?)))
                .collect(),
        )
    }

    /// The calls that its calls made, by the callee's id, each with the calls that it stands for.
    pub fn phases(&self) -> impl Iterator<Item = (u32, f64, &Portion)> {
        let strata = [(1.0, &self.exact), (self.sampled_weight(), &self.sampled)];
        strata.into_iter().flat_map(|(weight, it)| {
            it.phases
                .iter()
                .map(move |(&callee, calls)| (callee, weight, calls))
        })
    }

    /// Its calls inside `parent`, each kind with the calls that one of them stands for. That is
    /// `exact_weight` for those from outside windows.
    pub fn nested_in(
        &self,
        parent: u16,
        exact_weight: f64,
    ) -> impl Iterator<Item = (f64, &Portion)> {
        let strata = [
            (exact_weight, &self.exact),
            (self.sampled_weight(), &self.sampled),
        ];
        strata
            .into_iter()
            .filter_map(move |(weight, it)| Some((weight, it.nested.get(&parent)?)))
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
