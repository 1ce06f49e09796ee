//! Spreads the work for one question over the cores, and limits its time.

use std::panic::resume_unwind;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

/// Entries can share their lists, so a small crafted file can describe work without end.
const TIME_LIMIT: Duration = Duration::from_secs(60);
/// The target needs the other cores.
const MAX_THREADS: usize = 4;

/// The work for one question.
pub struct Work {
    deadline: Instant,
    has_warned: AtomicBool,
}

impl Work {
    pub fn start() -> Self {
        Self {
            deadline: Instant::now() + TIME_LIMIT,
            has_warned: AtomicBool::new(false),
        }
    }

    /// Whether to give up.
    pub fn is_overdue(&self) -> bool {
        let is_overdue = Instant::now() > self.deadline;
        if is_overdue && !self.has_warned.swap(true, Relaxed) {
            log::warn!(
                "gave up reading debug information after {TIME_LIMIT:?}, so some source lines \
                 and inlined functions are missing"
            );
        }
        is_overdue
    }

    /// The result of each job in order, as far as there is time.
    pub fn map<'j, J: Sync, R: Send>(
        &self,
        jobs: &'j [J],
        run: impl Fn(&'j J) -> R + Sync,
    ) -> Vec<R> {
        let next = AtomicUsize::new(0);
        let take_jobs = || {
            let mut results = Vec::new();
            while !self.is_overdue() {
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
