//! Spreads the work for one question over the cores, and limits its time and its answer.

use std::panic::resume_unwind;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

/// Entries can share their lists, so a small crafted file can describe work without end.
const TIME_LIMIT: Duration = Duration::from_secs(60);
/// They share their names too, which an answer repeats.
const MAX_ANSWER_BYTES: usize = 256 << 20;
/// The target needs the other cores.
const MAX_THREADS: usize = 4;

/// The work for one question.
pub struct Work {
    deadline: Instant,
    answer_bytes: AtomicUsize,
    has_warned: AtomicBool,
}

impl Work {
    pub fn start() -> Self {
        Self {
            deadline: Instant::now() + TIME_LIMIT,
            answer_bytes: AtomicUsize::new(0),
            has_warned: AtomicBool::new(false),
        }
    }

    /// Whether to give up.
    pub fn is_spent(&self) -> bool {
        let is_spent =
            Instant::now() > self.deadline || self.answer_bytes.load(Relaxed) > MAX_ANSWER_BYTES;
        if is_spent && !self.has_warned.swap(true, Relaxed) {
            log::warn!(
                "debug information takes over {TIME_LIMIT:?} to read or gives over {} MiB of \
                 answers, so some source lines and inlined functions are missing",
                MAX_ANSWER_BYTES >> 20
            );
        }
        is_spent
    }

    /// Whether the answer may grow by `bytes`.
    pub fn affords(&self, bytes: usize) -> bool {
        self.answer_bytes.fetch_add(bytes, Relaxed) <= MAX_ANSWER_BYTES || !self.is_spent()
    }

    /// The result of each job in order, as far as the limits allow.
    pub fn map<'j, J: Sync, R: Send>(
        &self,
        jobs: &'j [J],
        run: impl Fn(&'j J) -> R + Sync,
    ) -> Vec<R> {
        let next = AtomicUsize::new(0);
        let take_jobs = || {
            let mut results = Vec::new();
            while !self.is_spent() {
                let index = next.fetch_add(1, Relaxed);
                let Some(job) = jobs.get(index) else { break };
                results.push((index, run(job)));
            }
            results
        };
        let threads = match jobs.len() {
            0 | 1 => 1,
            jobs => thread::available_parallelism().map_or(1, |it| it.get().min(jobs)),
        };
        let mut results = thread::scope(|scope| {
            let helpers: Vec<_> = (1..threads.min(MAX_THREADS))
                .filter_map(|_| thread::Builder::new().spawn_scoped(scope, take_jobs).ok())
                .collect();
            let mut results = take_jobs();
            for helper in helpers {
                results.extend(helper.join().unwrap_or_else(|panic| resume_unwind(panic)));
            }
            results
        });
        results.sort_unstable_by_key(|(index, _)| *index);
        results.into_iter().map(|(_, result)| result).collect()
    }
}
