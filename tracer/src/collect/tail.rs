//! All metrics by the call's wall time, which lets the slow calls be set beside the typical ones.

use std::ops::Range;

use crate::metric::Sample;

/// A band is an eighth of an octave of wall time.
const BAND_BITS: u32 = 3;
/// The slowest calls that a row keeps whole.
pub const SLOWEST: usize = 5;

/// The band of a wall time. They rise with it.
#[inline]
pub fn band_of(wall_time: u64) -> usize {
    let shift = (wall_time | 1 << BAND_BITS).ilog2() - BAND_BITS;
    ((u64::from(shift) << BAND_BITS) + (wall_time >> shift)) as usize
}

/// The calls whose wall times are about the same.
#[derive(Clone, Debug, Default)]
pub struct Band {
    calls: u64,
    /// By metric.
    sums: Vec<u64>,
    /// By metric, the calls that lack it.
    gaps: Vec<u64>,
}

/// One function's calls, by band.
#[derive(Clone, Debug, Default)]
pub struct Bands(Vec<Band>);

impl Bands {
    #[inline]
    pub(super) fn add(&mut self, sample: &Sample, metrics: usize) {
        let index = band_of(sample.wall_time());
        if index >= self.0.len() {
            self.0.resize_with(index + 1, Band::default);
        }
        let band = &mut self.0[index];
        if band.calls == 0 {
            (band.sums, band.gaps) = (vec![0; metrics], vec![0; metrics]);
        }
        band.calls += 1;
        if sample.valid.trailing_ones() as usize >= metrics {
            band.sums
                .iter_mut()
                .zip(&sample.values)
                .for_each(|(sum, value)| *sum = sum.wrapping_add(*value));
            return;
        }
        for metric in 0..metrics {
            match sample.value(metric) {
                Some(value) => band.sums[metric] = band.sums[metric].wrapping_add(value),
                None => band.gaps[metric] += 1,
            }
        }
    }
}

/// Bands together, each with the calls that one of its own stands for, and the place of a metric in it.
#[derive(Clone, Debug, Default)]
pub struct Ranking<'a>(pub Vec<(f64, &'a Bands, Option<usize>)>);

impl Ranking<'_> {
    /// For each band, the part of its calls that lies among these shares of all, from the quickest.
    pub fn parts_among(&self, shares: Range<f64>) -> Vec<f64> {
        let bands = self
            .0
            .iter()
            .map(|(_, bands, _)| bands.0.len())
            .max()
            .unwrap_or(0);
        let weight = |band: usize| {
            self.0
                .iter()
                .filter_map(|(weight, it, _)| Some(weight * it.0.get(band)?.calls as f64))
                .sum::<f64>()
        };
        let total: f64 = (0..bands).map(weight).sum();
        let mut below = 0.0;
        let part = |band| {
            let (start, own) = (below, weight(band));
            below += own;
            let overlap = below.min(shares.end * total) - start.max(shares.start * total);
            if overlap > 0.0 { overlap / own } else { 0.0 }
        };
        (0..bands).map(part).collect()
    }

    /// The metric's mean over the calls that lie among these shares of all.
    pub fn mean_among(&self, shares: Range<f64>) -> Option<f64> {
        let parts = self.parts_among(shares);
        let (mut sum, mut calls) = (0.0, 0.0);
        for &(weight, bands, metric) in &self.0 {
            for (band, part) in bands
                .0
                .iter()
                .zip(&parts)
                .filter(|(band, _)| band.calls > 0)
            {
                let Some(metric) = metric else { break };
                sum += weight * part * band.sums[metric] as f64;
                calls += weight * part * (band.calls - band.gaps[metric]) as f64;
            }
        }
        (calls > 0.0).then(|| sum / calls)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bands_rise_without_a_gap() {
        let bands = Vec::from_iter((0..5000).map(band_of));
        assert!(bands.windows(2).all(|pair| pair[1] - pair[0] <= 1));
        assert_eq!(band_of(2048) - band_of(1024), 8);
    }

    #[test]
    fn each_share_has_its_own_mean_of_another_metric() {
        let mut bands = Bands::default();
        for call in 0..1000 {
            let mut sample = Sample {
                valid: 0b11,
                ..Sample::default()
            };
            sample.values[..2].copy_from_slice(if call % 100 == 0 {
                &[9000, 7]
            } else {
                &[100, 1]
            });
            bands.add(&sample, 2);
        }
        let ranking = Ranking(vec![(1.0, &bands, Some(1))]);
        let means = [0.25..0.75, 0.99..1.0, 0.98..1.0]
            .map(|shares| ranking.mean_among(shares).unwrap().round());
        assert_eq!(means, [1.0, 7.0, 4.0]);
    }
}
