//! Charges each hit to its thread and its CPU, and raises the alarm when either is over budget.

use tracer_common::{CPU_BUDGETS, HitKind, MAX_SITES, NoticeKind, Share, Shared, Strain, Thread};

use crate::{
    maps::{self, config},
    processes,
};

/// Counts one piece of probe work, and returns its cost in nanoseconds.
#[inline(always)]
pub fn count(shared: &Shared, thread: &mut Thread, kind: HitKind) -> u64 {
    let hits = &mut thread.hits.0[kind.index()];
    *hits = hits.wrapping_add(1);
    shared.control.costs[kind.index()].get()
}

/// Charges `cost` nanoseconds that were spent at `site`.
#[inline(always)]
pub fn charge(shared: &Shared, thread: &mut Thread, now: u64, site: u32, cost: u64) {
    thread.usage.probe_time += cost;
    if config!(budgeted) != 0 {
        enforce(shared, thread, now, site, cost);
    }
}

#[inline(always)]
fn enforce(shared: &Shared, thread: &mut Thread, now: u64, site: u32, cost: u64) {
    let control = &shared.control;
    let Some(cpu) = maps::this_cpu() else { return };
    if control.period.get() != 0 {
        shared.site_time[site as usize % MAX_SITES].add(cost);
    }
    if control.window().contains(now) {
        thread.usage.window_probe_time += cost;
    }
    let (share, epoch) = (Share(control.share.get()), control.epoch.get());
    let of_thread = thread.debt.charge(now, cost, share, 1, epoch);
    let of_cpu = cpu.debt.charge(now, cost, share, CPU_BUDGETS, epoch);
    if (of_thread, of_cpu) == (Strain::Relaxed, Strain::Relaxed) {
        return;
    }
    shared.blame[site as usize % MAX_SITES].add(cost);
    if let (Strain::Exceeded(lasted), _) | (_, Strain::Exceeded(lasted)) = (of_thread, of_cpu)
        && control.alarm.swap_if(0, lasted + 1)
    {
        processes::announce(NoticeKind::ALARM, 0);
    }
}
