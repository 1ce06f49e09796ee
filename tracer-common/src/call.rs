//! A call: the frame that stands for it while it runs, and the record of its end.

use bytemuck::{Pod, Zeroable};

use crate::{HitKind, MAX_COUNTERS, Truncated, codes};

/// How often a thread has done each kind of probe work, by [`HitKind`]. The counts wrap.
#[repr(C, align(8))]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Hits(pub [u32; HitKind::COUNT]);

impl Hits {
    /// Copies by words. The BPF compiler turns a plain assignment into a loop over bytes.
    #[inline(always)]
    pub fn assign(&mut self, other: &Self) {
        let [first, second]: &[u64; 2] = bytemuck::cast_ref(other);
        // SAFETY: the pointers come from references.
        *bytemuck::cast_mut(self) = unsafe {
            [
                core::ptr::read_volatile(first),
                core::ptr::read_volatile(second),
            ]
        };
    }
}

/// Which of a call's values are its own.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Validity(pub u32);

impl Validity {
    /// What the scheduler tells: two times, context switches and migrations. The bits below it are the counters'.
    pub const SCHEDULER: u32 = 1 << MAX_COUNTERS;
    /// Every value.
    pub const ALL: Self = Self((Self::SCHEDULER << 1) - 1);
}

/// A thread's running totals at one moment or, in a [`Call`], their growth.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Reading {
    /// `CLOCK_MONOTONIC`, in nanoseconds.
    pub wall_time: u64,
    /// Nanoseconds on a CPU.
    pub cpu_time: u64,
    /// Nanoseconds off a CPU after leaving it while still runnable.
    pub preempted_time: u64,
    /// Times that the thread left a CPU.
    pub switches: u32,
    /// Times that it came back on another one.
    pub migrations: u32,
    /// Probe work.
    pub hits: Hits,
    /// The perf events.
    pub counters: [u64; MAX_COUNTERS],
}

/// A call that has begun.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Frame {
    /// The slot's address or, in a goroutine, its distance from the top of the stack.
    pub slot: u64,
    /// The goroutine's descriptor, or zero.
    pub goroutine: u64,
    /// The return address. Zero under a return probe, or if it could not be read.
    pub caller: u64,
    /// [`Thread::born`](crate::Thread::born) of the thread on which it began.
    pub thread: u64,
    /// That thread's process.
    pub pid: u32,
    /// That thread.
    pub tid: u32,
    /// The function.
    pub function: u16,
    /// The sampling period whose window it began in, or zero if every call was being traced.
    pub period: u16,
    /// The kind of the entry site.
    pub entry: HitKind,
    /// Instructions that ran before the entry site.
    pub skipped: u8,
    /// Nonzero between a tail jump and the arrival at its target.
    pub handed_over: u8,
    /// Nonzero if a return probe ends it: then nothing else can run on its thread's stack.
    pub closed: u8,
    /// Nonzero if all of `start` was read, and not only the time.
    pub read: u8,
    /// Nonzero if it is a call that `function` makes. `caller` is then the callee.
    pub is_phase: u8,
    /// Unused.
    pub padding: [u8; 4],
    /// The traced function inside whose call it began, or zero.
    pub parent: u16,
    /// That call's tag.
    pub parent_tag: u64,
    /// That call's slot.
    pub parent_slot: u64,
    /// The thread's totals at the entry.
    pub start: Reading,
}

impl Truncated for Frame {
    const PER_COUNTER: usize = size_of::<u64>();
}

codes! {
    /// How a call ended.
    Outcome(u8) {
        /// It returned.
        MEASURED = 0,
        /// It left by an exception, a panic, `longjmp` or its thread's end.
        UNWOUND = 1,
        /// It left by a jump that no probe can follow.
        UNFOLLOWED = 2,
        /// It was still running when the budget took its probes off.
        CUT_OFF = 3,
        /// It was still running when the trace ended.
        IN_FLIGHT = 4,
    }
}

/// The record of one call, with the probes' own share still in it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Call {
    /// `CLOCK_MONOTONIC` at the entry, in nanoseconds.
    pub began: u64,
    /// The return address.
    pub caller: u64,
    /// The thread's name, if [`Config::thread_names`](crate::Config::thread_names) asks for it.
    pub thread_name: [u8; 16],
    /// The process.
    pub pid: u32,
    /// The thread on which it began.
    pub tid: u32,
    /// Which values of `cost` are the call's own. The wall time always is.
    pub valid: Validity,
    /// The function.
    pub function: u16,
    /// As [`Frame::period`].
    pub period: u16,
    /// The CPU on which it ended.
    pub cpu: u16,
    /// Instructions of the function that lie outside the two sites.
    pub skipped: u16,
    /// How it ended. `cost` is filled in only for a measured call and one in flight.
    pub outcome: Outcome,
    /// The kind of the entry site.
    pub entry: HitKind,
    /// The kind of the exit.
    pub exit: HitKind,
    /// As [`Frame::is_phase`].
    pub is_phase: u8,
    /// As [`Frame::parent`].
    pub parent: u16,
    /// Unused.
    pub padding: [u8; 6],
    /// What the totals grew by. The hits include the exit's, and not the entry's.
    pub cost: Reading,
}

impl Truncated for Call {
    const PER_COUNTER: usize = size_of::<u64>();
}

impl Call {
    /// Fills in what the frame knows.
    #[inline(always)]
    pub fn describe(&mut self, frame: &Frame, outcome: Outcome) {
        self.began = frame.start.wall_time;
        self.caller = frame.caller;
        self.pid = frame.pid;
        self.tid = frame.tid;
        self.valid = Validity(0);
        self.function = frame.function;
        self.period = frame.period;
        self.skipped = frame.skipped.into();
        self.outcome = outcome;
        self.entry = frame.entry;
        self.is_phase = frame.is_phase;
        self.parent = frame.parent;
    }
}

impl Reading {
    /// Turns totals into their growth since `start`.
    #[inline(always)]
    pub fn subtract(&mut self, start: &Self, counters: usize) {
        self.wall_time = self.wall_time.wrapping_sub(start.wall_time);
        self.cpu_time = self.cpu_time.wrapping_sub(start.cpu_time);
        self.preempted_time = self.preempted_time.wrapping_sub(start.preempted_time);
        self.switches = self.switches.wrapping_sub(start.switches);
        self.migrations = self.migrations.wrapping_sub(start.migrations);
        for kind in 0..HitKind::COUNT {
            self.hits.0[kind] = self.hits.0[kind].wrapping_sub(start.hits.0[kind]);
        }
        for counter in 0..counters.min(MAX_COUNTERS) {
            self.counters[counter] = self.counters[counter].wrapping_sub(start.counters[counter]);
        }
    }
}
