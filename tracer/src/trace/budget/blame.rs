//! Chooses the functions to sample after an alarm.

use std::collections::BTreeSet;

use tracer_common::BURST_NS;

/// The part of the budget that the functions which stay fully traced may take. Windows get the rest.
pub const STEADY_PART: f64 = 0.4;

/// What one site has cost the threads that are near their limit.
pub struct Suspect<'a> {
    pub blame: u64,
    /// The functions that need it, or none if it is on only in windows.
    pub users: &'a [u16],
}

/// The users of the dearest sites, until the rest fit. The second half of the burst allowance
/// `lasted` that many nanoseconds, which tells how far over its budget the thread is.
pub fn culprits(mut suspects: Vec<Suspect>, lasted: u64) -> BTreeSet<u16> {
    let overrun = 1.0 + BURST_NS as f64 / 2.0 / lasted.max(1) as f64;
    let allowed = suspects.iter().map(|it| it.blame).sum::<u64>() as f64 / overrun * STEADY_PART;
    suspects.retain(|suspect| suspect.blame > 0 && !suspect.users.is_empty());
    suspects.sort_by_key(|suspect| suspect.blame);
    let mut kept = 0;
    let over = suspects.iter().skip_while(|suspect| {
        kept += suspect.blame;
        kept as f64 <= allowed
    });
    over.flat_map(|suspect| suspect.users).copied().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A thread that spends all its time in probes, with a budget of 2%.
    const FLAT_OUT: u64 = BURST_NS / 2 / 49;

    fn chosen(sites: &[(u64, &[u16])], lasted: u64) -> Vec<u16> {
        let suspects = sites.iter().map(|&(blame, users)| Suspect { blame, users });
        culprits(suspects.collect(), lasted).into_iter().collect()
    }

    #[test]
    fn a_cold_function_beside_a_hot_one_stays() {
        assert_eq!(
            chosen(&[(5_000, &[2]), (7_000_000, &[3]), (0, &[4])], FLAT_OUT),
            [3]
        );
    }

    #[test]
    fn a_shared_site_takes_all_its_users_along() {
        assert_eq!(
            chosen(&[(10, &[2]), (7_000_000, &[2, 3])], FLAT_OUT),
            [2, 3]
        );
    }

    #[test]
    fn the_cost_of_a_window_is_not_laid_on_steady_functions() {
        assert!(chosen(&[(5_000, &[2]), (7_000_000, &[])], FLAT_OUT).is_empty());
    }

    #[test]
    fn a_slight_excess_takes_only_the_dearest() {
        assert_eq!(
            chosen(&[(10, &[2]), (20, &[3]), (70, &[4])], 10 * BURST_NS),
            [4]
        );
    }
}
