//! Keeps account of what each thread has really paid beyond its budget.
//!
//! The kernel side forgives a thread its excess once the functions to blame are sampled. That is
//! cheap once, but a target whose functions turn hot in turn would pay it again and again.
//!
//! The accounts are brought up to date at each alarm, so a quiet time pays for the alarm after it.

use std::collections::HashMap;

use tracer_common::BURST_NS;

/// A thread may be this much time's worth of its budget behind: 45 ms at 2%.
const CREDIT_NS: u64 = 3 * BURST_NS;

/// The live threads' accounts.
#[derive(Default)]
pub struct Arrears {
    updated_at: u64,
    accounts: HashMap<u32, Account>,
}

#[derive(Clone, Copy, Default)]
struct Account {
    probe_time: u64,
    /// The time that its budget needs to catch up.
    behind: u64,
}

impl Arrears {
    /// The accounts of a trace whose probes went live then.
    pub fn since(started: u64) -> Self {
        Self {
            updated_at: started,
            ..Self::default()
        }
    }

    /// Takes each thread's probe time so far. Returns how long the probes must rest, if one of them is
    /// too far behind.
    pub fn update(
        &mut self,
        now: u64,
        budget: f64,
        threads: impl Iterator<Item = (u32, u64)>,
    ) -> Option<u64> {
        let elapsed = now - std::mem::replace(&mut self.updated_at, now);
        let accounts = threads.map(|(tid, probe_time)| {
            let before = self.accounts.get(&tid).copied().unwrap_or_default();
            let added = probe_time.saturating_sub(before.probe_time) as f64 / budget;
            let behind = before
                .behind
                .saturating_add(added as u64)
                .saturating_sub(elapsed);
            (tid, Account { probe_time, behind })
        });
        self.accounts = accounts.collect();
        let most = self.accounts.values().map(|it| it.behind).max();
        most.filter(|&it| it > CREDIT_NS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first of some alarms of 10 ms each, `spacing` ms apart, after which a rest is due.
    fn first_rest(spacing: u64) -> Option<u64> {
        let mut arrears = Arrears::default();
        (1..1000).find(|alarm| {
            let threads = [(7, alarm * 10_000_000), (8, 0)].into_iter();
            arrears
                .update(alarm * spacing * 1_000_000, 0.02, threads)
                .is_some()
        })
    }

    #[test]
    fn only_alarms_that_come_faster_than_they_are_paid_lead_to_a_rest() {
        assert_eq!([1, 260, 500].map(first_rest), [Some(5), Some(10), None]);
    }
}
