//! Turns the sampler's snapshots into stacks, and joins each to the traced calls around it.
//!
//! A sample is inside a function if that is on its stack. So a function is profiled all the time,
//! even while the budget has its probes off. The calls add what no stack shows: how long each took,
//! and the functions that left their frame by a jump.

mod pace;
mod sources;
mod stacks;

use std::{collections::VecDeque, sync::Arc, thread};

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};
use tracer_common::{Call, Outcome};

pub use self::pace::Profiling;
use self::stacks::Stacks;
use crate::{
    attach::{Kernel, Sampler, Snapshot, now},
    collect::{
        FunctionInfo, Sink, Update, band_of,
        profile::{ProfileUpdate, SAMPLE_NS, Sampled, Tick},
    },
    metric::{CPU_TIME, Sample},
    plan::landings,
    report::time,
    resolve::{Image, ObjectId, Pattern},
    unwind::{Region, Unwinder},
};

/// How long a sample waits for the end of a call around it, in nanoseconds.
const PATIENCE_NS: u64 = 30_000_000_000;
/// The most samples in one batch, which keeps it far below the size of a recording's chunk.
const BATCH_TICKS: usize = 1 << 15;

/// A sample that a call may yet claim.
struct Pending {
    time: u64,
    stack: u32,
    events: u64,
    is_reported: bool,
    /// The functions whose calls have claimed it. Of recursive calls, the innermost does.
    claims: Vec<u16>,
}

/// A thread that has been sampled lately.
struct Thread {
    /// Its number in the batches, and its name there.
    number: u32,
    name: String,
    /// Whether the name has been read since the last batch.
    is_fresh: bool,
    /// In the order of time.
    pending: VecDeque<Pending>,
}

/// One profiled process.
struct Member {
    /// Its id in the records of calls.
    key: u32,
    unwinder: Unwinder,
    /// The location of each address so far.
    locations: FxHashMap<u64, u32>,
}

/// All that a profile keeps, apart from the sampler.
#[derive(Default)]
struct Ledger {
    started: u64,
    /// By the pid in snapshots.
    members: FxHashMap<u32, Member>,
    /// By the id in the records of calls.
    threads: FxHashMap<u32, Thread>,
    threads_numbered: u32,
    /// Where a thread seems to be while the kernel handles a probe.
    landings: FxHashSet<(ObjectId, u64)>,
    stacks: Stacks,
    frames: Vec<u64>,
}

/// The profile of a live trace.
pub struct Profiler {
    pub sampler: Sampler,
    sampled: Sampled,
    annotate: Vec<Pattern>,
    /// No sample before this time is still in a ring.
    drained_at: u64,
    /// Whether a call in a window has claimed a sample whose stack lacks its function.
    is_skewed: bool,
    has_prefetched: bool,
    ledger: Ledger,
}

impl Profiler {
    /// Samples nothing yet. `budget` is the share of a thread's time that samples may take.
    pub fn open(
        kernel: &Kernel,
        profiling: &Profiling,
        budget: Option<f64>,
        is_whole: bool,
    ) -> Result<Self> {
        let (sampler, sampled) = profiling.open(kernel, budget)?;
        Ok(Self {
            sampler,
            sampled: Sampled {
                is_whole,
                ..sampled
            },
            annotate: profiling.annotate.clone(),
            drained_at: 0,
            is_skewed: false,
            has_prefetched: false,
            ledger: Ledger::default(),
        })
    }

    pub fn start(&mut self, started: u64, sink: &mut impl Sink) -> Result<()> {
        self.ledger.started = started;
        self.sampler.start();
        if !self.sampled.is_whole {
            let cost = time(SAMPLE_NS);
            sink.update(&Update::Note(format!(
                "A call's times include up to about {cost} for each sample in it."
            )))?;
        }
        sink.update(&ProfileUpdate::Sampled(self.sampled.clone()).into())
    }

    /// Comes before the samples in that function.
    pub fn add_function(&mut self, id: u16, info: &FunctionInfo) {
        self.ledger.stacks.add_function(id, info);
    }

    pub fn add_sites(&mut self, image: &Image, sites: &[u64]) {
        let addresses = sites.iter().flat_map(|&site| landings(image, site));
        let places = addresses.filter_map(|it| image.locate(it));
        (self.ledger.landings).extend(places.map(|(object, offset)| (object.id(), offset)));
    }

    /// Notes what the process with this id in the records has loaded, unless it has gone.
    pub fn replace_image(&mut self, key: u32, pid: u32, image: Option<Arc<Image>>) {
        self.drain();
        self.ledger.members.retain(|_, member| member.key != key);
        let Some(image) = image else { return };
        if !std::mem::replace(&mut self.has_prefetched, true) {
            let image = Arc::clone(&image);
            // Nothing waits for it: a question that comes sooner does the work itself.
            drop(thread::Builder::new().spawn(move || image.prefetch_dwarf()));
        }
        let (unwinder, locations) = (Unwinder::new(image), FxHashMap::default());
        self.ledger.members.insert(
            pid,
            Member {
                key,
                unwinder,
                locations,
            },
        );
    }

    /// Empties the rings.
    pub fn drain(&mut self) {
        self.drained_at = now();
        self.sampler.drain(|snapshot| self.ledger.take(snapshot));
    }

