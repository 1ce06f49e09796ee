//! Cuts the threads' usage into sampling periods, from which the collector estimates totals.

use std::collections::HashMap;

use tracer_common::Usage;

use crate::{
    attach::now,
    collect::{Period, Update},
    trace::probes::Probes,
};

/// The totals at one moment.
#[derive(Default)]
struct Snapshot {
    time: u64,
    window_clock: u64,
    threads: HashMap<u32, Usage>,
    all: Usage,
}

/// The current period.
#[derive(Default)]
pub struct Ledger {
    pub trace_started: u64,
    id: u16,
    start: Snapshot,
    /// When its windows opened.
    pub windows: Vec<u64>,
    /// The final totals of busy threads that have ended in it.
    ended: HashMap<u32, Usage>,
}

fn combine(a: Usage, b: Usage, each: fn(u64, u64) -> u64) -> Usage {
    let (a, b): ([u64; 4], [u64; 4]) = (bytemuck::cast(a), bytemuck::cast(b));
    bytemuck::cast::<[u64; 4], _>(std::array::from_fn(|field| each(a[field], b[field])))
}

impl Snapshot {
    fn take(probes: &Probes) -> Self {
        let control = &probes.kernel.shared().control;
        let live = probes.kernel.threads();
        let time = now();
        let window_clock = control.window().clock(time);
        let mut all = bytemuck::cast(control.ended_usage.each_ref().map(|sum| sum.get()));
        let mut threads = HashMap::new();
        for thread in live {
            let usage = thread.usage_at(time, window_clock);
            all = combine(all, usage, u64::saturating_add);
            threads.insert(thread.tid, usage);
        }
        // Threads that have never left a CPU nor hit a probe have no id yet.
        threads.remove(&0);
        Self {
            time,
            window_clock,
            threads,
            all,
        }
    }
}

impl Ledger {
    /// When the period began.
    pub fn began(&self) -> u64 {
        self.start.time
    }

    /// Each live thread's time in probes when the period began.
    pub fn probe_times(&self) -> impl Iterator<Item = (u32, u64)> {
        self.start
            .threads
            .iter()
            .map(|(&tid, usage)| (tid, usage.probe_time))
    }

    pub fn thread_ended(&mut self, tid: u32, usage: Usage) {
        if usage.window_cpu_time > 0 {
            self.ended.insert(tid, usage);
        }
    }

    /// Ends the period in which `probes.sampled` were sampled, and begins the next.
    pub fn cut(&mut self, probes: &Probes) {
        let id = self.id;
        // Zero stands for "not sampled".
        self.id = self.id.wrapping_add(1).max(1);
        probes.kernel.shared().control.period.set(self.id.into());
        let start = std::mem::replace(&mut self.start, Snapshot::take(probes));
        let end = &self.start;
        let ended = std::mem::take(&mut self.ended);
        if probes.sampled.is_empty() {
            return;
        }

        let window_time = end.window_clock.saturating_sub(start.window_clock);
        let mut other_threads = combine(end.all, start.all, u64::saturating_sub);
        let mut busy_threads = Vec::new();
        for (&tid, &usage) in end.threads.iter().chain(&ended) {
            let usage = combine(
                usage,
                start.threads.get(&tid).copied().unwrap_or_default(),
                u64::saturating_sub,
            );
            if usage.window_cpu_time > window_time / 4 {
                other_threads = combine(other_threads, usage, u64::saturating_sub);
                busy_threads.push((tid, usage));
            }
        }
        probes.outbox.update(Update::Period(Period {
            id,
            began: start.time.saturating_sub(self.trace_started),
            duration: end.time - start.time,
            window_time,
            windows: self
                .windows
                .drain(..)
                .map(|opened| opened - self.trace_started)
                .collect(),
            functions: probes.sampled.iter().copied().collect(),
            busy_threads,
            other_threads,
        }));
    }
}
