//! Ranges of addresses, as files give them.

use std::ops::Range;

/// The range of `size` bytes from `start`, whatever numbers a file gives.
pub fn span(start: u64, size: u64) -> Range<u64> {
    start..start.saturating_add(size)
}

/// What goes with the range around `address`, in a list that is sorted by the ranges' starts.
pub fn value_at<T>(sorted: &[(Range<u64>, T)], address: u64) -> Option<&T> {
    let after = sorted.partition_point(|(range, _)| range.start <= address);
    let (range, value) = sorted[..after].last()?;
    range.contains(&address).then_some(value)
}
