//! The arithmetic of the overhead budget.

use bytemuck::{Pod, Zeroable};

/// A thread may spend this much time's worth of its budget at once: 15 ms at 2%.
pub const BURST_NS: u64 = 750_000_000;

/// Many threads that each keep to their budget can still fill a CPU with probes. So a CPU has a
/// budget too, this many times a thread's. It may spend no more at once than a thread may.
pub const CPU_BUDGETS: u64 = 5;

/// The length of a window. It is fixed before anything is seen, because a window that ended on
/// what it saw would under-count bursts.
pub const WINDOW_NS: u64 = 4_000_000;

/// A share of time, in units of 2^-20. Zero means that there is no budget.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Share(pub u64);

impl Share {
    const BITS: u32 = 20;
    /// All of the time.
    pub const WHOLE: u64 = 1 << Self::BITS;
}

/// Probe time that the budget has not yet paid off: a leaky bucket.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Debt {
    /// Nanoseconds, scaled as a [`Share`] is.
    owed: u64,
    charged_at: u64,
    relaxed_at: u64,
    epoch: u64,
}

/// How near a [`Debt`] is to its limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strain {
    /// Under half of it.
    Relaxed,
    /// Over half: the sites that are hit now take the blame.
    Strained,
    /// Over the limit. At the same excess, the second half of a thread's would last this many
    /// nanoseconds.
    Exceeded(u64),
}

impl Debt {
    /// Adds `cost` nanoseconds to a debt that is paid off at `budgets` times `share`. A new `epoch`
    /// says that the cause of the last excess is gone, and forgives what lies over half of the limit.
    #[inline(always)]
    pub fn charge(
        &mut self,
        now: u64,
        cost: u64,
        share: Share,
        budgets: u64,
        epoch: u64,
    ) -> Strain {
        let limit = BURST_NS * share.0;
        // The bound keeps the product in range; a quarter of an hour pays off any debt.
        let paid = now.saturating_sub(self.charged_at).min(1 << 40) * share.0 * budgets;
        self.owed = self.owed.saturating_sub(paid);
        self.charged_at = now;
        if self.epoch != epoch {
            self.epoch = epoch;
            self.owed = self.owed.min(limit / 2);
            self.relaxed_at = now;
        }
        self.owed += cost << Share::BITS;
        if self.owed <= limit / 2 {
            self.relaxed_at = now;
            Strain::Relaxed
        } else if self.owed <= limit {
            Strain::Strained
        } else {
            Strain::Exceeded(now.saturating_sub(self.relaxed_at) * budgets)
        }
    }
}

/// The latest window.
#[derive(Clone, Copy, Debug, Default)]
pub struct Window {
    /// When it opens, or zero before the first.
    pub opens_at: u64,
    /// The length of all earlier windows together.
    pub earlier: u64,
}

impl Window {
    /// Whether it is open at `now`.
    #[inline(always)]
    pub fn contains(self, now: u64) -> bool {
        now.wrapping_sub(self.opens_at) < WINDOW_NS
    }

    /// A clock that runs only while a window is open.
    #[inline(always)]
    pub fn clock(self, now: u64) -> u64 {
        self.earlier + now.saturating_sub(self.opens_at).min(WINDOW_NS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TWO_PERCENT: Share = Share(Share::WHOLE / 50);

    /// When a thread that pays `cost` every 100 µs first exceeds its budget, within a minute.
    fn exceeded_at(cost: u64) -> Option<u64> {
        let mut debt = Debt::default();
        (0..600_000).map(|hit| hit * 100_000).find(|&now| {
            matches!(
                debt.charge(now, cost, TWO_PERCENT, 1, 0),
                Strain::Exceeded(_)
            )
        })
    }

    #[test]
    fn a_thread_under_its_budget_never_exceeds_it() {
        assert_eq!(exceeded_at(1_990), None);
    }

    #[test]
    fn twice_the_budget_lasts_one_burst() {
        assert_eq!(
            exceeded_at(4_000).map(|ns| (ns + 500_000) / 1_000_000),
            Some(750)
        );
    }

    #[test]
    fn a_cpu_pays_faster_than_a_thread_and_may_owe_no_more() {
        let mut debt = Debt::default();
        let mut charge = |now, cost| debt.charge(now, cost, TWO_PERCENT, CPU_BUDGETS, 0);
        let mut steady = (0..10_000).map(|hit| charge(hit * 100_000, 9_900));
        assert!(steady.all(|strain| strain == Strain::Relaxed));
        assert!(matches!(
            charge(1_000_000_000, 16_000_000),
            Strain::Exceeded(_)
        ));
    }

    #[test]
    fn a_new_epoch_forgives_down_to_half() {
        let mut debt = Debt::default();
        assert!(matches!(
            debt.charge(1, 100_000_000, TWO_PERCENT, 1, 0),
            Strain::Exceeded(_)
        ));
        assert_eq!(debt.charge(2, 1_000, TWO_PERCENT, 1, 1), Strain::Strained);
    }

    #[test]
    fn the_clock_runs_only_inside_the_window() {
        let window = Window {
            opens_at: 1_000,
            earlier: 7,
        };
        let times = [0, 1_000, 1_500, 1_000 + 2 * WINDOW_NS];
        assert_eq!(
            times.map(|now| window.clock(now)),
            [7, 7, 507, 7 + WINDOW_NS]
        );
        assert_eq!(
            times.map(|now| window.contains(now)),
            [false, true, true, false]
        );
    }
}
