//! Chooses a profile's event, and a rate that keeps to the budget.

use anyhow::Result;

use crate::{
    attach::{Counters, Kernel, Pace, Sampler, Sampling},
    collect::profile::{SAMPLE_NS, Sampled},
    metric::{Event, Unit},
    resolve::Pattern,
};

/// Samples in a second without a budget.
const MAX_RATE: f64 = 2000.0;
/// A fixed period of cycles keeps to the rate on CPUs up to this fast. The kernel's own adjusting
/// would shorten the period on an idle CPU, and then sample the next thread in a burst.
const MAX_HERTZ: u64 = 5_000_000_000;

/// What to profile by.
#[derive(Clone, Debug, Default)]
pub struct Profiling {
    /// The event, unless cycles or the clock.
    pub event: Option<Event>,
    /// The functions whose instructions are kept, beside the hottest.
    pub annotate: Vec<Pattern>,
}

/// Odd, so that it is in step with no timer of the target.
fn rate(budget: Option<f64>) -> u64 {
    let rate = budget.map_or(MAX_RATE, |it| (it * 1e9 / SAMPLE_NS).min(MAX_RATE));
    (rate as u64).saturating_sub(1) | 1
}

impl Profiling {
    pub(super) fn open(&self, kernel: &Kernel, budget: Option<f64>) -> Result<(Sampler, Sampled)> {
        let rate = rate(budget);
        let open = |event: Event, pace| {
            let sampled = Sampled {
                event: event.name.clone(),
                is_clock: event.unit() == Unit::Nanoseconds,
                rate,
                is_whole: false,
            };
            Ok((
                Sampler::of_processes(kernel, Sampling::of_stacks(event, pace))?,
                sampled,
            ))
        };
        if let Some(event) = &self.event {
            return open(event.clone(), Pace::Frequency(rate));
        }
        let cycles = [Event::cycles()];
        let by_clock = || open(Event::clock(), Pace::Period(1_000_000_000 / rate));
        if Counters::lacks(&cycles)? != [None] {
            return by_clock();
        }
        // Some hypervisors let cycles be counted, and not sampled.
        open(Event::cycles(), Pace::Period(MAX_HERTZ / rate)).or_else(|_| by_clock())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_follows_the_budget_between_its_bounds() {
        let budgets = [Some(1e-9), Some(0.01), Some(0.02), Some(0.5), None];
        assert_eq!(budgets.map(rate), [1, 499, 999, 1999, 1999]);
    }
}
