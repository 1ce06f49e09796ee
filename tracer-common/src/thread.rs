//! What the kernel side keeps for each thread of the target.

use bytemuck::{Pod, Zeroable};

use crate::{Control, Debt, Frame, Hits, MAX_COUNTERS, ProcessFlags, Truncated, Validity};

/// A thread's share of one per-CPU perf event.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Counter {
    /// Off a CPU, the thread's total. On one, what must be added to the event's value to get it.
    pub offset: u64,
    /// When the event last failed to read.
    pub failed_at: u64,
}

/// Where a thread's time went, in nanoseconds.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Usage {
    /// On a CPU.
    pub cpu_time: u64,
    /// In probes, by their calibrated cost.
    pub probe_time: u64,
    /// On a CPU while a window was open.
    pub window_cpu_time: u64,
    /// In probes while a window was open.
    pub window_probe_time: u64,
}

/// One thread. All zeroes is a thread of which nothing is known yet.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Thread {
    /// When it first hit a probe. Thread ids are reused; this tells their holders apart.
    pub born: u64,
    /// Mixed into its slots' tags, so that processes with equal stack addresses differ.
    pub address_space: u64,
    /// Its process.
    pub pid: u32,
    /// Its id.
    pub tid: u32,
    /// When it came onto its CPU, or zero while it is off.
    pub running_since: u64,
    /// [`Window::clock`](crate::Window::clock) at that moment.
    pub window_clock: u64,
    /// Its totals. The two CPU times stand as of `running_since`.
    pub usage: Usage,
    /// Nanoseconds off a CPU after leaving it while still runnable.
    pub preempted_time: u64,
    /// When it last left one in that way, or zero if it went to sleep.
    pub preempted_at: u64,
    /// Times that it left a CPU.
    pub switches: u32,
    /// Times that it came back on another one.
    pub migrations: u32,
    /// Its probe work.
    pub hits: Hits,
    /// The CPU that it last left.
    pub last_cpu: u32,
    /// The generation of the link that last ran for it.
    pub last_generation: u32,
    /// The address at which that link ran, with a mark of the function for a return probe.
    pub last_address: u64,
    /// The slot and the function whose next arrival continues a call, as a tag. The probes may come
    /// off before that arrival, so this can stand for long.
    pub repeat: u64,
    /// The tag of the slot whose next arrival has been counted already. So can this.
    pub counted: u64,
    /// When it last switched fibers.
    pub fiber_switched_at: u64,
    /// When it was last found on or off a CPU without the scheduler's tracepoint having said so.
    pub missed_switch_at: u64,
    /// Nonzero once its process is known to have touched the kernel's single-step page.
    pub step_page_mapped: u64,
    /// For the first thread of a child that is to be traced, its process's flags.
    pub inherited: ProcessFlags,
    /// The function of its innermost open call, or zero. That call may have left unseen.
    pub innermost: u16,
    /// The low bits of the generation of the link that set `counted`.
    pub counted_in: u16,
    /// That call's tag.
    pub innermost_tag: u64,
    /// That call's slot.
    pub innermost_slot: u64,
    /// A word through which its programs pass values that the verifier is not to follow.
    pub scratch: u64,
    /// What it has taken from the overhead budget.
    pub debt: Debt,
    /// Its share of the perf events.
    pub counters: [Counter; MAX_COUNTERS],
}

impl Truncated for Thread {
    const PER_COUNTER: usize = size_of::<Counter>();
}

impl Thread {
    /// Whether this thread has run the call of `frame`, and no other fiber, since that began.
    #[inline(always)]
    pub fn ran_only(&self, frame: &Frame, control: &Control) -> bool {
        let began = frame.start.wall_time;
        let kept_its_fiber =
            self.fiber_switched_at < began && control.switches_watched_since.get() <= began;
        frame.thread == self.born && (frame.closed != 0 || kept_its_fiber)
    }

    /// Which values of a call that has run on this thread since `frame` are its own: none if
    /// other work may have got among them, and no counter that has had a break.
    #[inline(always)]
    pub fn validity(&self, frame: &Frame, control: &Control, counters: usize) -> Validity {
        let began = frame.start.wall_time;
        if !self.ran_only(frame, control) || frame.read == 0 || self.missed_switch_at > began {
            return Validity(0);
        }
        let mut valid = Validity::SCHEDULER;
        for counter in 0..counters.min(MAX_COUNTERS) {
            // The sign bit of each difference says "earlier". Branches here would double the
            // verifier's work for every counter.
            let read = self.counters[counter].failed_at.wrapping_sub(began);
            let counting = control.counting_since[counter].get().wrapping_sub(began);
            valid |= (((read & counting) >> 63) as u32) << counter;
        }
        Validity(valid)
    }

    /// Its totals up to `now`, when the windows' clock reads `window_clock`.
    #[inline(always)]
    pub fn usage_at(&self, now: u64, window_clock: u64) -> Usage {
        let mut usage = self.usage;
        if self.running_since != 0 {
            usage.cpu_time += now.saturating_sub(self.running_since);
            usage.window_cpu_time += window_clock.saturating_sub(self.window_clock);
        }
        usage
    }
}
