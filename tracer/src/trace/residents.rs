//! Finds functions that have been running since before the trace, such as a thread's main loop.
//!
//! A function that is on a stack at the end, although its probes saw no call begin, was there at the
//! start. No thread is stopped for this.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    thread::{self, JoinHandle},
    time::Duration,
};

use super::roster::Roster;
use crate::{
    attach::{Pace, Sampler, Sampling},
    collect::Resident,
    metric::Event,
    resolve::Image,
    target::{Process, ThreadState, ThreadTotals},
    unwind::{Cursor, Unwinder},
};

/// The most threads that are looked at, and the most of them that are sampled.
const MAX_THREADS: usize = 4096;
const MAX_SAMPLED: usize = 256;
/// The most of a sleeping thread's stack that is read.
const STACK_BYTES: usize = 256 << 10;
/// A running thread is sampled this often, until its stack is known or the looks are used up.
const SPACING: Duration = Duration::from_millis(1);
const LOOKS: usize = 50;

/// One process at the start.
struct Start {
    /// Its id in records.
    key: u32,
    image: Arc<Image>,
    /// By tid.
    threads: Vec<(u32, ThreadTotals)>,
}

impl Start {
    /// The threads that are still there, with their totals since, by the tid that tracer sees.
    fn survivors(&self, process: &Process) -> BTreeMap<u32, Resident> {
        let survivor = |&(tid, ref before): &(u32, ThreadTotals)| {
            let after = process.thread_totals(tid)?;
            let cpu_times = after.cpu_time.zip(before.cpu_time);
            let resident = Resident {
                tid: if self.key == process.pid() {
                    tid
                } else {
                    process.inner_tid(tid)?
                },
                thread: process.thread_name(tid)?,
                cpu_time_ns: cpu_times.and_then(|(after, before)| after.checked_sub(before)),
                context_switches: after.switches.checked_sub(before.switches)?,
            };
            Some((tid, resident))
        };
        self.threads.iter().filter_map(survivor).collect()
    }
}

/// The threads that were there at the start.
pub struct Baseline(JoinHandle<Vec<Start>>);

impl Baseline {
    /// Reads the threads' totals in the background.
    pub fn take(images: Vec<(u32, Arc<Image>)>) -> Option<Self> {
        let read = move || {
            let mut room = MAX_THREADS;
            let start = |(key, image): (u32, Arc<Image>)| {
                let process = image.process()?;
                let tids = process.tids().into_iter().take(room);
                let threads =
                    Vec::from_iter(tids.filter_map(|it| Some((it, process.thread_totals(it)?))));
                room -= threads.len();
                Some(Start {
                    key,
                    image,
                    threads,
                })
            };
            images.into_iter().filter_map(start).collect()
        };
        thread::Builder::new().spawn(read).ok().map(Self)
    }

    /// For each function of `roster`, the threads that are in it now.
    pub fn find(self, roster: &Roster) -> BTreeMap<u16, Vec<Resident>> {
        let mut found = BTreeMap::<_, Vec<_>>::new();
        for start in self.0.join().expect("the thread does not panic") {
            let image = &start.image;
            let Some(process) = image.process() else {
                continue;
            };
            let survivors = start.survivors(process);
            let mut ids = BTreeMap::new();
            for (tid, frames) in stacks(image, process, survivors.keys().copied().collect()) {
                let id = |it| {
                    *ids.entry(it)
                        .or_insert_with(|| roster.id(image, &image.owner(it)?))
                };
                for id in BTreeSet::from_iter(frames.into_iter().filter_map(id)) {
                    found.entry(id).or_default().push(survivors[&tid].clone());
                }
            }
        }
        found
    }
}

/// The frames of each thread, as far as they can be had.
fn stacks(
    image: &Arc<Image>,
    process: &Process,
    mut missing: BTreeSet<u32>,
) -> BTreeMap<u32, Vec<u64>> {
    let (mut unwinder, mut stacks) = (Unwinder::new(Arc::clone(image)), BTreeMap::new());
    let (mut sampler, mut buffer) = (None, vec![0; STACK_BYTES]);
    let mut walk = |tid, cursor, stack: &[u8]| {
        unwinder.walk(cursor, stack, stacks.entry(tid).or_default());
    };
    for _ in 0..LOOKS {
        missing.retain(|&tid| {
            let totals = process.thread_totals(tid);
            let state = process.thread(tid);
            let ThreadState::Blocked { stack, address } = state else {
                return state == ThreadState::Running;
            };
            let length = process.read_some(stack, &mut buffer);
            let has_moved = process.thread(tid) != state || process.thread_totals(tid) != totals;
            if !has_moved {
                walk(
                    tid,
                    Cursor {
                        address,
                        stack,
                        frame: None,
                        link: None,
                    },
                    &buffer[..length],
                );
            }
            has_moved
        });
        if missing.is_empty() {
            break;
        }
        let sampler = sampler.get_or_insert_with(|| {
            let pace = Pace::Period(SPACING.as_nanos() as u64);
            let tids = missing.iter().copied().take(MAX_SAMPLED);
            let sampler = Sampler::of_threads(tids, Sampling::of_stacks(Event::clock(), pace));
            sampler.start();
            sampler
        });
        thread::sleep(SPACING);
        sampler.drain(|snapshot| {
            if snapshot.pid == process.pid() && missing.remove(&snapshot.tid) {
                walk(snapshot.tid, (&snapshot.registers).into(), snapshot.stack);
            }
        });
    }
    stacks
}
