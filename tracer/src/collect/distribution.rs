//! The values of one metric, in constant memory.

use hdrhistogram::Histogram;

/// A value is then at most 0.4% from the middle of its bucket, and exact below 256.
const SIGNIFICANT_DIGITS: u8 = 2;

/// A histogram with exact moments and extremes.
#[derive(Clone, Debug)]
pub struct Distribution {
    /// The first value. Squares are taken around it, so that a large mean does not swamp them.
    origin: u64,
    /// How often it came. Many metrics are the same in nearly every call, and cost only this.
    repeats: u64,
    /// The other values.
    histogram: Histogram<u64>,
    others_sum: u128,
    squares: f64,
    min: u64,
    max: u64,
}

impl Distribution {
    /// A distribution of one value.
    pub fn of(value: u64) -> Self {
        Self {
            origin: value,
            repeats: 1,
            histogram: Histogram::new(SIGNIFICANT_DIGITS).expect("the precision is in range"),
            others_sum: 0,
            squares: 0.0,
            min: value,
            max: value,
        }
    }

    /// Counts one value.
    #[inline]
    pub fn add(&mut self, value: u64) {
        if value == self.origin {
            self.repeats += 1;
            return;
        }
        // The histogram grows as needed, and refuses only values of 2^63 and more.
        if self.histogram.record(value).is_err() {
            self.histogram.saturating_record(value);
        }
        self.others_sum += u128::from(value);
        self.squares += (value.wrapping_sub(self.origin) as i64 as f64).powi(2);
        self.min = self.min.min(value);
        self.max = self.max.max(value);
    }

    fn samples(&self) -> u64 {
        self.histogram.len() + self.repeats
    }

    fn len(&self) -> f64 {
        self.samples() as f64
    }

    fn sum(&self) -> u128 {
        self.others_sum + u128::from(self.origin) * u128::from(self.repeats)
    }

    fn mean(&self) -> f64 {
        self.sum() as f64 / self.len()
    }

    fn variance(&self) -> f64 {
        (self.squares / self.len() - (self.mean() - self.origin as f64).powi(2)).max(0.0)
    }

    /// Each bucket's value and count.
    fn buckets(&self) -> impl Iterator<Item = (u64, u64)> {
        let others = self.histogram.iter_recorded().map(|bucket| {
            let middle = self.histogram.median_equivalent(bucket.value_iterated_to());
            (middle.clamp(self.min, self.max), bucket.count_at_value())
        });
        others.chain([(self.origin, self.repeats)])
    }
}

/// Distributions together, each with the number of calls that one of its values stands for.
#[derive(Clone, Debug, Default)]
pub struct Mixture<'a>(pub Vec<(f64, &'a Distribution)>);

impl Mixture<'_> {
    fn total(&self, each: impl Fn(&Distribution) -> f64) -> f64 {
        self.0
            .iter()
            .map(|(weight, part)| weight * part.len() * each(part))
            .sum()
    }

    /// The calls that it stands for.
    pub fn weight(&self) -> f64 {
        self.total(|_| 1.0)
    }

    /// The values that were measured.
    pub fn samples(&self) -> u64 {
        self.0.iter().map(|(_, part)| part.samples()).sum()
    }

    /// The number of equally weighted values that would say as much.
    pub fn effective_samples(&self) -> f64 {
        self.weight().powi(2)
            / self
                .0
                .iter()
                .map(|(weight, part)| weight.powi(2) * part.len())
                .sum::<f64>()
    }

    /// The sum of the measured values.
    pub fn sum(&self) -> u64 {
        self.0
            .iter()
            .map(|(_, part)| part.sum())
            .sum::<u128>()
            .try_into()
            .unwrap_or(u64::MAX)
    }

    /// The least measured value.
    pub fn min(&self) -> u64 {
        self.0.iter().map(|(_, part)| part.min).min().unwrap_or(0)
    }

    /// The greatest measured value.
    pub fn max(&self) -> u64 {
        self.0.iter().map(|(_, part)| part.max).max().unwrap_or(0)
    }

    /// The weighted mean.
    pub fn mean(&self) -> f64 {
        self.total(Distribution::mean) / self.weight()
    }

    /// The weighted standard deviation.
    pub fn stdev(&self) -> f64 {
        let mean = self.mean();
        (self.total(|part| part.variance() + (part.mean() - mean).powi(2)) / self.weight()).sqrt()
    }

    /// Each bucket's value and weight, in ascending order.
    pub fn buckets(&self) -> Vec<(u64, f64)> {
        let mut buckets: Vec<_> = (self.0.iter())
            .flat_map(|&(weight, part)| {
                part.buckets()
                    .map(move |(value, count)| (value, weight * count as f64))
            })
            .collect();
        buckets.sort_by_key(|&(value, _)| value);
        buckets
    }

    /// For each rank, the least value that at least so many calls do not exceed.
    pub fn at_ranks<const N: usize>(&self, ranks: [f64; N]) -> [Option<u64>; N] {
        let buckets = self.buckets();
        ranks.map(|rank| {
            let mut below = 0.0;
            let reaches = |&&(_, weight): &&(u64, f64)| {
                below += weight;
                below >= rank * (1.0 - 1e-12)
            };
            buckets.iter().find(reaches).map(|&(value, _)| value)
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn of(values: &[u64]) -> Distribution {
        let mut distribution = Distribution::of(values[0]);
        values[1..]
            .iter()
            .for_each(|&value| distribution.add(value));
        distribution
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn statistics_agree_with_the_sorted_values(
            mut values in prop::collection::vec((0u64..1 << 40, 0..40).prop_map(|(it, by)| it >> by), 1..300),
        ) {
            let distribution = of(&values);
            let mixture = Mixture(vec![(1.0, &distribution)]);
            values.sort_unstable();
            let count = values.len() as f64;
            for share in [0.5, 0.9, 0.99, 0.999] {
                let truth = values[(share * count - 1e-9).ceil() as usize - 1] as f64;
                let [found] = mixture.at_ranks([share * count]);
                prop_assert!((found.unwrap() as f64 - truth).abs() <= truth * 0.008);
            }
            let mean = values.iter().sum::<u64>() as f64 / count;
            let stdev = (values.iter().map(|&it| (it as f64 - mean).powi(2)).sum::<f64>() / count).sqrt();
            prop_assert!((mixture.stdev() - stdev).abs() <= stdev * 1e-6 + 1e-3);
            prop_assert_eq!((mixture.min(), mixture.max()), (values[0], values[values.len() - 1]));
            prop_assert_eq!(mixture.sum(), values.iter().sum::<u64>());
        }
    }

    #[test]
    fn a_weight_counts_as_that_many_calls() {
        let (exact, sampled) = (of(&[200; 10]), of(&[100; 10]));
        let mixture = Mixture(vec![(1.0, &exact), (9.0, &sampled)]);
        assert_eq!(
            (mixture.mean(), mixture.stdev(), mixture.samples()),
            (110.0, 30.0, 20)
        );
        assert_eq!(
            mixture.at_ranks([90.0, 91.0, 101.0]),
            [Some(100), Some(200), None]
        );
    }
}
