//! Some calls, and the distribution of each of their metrics.

use tracer_common::Outcome;

use super::distribution::Distribution;
use crate::metric::Sample;

/// Calls that are counted together.
#[derive(Clone, Debug, Default)]
pub struct Portion {
    by_outcome: [u64; 5],
    metrics: Vec<Option<Distribution>>,
}

impl Portion {
    #[inline]
    pub(super) fn add(&mut self, sample: &Sample, metrics: usize) {
        self.by_outcome[usize::from(sample.outcome.0)] += 1;
        if sample.outcome != Outcome::MEASURED {
            return;
        }
        if self.metrics.is_empty() {
            self.metrics.resize(metrics, None);
        }
        for (metric, distribution) in self.metrics.iter_mut().enumerate() {
            match (sample.value(metric), distribution) {
                (Some(value), Some(distribution)) => distribution.add(value),
                (Some(value), distribution) => *distribution = Some(Distribution::of(value)),
                (None, _) => {}
            }
        }
    }

    /// All of them.
    pub fn calls(&self) -> u64 {
        self.by_outcome.iter().sum()
    }

    /// Those that ended in this way.
    pub fn count(&self, outcome: Outcome) -> u64 {
        self.by_outcome[usize::from(outcome.0)]
    }

    /// One metric's values, if any call has one.
    pub fn distribution(&self, metric: usize) -> Option<&Distribution> {
        self.metrics.get(metric)?.as_ref()
    }
}
