//! The table of calls that have begun, and the records of those that end.
//!
//! A fiber's call can end on another thread, so the table belongs to no thread. It is a plain
//! array with a tag for each frame: a kernel hash map would cost more than all else in a hit.

use core::{
    hint::black_box,
    sync::atomic::{Ordering, compiler_fence},
};

use aya_ebpf::{
    bindings::{BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP},
    helpers::generated,
};
use tracer_common::{
    BUCKETS, Call, Frame, HitKind, Hits, MAX_FUNCTIONS, Outcome, Reading, Shared, Tag, Thread,
    Truncated, WAYS, Word,
};

use crate::{
    budget,
    maps::{self, FRAMES, config},
    threads::{self, Moment},
};

/// One run of a program on a thread of the target.
pub struct Hit {
    pub shared: &'static Shared,
    pub thread: &'static mut Thread,
    pub moment: Moment,
    pub kind: HitKind,
    /// Its calibrated cost so far, in nanoseconds.
    pub cost: u64,
    /// The caller, where a return probe tells it.
    pub returned_to: u64,
    /// Whether its program has phases and tallies. The compiler knows the value.
    pub looks_inside: bool,
}

/// A frame's place in the table.
#[derive(Clone, Copy)]
pub struct Place {
    tag: &'static Word,
    index: u32,
}

impl Place {
    #[inline(always)]
    pub fn new(shared: &'static Shared, bucket: usize, way: usize) -> Self {
        let (bucket, way) = (bucket % BUCKETS, way % WAYS);
        Self {
            tag: &shared.tags[bucket][way],
            index: (bucket * WAYS + way) as u32,
        }
    }

    /// The places that a frame with this tag can have.
    #[inline(always)]
    pub fn all_for(shared: &'static Shared, tag: u64) -> impl Iterator<Item = Self> {
        // An unrolled loop would give the verifier a copy of its body for each way.
        (0..black_box(WAYS)).map(move |way| Self::new(shared, Self::bucket(tag), way))
    }

    #[inline(always)]
    fn bucket(tag: u64) -> usize {
        (tag >> (u64::BITS - BUCKETS.ilog2())) as usize
    }

    #[inline(always)]
    pub fn tag(self) -> u64 {
        self.tag.get()
    }

    #[inline(always)]
    pub fn frame(self) -> Option<&'static mut Frame> {
        // SAFETY: callers write it only while they hold its tag or run on its stack, and touch
        // only the counters in use.
        FRAMES
            .get_ptr_mut(self.index)
            .map(|frame| unsafe { &mut *frame })
    }

    /// Takes the frame, if it has this tag.
    #[inline(always)]
    pub fn claim(self, tag: u64) -> bool {
        self.tag() == tag && self.tag.swap_if(tag, Tag::BUSY)
    }

    /// Lets go of a claimed frame, after all accesses to it.
    #[inline(always)]
    pub fn release(self, tag: u64) {
        if cfg!(bpf_target_arch = "x86_64") {
            compiler_fence(Ordering::SeqCst);
            self.tag.set(tag);
        } else {
            self.tag.swap_if(Tag::BUSY, tag);
        }
    }
}

#[inline(always)]
pub fn count_lost(shared: &Shared, function: u16) {
    shared.functions[usize::from(function) % MAX_FUNCTIONS]
        .lost
        .add(1);
}

impl Hit {
    /// Hides a value from the verifier, which then follows the rest of the program once, and not
    /// once for each value. Verifying is most of tracer's start-up.
    #[inline(always)]
    pub fn blur(&mut self, value: u64) -> u64 {
        let scratch = Word::from_mut(&mut self.thread.scratch);
        scratch.set(value);
        scratch.get()
    }

    /// The first place for a frame with this tag that is `wanted`.
    #[inline(always)]
    pub fn find(&mut self, tag: u64, wanted: impl Fn(Place) -> bool) -> Option<Place> {
        let shared = self.shared;
        let place = |way| Place::new(shared, Place::bucket(tag), way);
        let way = (0..WAYS).find(|&way| wanted(place(way)))?;
        Some(place(self.blur(way as u64) as usize))
    }

    /// The place of a frame with this tag.
    #[inline(always)]
    pub fn find_tagged(&mut self, tag: u64) -> Option<Place> {
        self.find(tag, |place| place.tag() == tag)
    }

