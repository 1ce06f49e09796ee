//! Counts of calls on coarse grids, for pictures. Their size does not grow with the calls.

use rustc_hash::FxHashMap;

use super::tail::band_of;
use crate::metric::Sample;

/// The heat map has at most this many columns.
pub const COLUMNS: u64 = 128;
/// The narrowest column is 2 to this power nanoseconds.
const LEAST_SHIFT: u32 = 16;

/// The step of a value on a logarithmic axis: two for each octave, and one for zero.
#[inline]
pub fn step_of(value: u64) -> u8 {
    if value == 0 {
        0
    } else {
        (band_of(value.saturating_mul(8)) / 4 - 1) as u8
    }
}

/// One function's measured calls.
#[derive(Clone, Debug, Default)]
pub struct Plots {
    /// By when they began, in units of [`Self::column_shift`], and by the step of their wall time.
    pub over_time: FxHashMap<(u64, u8), u64>,
    /// By metric, the step of their wall time, and the step of that metric.
    pub against_wall_time: FxHashMap<(u8, u8, u8), u64>,
    widened: u32,
}

impl Plots {
    /// A column is 2 to this power nanoseconds wide.
    pub fn column_shift(&self) -> u32 {
        LEAST_SHIFT + self.widened
    }

    pub(super) fn add(&mut self, sample: &Sample, metrics: usize) {
        while sample.began >> self.column_shift() >= COLUMNS {
            self.widened += 1;
            for ((column, step), calls) in std::mem::take(&mut self.over_time) {
                *self.over_time.entry((column / 2, step)).or_default() += calls;
            }
        }
        let wall = step_of(sample.wall_time());
        *self
            .over_time
            .entry((sample.began >> self.column_shift(), wall))
            .or_default() += 1;
        for (metric, value) in
            (1..metrics).filter_map(|metric| Some((metric as u8, sample.value(metric)?)))
        {
            *self
                .against_wall_time
                .entry((metric, wall, step_of(value)))
                .or_default() += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_octave_has_two_steps() {
        assert_eq!(
            [0, 1, 2, 3, 4, 5, 6, 1024].map(super::step_of),
            [0, 1, 3, 4, 5, 5, 6, 21]
        );
    }
}
