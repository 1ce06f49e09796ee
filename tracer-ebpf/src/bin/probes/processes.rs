//! Tells the supervisor when a traced process forks, begins another program or loads a library.

use aya_ebpf::{
    EbpfContext,
    bindings::bpf_pidns_info,
    helpers::{bpf_get_current_pid_tgid, bpf_probe_read_kernel, generated},
};
use aya_log_ebpf::{debug, warn};
use tracer_common::{Notice, NoticeKind, ProcessFlags, Shared, Thread, Usage, Word};

use crate::{
    maps::{self, NOTICES, PROCESSES, config},
    threads,
};

const CLONE_VM: u64 = 0x100;
const CLONE_THREAD: u64 = 0x1_0000;
const SIGSTOP: u32 = 19;
/// `SIGILL`, `SIGTRAP`, `SIGABRT`, `SIGBUS`, `SIGFPE`, `SIGSEGV` and `SIGSYS`.
const CRASH_SIGNALS: u32 = 0b1_1111 << 4 | 1 << 11 | 1 << 31;

/// The running process and thread in the configured pid namespace, or zeroes outside it.
#[inline(always)]
pub fn ids() -> (u32, u32) {
    let inode = config!(namespace_inode);
    if inode == 0 {
        let ids = bpf_get_current_pid_tgid();
        return ((ids >> 32) as u32, ids as u32);
    }
    let mut ids = bpf_pidns_info { pid: 0, tgid: 0 };
    let (device, size) = (config!(namespace_device), size_of_val(&ids) as u32);
    // SAFETY: the helper writes at most `size` bytes.
    unsafe { generated::bpf_get_ns_current_pid_tgid(device, inode, &raw mut ids, size) };
    (ids.tgid, ids.pid)
}

#[inline(always)]
fn flags() -> Option<&'static mut ProcessFlags> {
    // SAFETY: the value is one word, and outlives the program.
    PROCESSES
        .get_ptr_mut(ids().0)
        .map(|flags| unsafe { &mut *flags })
}

#[inline(always)]
pub fn is_traced(shared: &Shared) -> bool {
    shared.processes.count_of(ids().0.into()).get() != 0 && flags().is_some()
}

/// The flags of the running process. A child that user space has not yet found enters itself.
#[inline(always)]
fn own_or_inherited_flags() -> Option<&'static mut ProcessFlags> {
    flags().or_else(|| {
        // SAFETY: the helper takes no arguments.
        let thread = threads::find(unsafe { generated::bpf_get_current_task() })?;
        let inherited = core::mem::take(&mut thread.inherited);
        if !inherited.has(ProcessFlags::FOLLOW) {
            return None;
        }
        let pid = ids().0;
        maps::shared()?.processes.count_of(pid.into()).set(1);
        PROCESSES.insert(pid, inherited, 0).ok()?;
        flags()
    })
}

/// Wakes the supervisor with news of the running thread, unless it is thousands of notices behind.
#[inline(always)]
pub fn announce(kind: NoticeKind, detail: u32) {
    announce_after(kind, detail, Usage::default(), || ());
}

/// Runs `first` only if the notice is sure to arrive.
#[inline(always)]
pub fn announce_after(kind: NoticeKind, detail: u32, usage: Usage, first: impl FnOnce()) {
    let Some(mut entry) = NOTICES.reserve::<Notice>(0) else {
        return;
    };
    // SAFETY: the ring's memory is never uninitialised, and any bytes are a notice.
    let notice = unsafe { entry.assume_init_mut() };
    (notice.kind, notice.detail) = (kind, detail);
    (notice.pid, notice.tid) = ids();
    // By words: zeroes would become a `memset`, whose loop makes the verifier start over.
    let words: &mut [u64; 4] = bytemuck::cast_mut(&mut notice.usage);
    for (word, value) in words.iter_mut().zip(bytemuck::cast::<_, [u64; 4]>(usage)) {
        Word::from_mut(word).set(value);
    }
    first();
    entry.submit(0);
}

/// Announces new code. A process that is to be held stops before it runs any of it.
#[inline(always)]
pub fn code_changed(kind: NoticeKind) {
    let Some(flags) = flags() else { return };
    let hold = flags.has(ProcessFlags::HOLD)
        && (flags.has(ProcessFlags::AWAITED) || !flags.has(ProcessFlags::THREADED));
    announce_after(kind, hold.into(), Usage::default(), || {
        if hold {
            // SAFETY: the helper takes only a number.
            unsafe { generated::bpf_send_signal(SIGSTOP) };
        }
    });
}

/// `action` points to the kernel's `k_sigaction`, whose first word is the handler.
#[inline(always)]
pub fn signalled(signal: u32, action: *const u64) {
    // SAFETY: the helper checks the address.
    let is_default = || unsafe { bpf_probe_read_kernel(action) } == Ok(0);
    if signal < u32::BITS && CRASH_SIGNALS >> signal & 1 != 0 && flags().is_some() && is_default() {
        announce(NoticeKind::CRASH, signal);
    }
}

#[inline(always)]
pub fn executed(context: &impl EbpfContext) {
    let Some(flags) = own_or_inherited_flags() else {
        return;
    };
    debug!(context, "process {} began another program", ids().0);
    *flags = flags.afresh();
    // The thread is entered afresh: the address space is new, and so may be its id.
    // SAFETY: the helper takes no arguments.
    threads::forget(unsafe { generated::bpf_get_current_task() });
    code_changed(NoticeKind::EXEC);
}

#[inline(always)]
pub fn cloned(context: &impl EbpfContext, task: u64, clone_flags: u64) {
    let (Some(flags), Some(shared)) = (own_or_inherited_flags(), maps::shared()) else {
        return;
    };
    if clone_flags & CLONE_THREAD != 0 {
        *flags |= ProcessFlags::THREADED;
        if threads::enter(shared, task).is_none() {
            warn!(context, "no room for another thread of process {}", ids().0);
        }
    } else {
        debug!(context, "process {} forked", ids().0);
        if flags.has(ProcessFlags::FOLLOW)
            && let Some(child) = threads::enter(shared, task)
        {
            child.inherited = *flags;
        }
        announce(NoticeKind::FORK, (clone_flags & CLONE_VM) as u32);
    }
}

/// The first single step or return probe in a process faults in the kernel's page for them. That
/// fault is the probe's, so it comes off the thread's totals in advance.
#[inline(never)]
pub fn discount_step_page(thread: &mut Thread) {
    thread.step_page_mapped = 1;
    let Some(flags) = flags().filter(|flags| !flags.has(ProcessFlags::STEP_PAGE_MAPPED)) else {
        return;
    };
    *flags |= ProcessFlags::STEP_PAGE_MAPPED;
    for index in maps::events() {
        let faults = u64::from(config!(fault_counters) >> index & 1);
        Word::from_mut(&mut thread.counters[index].offset).add(faults.wrapping_neg());
    }
}
