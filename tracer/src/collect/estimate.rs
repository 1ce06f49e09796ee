//! Estimates how many calls were made while the probes were off.
//!
//! Inside a window the probes slow the calling threads down, so scaling by wall time would count
//! too few calls. What stays the same is the number of calls in each second of a thread's own work:
//! its CPU time without the probes'. That holds whether it runs flat out, waits for requests or
//! competes for a CPU.

use std::ops::AddAssign;

use rustc_hash::FxHashSet;
use tracer_common::{Usage, WINDOW_NS};

use super::update::Period;

/// A probe may cost the target this many times its calibrated cost, or as many times less. Its
/// caches are colder there, and a neighbour on the same core comes and goes.
const COST_FACTOR: f64 = 1.5;
/// No calibration can tell a smaller share of work in a window from none.
const LEAST_WORK: f64 = 0.03;

/// A number of calls, with the range that the probes' uncertain cost leaves.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Estimate {
    /// The likeliest number.
    pub best: f64,
    /// The least.
    pub low: f64,
    /// The greatest, which may be infinite.
    pub high: f64,
}

impl Estimate {
    /// A number that is known.
    pub fn exactly(calls: f64) -> Self {
        Self {
            best: calls,
            low: calls,
            high: calls,
        }
    }

    /// The calls that one call in a window stands for.
    fn per_call(usage: &Usage) -> Self {
        let work = usage.cpu_time.saturating_sub(usage.probe_time) as f64;
        let seen = usage.window_cpu_time as f64;
        // Whatever the calibration says, the probes took no more than all of the time.
        let probes = (usage.window_probe_time as f64).min(seen);
        let weight = |work_seen: f64| (work / work_seen.max(1.0)).max(1.0);
        let least_work_seen = seen - probes * COST_FACTOR;
        let best = weight((seen - probes).max(seen * LEAST_WORK));
        Self {
            best,
            low: weight(seen - probes / COST_FACTOR),
            high: if least_work_seen > 0.0 {
                weight(least_work_seen).max(best)
            } else {
                f64::INFINITY
            },
        }
    }

    pub(super) fn times(self, factor: f64) -> Self {
        Self {
            best: self.best * factor,
            low: self.low * factor,
            high: self.high * factor,
        }
    }
}

impl AddAssign for Estimate {
    fn add_assign(&mut self, other: Self) {
        self.best += other.best;
        self.low += other.low;
        self.high += other.high;
    }
}

/// How many windows met a function's calls. Those of a burst stand or fall with one window.
#[derive(Clone, Debug, Default)]
pub struct Windows {
    /// When calls of the open period began, in units of a window's length.
    moments: FxHashSet<u64>,
    all: usize,
    met: usize,
}

impl Windows {
    pub fn add(&mut self, began: u64) {
        self.moments.insert(began / WINDOW_NS);
    }

    pub fn close(&mut self, period: &Period) {
        let moments = std::mem::take(&mut self.moments);
        let openings = period.windows.iter().map(|it| it / WINDOW_NS);
        self.all += period.windows.len();
        self.met += openings
            .filter(|it| moments.contains(it) || moments.contains(&(it + 1)))
            .count();
    }

    /// That of the share which met a call. One more is taken to have missed, since a few hits prove little.
    pub fn relative_variance(&self) -> f64 {
        (self.all - self.met + 1) as f64 / (self.all * self.met).max(1) as f64
    }
}

impl Period {
    fn usages(&self) -> impl Iterator<Item = &Usage> {
        self.busy_threads
            .iter()
            .map(|(_, usage)| usage)
            .chain([&self.other_threads])
    }

    /// The target's own work in nanoseconds.
    pub(super) fn work(&self) -> u64 {
        self.usages()
            .map(|usage| usage.cpu_time.saturating_sub(usage.probe_time))
            .sum()
    }

    /// Whether any window met the target at work.
    pub(super) fn saw_work(&self) -> bool {
        self.usages().any(|usage| usage.window_cpu_time > 0)
    }

    /// The calls that one call of this thread stands for.
    pub(super) fn weight_of(&self, tid: u32) -> Estimate {
        let busy = self.busy_threads.iter().find(|(busy, _)| *busy == tid);
        let usage = busy.map_or(&self.other_threads, |(_, usage)| usage);
        if usage.window_cpu_time == 0 {
            Estimate::exactly(1.0)
        } else {
            Estimate::per_call(usage)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_busy_thread_is_corrected_for_its_own_slowdown() {
        let usage = |probes| Usage {
            cpu_time: 1000 + probes,
            probe_time: probes,
            window_cpu_time: 100,
            window_probe_time: probes,
        };
        let period = Period {
            busy_threads: vec![(7, usage(80)), (9, usage(60))],
            other_threads: usage(0),
            ..Period::default()
        };
        let best = |tid| period.weight_of(tid).best;
        assert_eq!((best(7), best(8), best(9)), (50.0, 10.0, 25.0));
        let slowed = period.weight_of(9);
        assert!(slowed.low < slowed.best && slowed.best < slowed.high && slowed.high.is_finite());
    }

    #[test]
    fn the_range_holds_the_truth_whichever_way_the_calibration_is_off() {
        const WORK: u64 = 1_000_000;
        for probes in [100, 500, 900, 960, 995] {
            for error in [0.7, 0.9, 1.0, 1.1, 1.4] {
                let charged = (probes as f64 * error) as u64;
                let estimate = Estimate::per_call(&Usage {
                    cpu_time: WORK + charged,
                    probe_time: charged,
                    window_cpu_time: 1000,
                    window_probe_time: charged,
                });
                let truth = WORK as f64 / (1000 - probes) as f64;
                let range = estimate.low..=estimate.high;
                assert!(
                    range.contains(&truth) && range.contains(&estimate.best),
                    "{probes} ns, {error}: {estimate:?}"
                );
            }
        }
    }

    #[test]
    fn a_burst_in_one_window_is_as_uncertain_as_one_call() {
        let variance = |met: u64| {
            let openings = (1..=20).map(|it| it * 99_999_999);
            let mut windows = Windows::default();
            for opened in openings.clone().take(met as usize) {
                (0..1000).for_each(|call| windows.add(opened + call * WINDOW_NS / 1000));
            }
            windows.close(&Period {
                windows: openings.collect(),
                ..Period::default()
            });
            windows.relative_variance()
        };
        assert_eq!([1, 20].map(variance), [1.0, 0.0025]);
    }

    #[test]
    fn a_window_that_is_all_probes_gives_no_upper_bound() {
        let usage = Usage {
            cpu_time: 1000,
            probe_time: 99,
            window_cpu_time: 100,
            window_probe_time: 99,
        };
        assert_eq!(Estimate::per_call(&usage).high, f64::INFINITY);
    }
}