    /// Lets a call claim the samples of its thread. `sample` is that call with its true values.
    pub fn claim(&mut self, call: &Call, sample: &Sample) {
        // Without a CPU time, other fibers may have run on the thread meanwhile.
        let has_span = matches!(call.outcome, Outcome::MEASURED | Outcome::IN_FLIGHT);
        if !has_span || sample.is_phase || sample.value(CPU_TIME).is_none() {
            return;
        }
        let ended = call.began.saturating_add(call.cost.wall_time);
        if ended >= self.drained_at {
            self.drain();
        }
        let Ledger {
            threads,
            stacks,
            members,
            started,
            ..
        } = &mut self.ledger;
        let Some(thread) = threads.get_mut(&call.tid) else {
            return;
        };
        let first = thread.pending.partition_point(|it| it.time < call.began);
        for pending in (thread.pending.range_mut(first..)).take_while(|it| it.time < ended) {
            if pending.claims.contains(&call.function) {
                continue;
            }
            pending.claims.push(call.function);
            if !stacks
                .functions(pending.stack)
                .any(|it| it == call.function)
            {
                let member = members.values().find(|it| it.key == call.pid);
                let caller = member.and_then(|it| it.locations.get(&call.caller.wrapping_sub(1)));
                pending.stack = stacks.insert(pending.stack, caller.copied(), call.function);
                self.is_skewed |= call.period != 0;
            }
            if call.outcome == Outcome::MEASURED {
                let within = (call.function, band_of(sample.wall_time()) as u16);
                stacks.report(pending.tick(*started, thread.number, Some(within)));
            }
        }
    }

    /// Passes on the samples so far. The calls so far must have claimed theirs.
    pub fn flush(&mut self, sink: &mut impl Sink) -> Result<()> {
        let Ledger {
            threads,
            stacks,
            started,
            ..
        } = &mut self.ledger;
        let oldest = now().saturating_sub(if self.sampled.is_whole {
            0
        } else {
            PATIENCE_NS
        });
        threads.retain(|_, thread| {
            let is_active = std::mem::take(&mut thread.is_fresh);
            for pending in thread.pending.iter_mut().filter(|it| !it.is_reported) {
                if self.sampled.is_whole || stacks.is_traced(pending.stack) {
                    pending.is_reported = true;
                    stacks.report(pending.tick(*started, thread.number, None));
                }
            }
            thread.pending.retain(|it| it.time > oldest);
            is_active || !thread.pending.is_empty()
        });
        let mut batch = std::mem::take(&mut stacks.batch);
        batch.lost += std::mem::take(&mut self.sampler.lost);
        let ticks = std::mem::take(&mut batch.ticks);
        for ticks in ticks
            .chunks(BATCH_TICKS)
            .chain(ticks.is_empty().then_some(&[][..]))
        {
            batch.ticks = ticks.into();
            sink.update(&ProfileUpdate::Batch(std::mem::take(&mut batch)).into())?;
        }
        Ok(())
    }

    /// Ends the profile with what takes debug information. The last batch must have been passed on.
    pub fn finish(&mut self, sink: &mut impl Sink) -> Result<()> {
        self.sampler.stop();
        if self.is_skewed {
            let note = "A sampled function leaves by a jump. What runs after the jump is in its \
                        profile only during windows, so that share is too low.";
            sink.update(&Update::Note(note.into()))?;
        }
        let updates = sources::describe(&self.ledger.stacks, &self.annotate);
        updates
            .into_iter()
            .try_for_each(|it| sink.update(&it.into()))
    }
}

impl Pending {
    fn tick(&self, started: u64, thread: u32, within: Option<(u16, u16)>) -> Tick {
        Tick(
            self.time.saturating_sub(started) / 1000,
            thread,
            self.stack,
            self.events,
            within,
        )
    }
}

impl Ledger {
    fn take(&mut self, snapshot: &Snapshot) {
        // A process whose code is not yet known is still in its loader.
        let Some(member) = self.members.get_mut(&snapshot.pid) else {
            return;
        };
        let (unwinder, address) = (&mut member.unwinder, snapshot.registers.address());
        let is_probe = match unwinder.image.locate(address) {
            Some((object, offset)) => {
                snapshot.in_kernel && self.landings.contains(&(object.id(), offset))
            }
            None => unwinder.region(address) == Region::Probes,
        };
        if is_probe {
            return;
        }
        let is_complete = unwinder.walk(
            (&snapshot.registers).into(),
            snapshot.stack,
            &mut self.frames,
        );
        let stack = self
            .stacks
            .of(member, &self.frames, is_complete, snapshot.in_kernel);
        let Some(process) = member.unwinder.image.process() else {
            return;
        };
        let tid = if member.key == snapshot.pid {
            Some(snapshot.tid)
        } else {
            process.inner_tid(snapshot.tid)
        };
        let Some((stack, tid)) = stack.zip(tid) else {
            self.stacks.batch.lost += 1;
            return;
        };
        let thread = self.threads.entry(tid).or_insert_with(|| Thread {
            number: u32::MAX,
            name: String::new(),
            is_fresh: false,
            pending: VecDeque::new(),
        });
        if !std::mem::replace(&mut thread.is_fresh, true) {
            let name = process
                .thread_name(snapshot.tid)
                .unwrap_or_else(|| thread.name.clone());
            if thread.number == u32::MAX || name != thread.name {
                self.stacks.batch.threads.push((tid, name.clone()));
                (thread.number, thread.name) = (self.threads_numbered, name);
                self.threads_numbered += 1;
            }
        }
        let pending = Pending {
            time: snapshot.time,
            stack,
            events: snapshot.period,
            is_reported: false,
            claims: Vec::new(),
        };
        // A thread that moves leaves its samples in several rings.
        let place = thread.pending.partition_point(|it| it.time < snapshot.time);
        thread.pending.insert(place, pending);
    }
}