    /// Whether a watchpoint on this thread follows a call, and so will tell how it ends.
    #[inline(always)]
    pub fn is_watched(&self, place: Place, frame: &Frame) -> bool {
        let watched = &self.shared.watched[place.index as usize / WAYS % BUCKETS];
        watched.get() == frame.start.wall_time && frame.thread == self.thread.born
    }

    /// Claims a free place for a frame with this tag.
    #[inline(always)]
    pub fn claim_free(&mut self, tag: u64) -> Option<Place> {
        self.find(tag, |place| place.claim(Tag::FREE))
    }

    #[inline(always)]
    fn read(&mut self, into: &mut Reading) -> bool {
        if self.looks_inside {
            for index in maps::tallies() {
                into.counters[index] = self.thread.counters[index].offset;
            }
        }
        threads::read(self.thread, self.moment, into)
    }

    /// Completes a claimed frame with its thread and that thread's totals.
    #[inline(always)]
    pub fn start(&mut self, frame: &mut Frame) {
        (frame.thread, frame.pid, frame.tid) = (self.thread.born, self.thread.pid, self.thread.tid);
        frame.handed_over = 0;
        frame.read = self.read(&mut frame.start).into();
    }

    /// Records the end of a claimed frame, and frees it.
    #[inline(always)]
    pub fn finish(&mut self, place: Place, outcome: Outcome, skipped: u8) {
        if let Some(frame) = place.frame() {
            if !self.record(frame, outcome, skipped) && frame.is_phase == 0 {
                count_lost(self.shared, frame.function);
            }
            let thread = &mut *self.thread;
            // Calls that share a slot end together, in any order, and the outermost decides.
            if frame.is_phase == 0 && frame.thread == thread.born && frame.parent_slot != frame.slot
            {
                (
                    thread.innermost,
                    thread.innermost_tag,
                    thread.innermost_slot,
                ) = (frame.parent, frame.parent_tag, frame.parent_slot);
            }
        }
        place.release(Tag::FREE);
        self.cost += budget::count(self.shared, self.thread, HitKind::RECORD);
    }

    #[inline(always)]
    fn record(&mut self, frame: &Frame, outcome: Outcome, skipped: u8) -> bool {
        let cpu = maps::cpu_number();
        let (Some(ring), Some(state)) = (maps::ring_of(cpu), maps::this_cpu()) else {
            return false;
        };
        let size = Call::size_with(config!(counters) as usize) as u64;
        // SAFETY: the helper returns null or `size` bytes, and only the counters in use are touched.
        let Some(call) = (unsafe {
            generated::bpf_ringbuf_reserve(ring, size, 0)
                .cast::<Call>()
                .as_mut()
        }) else {
            return false;
        };
        call.describe(frame, outcome);
        call.caller = frame.caller.max(self.returned_to);
        call.cpu = cpu as u16;
        call.exit = self.kind;
        call.skipped += u16::from(skipped);
        if outcome == Outcome::MEASURED {
            self.measure(frame, call);
        }
        if config!(thread_names) != 0 {
            // SAFETY: the size is the field's.
            unsafe { generated::bpf_get_current_comm(call.thread_name.as_mut_ptr().cast(), 16) };
        }
        state.unannounced += 1;
        let mut wakeup = BPF_RB_NO_WAKEUP;
        if state.unannounced >= config!(records_per_wakeup).into() {
            state.unannounced = 0;
            wakeup = BPF_RB_FORCE_WAKEUP;
        }
        // SAFETY: the record was reserved above.
        unsafe { generated::bpf_ringbuf_submit((&raw mut *call).cast(), wakeup.into()) };
        true
    }

    #[inline(always)]
    fn measure(&mut self, frame: &Frame, call: &mut Call) {
        let counters = config!(counters) as usize;
        if self.read(&mut call.cost) {
            call.valid = self.thread.validity(frame, &self.shared.control, counters);
        }
        call.cost.subtract(&frame.start, counters);
        // Another fiber's hits need not have delayed a call that was waiting anyway.
        if !self.thread.ran_only(frame, &self.shared.control) {
            call.cost.hits = Hits::default();
            call.cost.hits.0[self.kind.index()] = 1;
        }
    }
}
