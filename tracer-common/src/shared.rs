//! The memory that both sides map, and the messages beside it.

use bytemuck::{Pod, Zeroable};

use crate::{
    HitKind, MAX_COUNTERS, MAX_FUNCTIONS, MAX_SITES, Thread, Usage, Window, Word, bits, codes,
};

/// The table of frames is set-associative: a tag picks one of this many buckets.
pub const BUCKETS: usize = 1 << 13;
/// Frames in a bucket. Their tags fill one cache line.
pub const WAYS: usize = 8;

/// Settings that are fixed when the programs load, so that the verifier drops the unused code.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Config {
    /// The device of the pid namespace in which ids are given.
    pub namespace_device: u64,
    /// Its inode, or zero for the initial namespace.
    pub namespace_inode: u64,
    /// The number of counters: perf events, and then tallies.
    pub counters: u32,
    /// The number of perf events.
    pub events: u32,
    /// The number of possible CPUs.
    pub cpus: u32,
    /// One bit for each event that counts page faults.
    pub fault_counters: u32,
    /// A ring wakes the collector after this many records.
    pub records_per_wakeup: u32,
    /// Nonzero if records carry their thread's name.
    pub thread_names: u32,
    /// Nonzero if there is an overhead budget.
    pub budgeted: u32,
    /// Nonzero if `sched_switch` passes the state of the task that leaves, as since Linux 5.18.
    pub switch_states: u32,
    /// Nonzero if calls are split into phases.
    pub phases: u32,
    /// Unused.
    pub padding: u32,
}

impl Config {
    /// Whether there are phases or tallies.
    pub fn looks_inside(&self) -> bool {
        self.phases != 0 || self.counters != self.events
    }
}

codes! {
    /// Which calls of a function open frames.
    Gate(u64) {
        /// None. Its probes may be only partly in place.
        SHUT = 0,
        /// All.
        OPEN = 1,
        /// Those that begin inside a window.
        WINDOWS = 2,
    }
}

/// One function's switch, and its calls that left no record.
#[repr(C)]
pub struct FunctionState {
    /// A [`Gate`].
    pub gate: Word,
    /// Calls that found a table or a ring full.
    pub lost: Word,
}

/// What user space tells the programs while they run, and what they answer.
#[repr(C)]
pub struct Control {
    /// Each [`HitKind`]'s calibrated cost in nanoseconds.
    pub costs: [Word; HitKind::COUNT],
    /// The [`Share`](crate::Share) of a thread's time that probes may take.
    pub share: Word,
    /// Grows each time that an alarm has been dealt with.
    pub epoch: Word,
    /// Zero, or [`Strain::Exceeded`](crate::Strain::Exceeded)'s time plus one.
    pub alarm: Word,
    /// The current sampling period, or zero while no function is sampled.
    pub period: Word,
    /// Since when fiber switches have been seen without a break; `u64::MAX` while they are not.
    pub switches_watched_since: Word,
    /// Nonzero once any fiber switch has been seen.
    pub switches_seen: Word,
    /// Context switches of the target for which the kernel ran no program.
    pub missed_switches: Word,
    /// Since when each perf event has been counting without a break.
    pub counting_since: [Word; MAX_COUNTERS],
    /// Two windows, as `opens_at` and `earlier`, so that one can be written while the other is read.
    windows: [[Word; 2]; 2],
    current_window: Word,
    /// The [`Usage`] of the threads that have ended, field by field.
    pub ended_usage: [Word; 4],
}

impl Control {
    /// The latest window.
    #[inline(always)]
    pub fn window(&self) -> Window {
        let [opens_at, earlier] = &self.windows[self.current_window.get() as usize % 2];
        Window {
            opens_at: opens_at.get(),
            earlier: earlier.get(),
        }
    }

