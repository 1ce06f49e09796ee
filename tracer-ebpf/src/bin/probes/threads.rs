//! Keeps each thread's own totals, out of counters that belong to CPUs.

use aya_ebpf::{bindings::BPF_NOEXIST, helpers::generated};
use tracer_common::{NoticeKind, Reading, Shared, Thread, Usage, WINDOW_NS};

use crate::{
    maps::{self, THREADS},
    processes,
};

#[inline(always)]
pub fn find(task: u64) -> Option<&'static mut Thread> {
    // SAFETY: only the thread itself and its own context switches write the value.
    THREADS
        .get_ptr_mut(task)
        .map(|thread| unsafe { &mut *thread })
}

/// Begins to follow a task. Fails when the table is full.
#[inline(always)]
pub fn enter(shared: &Shared, task: u64) -> Option<&'static mut Thread> {
    // A typed reference, since a copy would not fit on the stack.
    let blank: &Thread = &shared.blank_thread;
    if THREADS.insert(task, blank, BPF_NOEXIST.into()).is_ok() {
        shared.threads.count_of(task).add(1);
    }
    find(task)
}

/// The running thread.
#[inline(always)]
pub fn current(shared: &Shared) -> Option<&'static mut Thread> {
    // SAFETY: the helper takes no arguments.
    let task = unsafe { generated::bpf_get_current_task() };
    let thread = find(task).or_else(|| enter(shared, task))?;
    if thread.born == 0 || thread.running_since == 0 {
        introduce(shared, thread);
    }
    Some(thread)
}

/// Fills in what only the thread itself can find out.
#[inline(never)]
fn introduce(shared: &Shared, thread: &mut Thread) {
    let now = maps::now();
    if thread.born == 0 {
        (thread.pid, thread.tid) = processes::ids();
        thread.address_space = aya_ebpf::helpers::bpf_get_current_pid_tgid() >> 32 << 32;
        thread.born = now;
    } else {
        miss_switch(shared, thread, now);
    }
    if thread.running_since == 0 {
        thread.window_clock = shared.control.window().clock(now);
        thread.running_since = now;
    }
}

/// The kernel does not promise to run a program for every event, and some leave out switches.
/// The thread's totals then hold another's work, up to now.
#[inline(always)]
fn miss_switch(shared: &Shared, thread: &mut Thread, now: u64) {
    thread.missed_switch_at = now;
    shared.control.missed_switches.add(1);
}

/// A time, and the count of context switches just before it was read.
#[derive(Clone, Copy)]
pub struct Moment {
    pub now: u64,
    switches: u32,
}

impl Moment {
    #[inline(always)]
    pub fn of(thread: &Thread) -> Self {
        Self {
            switches: fresh(&thread.switches),
            now: maps::now(),
        }
    }
}

/// Reads a field that the thread's own context switch may have changed at any moment.
#[inline(always)]
fn fresh<T: Copy>(field: &T) -> T {
    // SAFETY: the pointer comes from a reference.
    unsafe { core::ptr::read_volatile(field) }
}

/// Reads the running thread's totals. A counter that cannot be read is marked in the thread.
///
/// A uprobe program can be preempted, and a switch in the middle would pair one CPU's value with
/// another's offset. The count of switches serves as a sequence lock; after two failed tries only
/// the wall time is good, and the result is `false`.
#[inline(always)]
pub fn read(thread: &mut Thread, mut moment: Moment, into: &mut Reading) -> bool {
    let cpu = maps::cpu_number();
    for _ in 0..2 {
        into.wall_time = moment.now;
        into.cpu_time =
            fresh(&thread.usage.cpu_time) + moment.now.wrapping_sub(fresh(&thread.running_since));
        into.preempted_time = fresh(&thread.preempted_time);
        into.switches = moment.switches;
        into.migrations = fresh(&thread.migrations);
        into.hits.assign(&thread.hits);
        for index in maps::events() {
            let counter = &mut thread.counters[index];
            match maps::read_counter(index, cpu) {
                Some(value) => into.counters[index] = fresh(&counter.offset).wrapping_add(value),
                None => counter.failed_at = moment.now,
            }
        }

        if fresh(&thread.switches) == moment.switches {
            return true;
        }
        moment = Moment::of(thread);
    }
    false
}

/// Runs on every context switch of the machine, so it leaves at once for other programs' tasks.
#[inline(always)]
pub fn switch(previous: u64, next: u64, is_runnable: bool) {
    let Some(shared) = maps::shared() else { return };
    let followed = |task| {
        (shared.threads.count_of(task).get() != 0)
            .then(|| find(task))
            .flatten()
    };
    let (mut leaving, coming) = (followed(previous), followed(next));
    // An estimate from windows needs the CPU time of the threads that no window met, too.
    if leaving.is_none() && shared.control.period.get() != 0 && processes::is_traced(shared) {
        leaving = enter(shared, previous);
    }
    // Left alone, the compiler ORs the two pointers, which the verifiers of 6.1 and 6.12 refuse.
    if fresh(&leaving.is_none()) && coming.is_none() {
        return;
    }
    let (now, cpu) = (maps::now(), maps::cpu_number());
    let window_clock = shared.control.window().clock(now);
    if let Some(thread) = leaving {
        if thread.running_since == 0 && thread.born != 0 {
            miss_switch(shared, thread, now);
        }
        thread.usage = thread.usage_at(now, window_clock);
        thread.running_since = 0;
        thread.switches = thread.switches.wrapping_add(1);
        thread.last_cpu = cpu;
        thread.preempted_at = if is_runnable { now } else { 0 };
        if thread.tid == 0 {
            (thread.pid, thread.tid) = processes::ids();
        }
        move_counters(thread, now, cpu, u64::wrapping_add);
    }
    if let Some(thread) = coming {
        if thread.running_since != 0 {
            miss_switch(shared, thread, now);
        }
        thread.running_since = now;
        thread.window_clock = window_clock;
        if thread.preempted_at != 0 {
            thread.preempted_time += now - core::mem::take(&mut thread.preempted_at);
        }
        thread.migrations = thread
            .migrations
            .wrapping_add((thread.last_cpu != cpu).into());
        move_counters(thread, now, cpu, u64::wrapping_sub);
    }
}

#[inline(always)]
fn move_counters(thread: &mut Thread, now: u64, cpu: u32, apply: fn(u64, u64) -> u64) {
    for index in maps::events() {
        let counter = &mut thread.counters[index];
        match maps::read_counter(index, cpu) {
            Some(value) => counter.offset = apply(counter.offset, value),
            None => counter.failed_at = now,
        }
    }
}

/// Drops a task that is ending, and keeps its usage in the sum.
#[inline(always)]
pub fn forget(task: u64) {
    let (Some(shared), Some(thread)) = (maps::shared(), find(task)) else {
        return;
    };
    let now = maps::now();
    let usage: Usage = thread.usage_at(now, shared.control.window().clock(now));
    let fields: [u64; 4] = bytemuck::cast(usage);
    for (sum, field) in shared.control.ended_usage.iter().zip(fields) {
        sum.add(field);
    }
    if usage.probe_time.max(usage.window_cpu_time) > WINDOW_NS / 4 {
        processes::announce_after(NoticeKind::THREAD_END, 0, usage, || ());
    }
    if THREADS.remove(task).is_ok() {
        shared.threads.count_of(task).add(u64::MAX);
    }
}