    /// Announces the next window. The latest one must have closed.
    #[cfg(not(target_arch = "bpf"))]
    pub fn schedule_window(&self, opens_at: u64) {
        let next = self.current_window.get() + 1;
        let [start, earlier] = &self.windows[next as usize % 2];
        earlier.set(self.window().clock(opens_at));
        start.set(opens_at);
        self.current_window.set(next);
    }
}

/// The states of a frame's tag. Any odd value names a slot.
pub struct Tag;

impl Tag {
    /// The frame is unused.
    pub const FREE: u64 = 0;
    /// A program is writing or reading it.
    pub const BUSY: u64 = 2;
    /// No frame has this one.
    pub const NONE: u64 = 4;
}

/// Rules most keys out of a hash map for the price of one load. Every context switch of the
/// machine asks, so this is what other processes pay for a trace.
#[repr(C)]
pub struct Filter([Word; 1 << Filter::BITS]);

impl Filter {
    const BITS: u32 = 12;

    /// Nonzero if the map may hold `key`.
    #[inline(always)]
    pub fn count_of(&self, key: u64) -> &Word {
        &self.0[(key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - Self::BITS)) as usize]
    }
}

/// The one value of the map that user space maps into its memory.
#[repr(C)]
pub struct Shared {
    /// The tag of each frame. Whoever swaps one away from a slot's value owns that frame.
    pub tags: [[Word; WAYS]; BUCKETS],
    /// For each bucket, when its latest call that a watchpoint follows began.
    pub watched: [Word; BUCKETS],
    /// Nanoseconds that each site cost threads and CPUs that were near their limit.
    pub blame: [Word; MAX_SITES],
    /// Nanoseconds that each site cost while any function was sampled.
    pub site_time: [Word; MAX_SITES],
    /// The functions.
    pub functions: [FunctionState; MAX_FUNCTIONS],
    /// For the table of threads.
    pub threads: Filter,
    /// For the table of processes.
    pub processes: Filter,
    /// The settings that change.
    pub control: Control,
    /// Zeroes to insert for a new thread: a BPF stack has no room for them.
    pub blank_thread: Thread,
}

bits! {
    /// The state of a traced process.
    ProcessFlags(u32) {
        /// Stop it after `exec` and when it loads a library, until its probes are in place.
        HOLD = 1,
        /// It has touched the kernel's single-step page.
        STEP_PAGE_MAPPED = 2,
        /// It has several threads. A stop can fail their system calls with `EINTR`, so a library
        /// is no reason for one.
        THREADED = 4,
        /// A function is still awaited from a library, which is reason enough.
        AWAITED = 8,
        /// Its children are traced too.
        FOLLOW = 16,
    }
}

impl ProcessFlags {
    /// What is left of them in a new address space, after a `fork` or an `exec`.
    #[inline(always)]
    pub fn afresh(self) -> Self {
        self.with(Self::STEP_PAGE_MAPPED | Self::THREADED, false)
    }
}

codes! {
    /// What a [`Notice`] tells.
    NoticeKind(u32) {
        /// A thread or a CPU is over its budget.
        ALARM = 0,
        /// The process has begun another program.
        EXEC = 1,
        /// It has forked. The detail is nonzero if the child shares its memory.
        FORK = 2,
        /// It is loading or unloading a library.
        LOADER = 3,
        /// A call that a watchpoint followed has ended.
        FOLLOWED = 4,
        /// A fault or an abort is killing the process. The detail is the signal.
        CRASH = 5,
        /// A thread has ended whose usage is large enough to matter by itself.
        THREAD_END = 6,
    }
}

/// A rare event that user space must act on at once.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Notice {
    /// What happened.
    pub kind: NoticeKind,
    /// The process.
    pub pid: u32,
    /// The thread.
    pub tid: u32,
    /// For `EXEC` and `LOADER`, nonzero if the process was stopped and waits for `SIGCONT`.
    pub detail: u32,
    /// For `THREAD_END`, the thread's totals.
    pub usage: Usage,
}
