//! The calls that have begun and not ended, as user space sees them.

use std::{io, os::fd::OwnedFd};

use perf_event_open_sys::bindings::HW_BREAKPOINT_RW;
use tracer_common::{Frame, Tag, WAYS, WatchCookie, Word};

use super::{
    counters,
    kernel::Kernel,
    sys::{self, Scope},
};

/// A copy of a frame that was in use when it was read.
#[derive(Clone, Copy, Debug)]
pub struct OpenCall {
    /// The copy.
    pub frame: Frame,
    index: u32,
    tag: u64,
}

impl OpenCall {
    /// Whether both are copies of one call.
    pub fn is(&self, other: &Self) -> bool {
        (self.index, self.frame.start.wall_time) == (other.index, other.frame.start.wall_time)
    }
}

impl Kernel {
    fn tags(&self) -> &[Word] {
        self.shared().tags.as_flattened()
    }

    /// The calls that are open now, and whether any more are just beginning or ending.
    pub fn open_calls(&self) -> (Vec<OpenCall>, bool) {
        let (mut calls, mut busy) = (Vec::new(), false);
        for (index, tag) in (0u32..).zip(self.tags()) {
            match tag.get() {
                Tag::FREE => {}
                Tag::BUSY => busy = true,
                tag => calls.extend(self.map("FRAMES").get(index).map(|frame| OpenCall {
                    frame,
                    index,
                    tag,
                })),
            }
        }
        (calls, busy)
    }

    /// Whether that very call is still open.
    pub fn is_open(&self, call: &OpenCall) -> bool {
        let frame: Option<Frame> = self.map("FRAMES").get(call.index);
        self.tags()[call.index as usize].get() == call.tag
            && frame.is_some_and(|frame| frame.start.wall_time == call.frame.start.wall_time)
    }

    /// Takes a call out of the table, unless it has ended meanwhile. The caller then accounts for it.
    pub fn take(&self, call: &OpenCall) -> bool {
        let tag = &self.tags()[call.index as usize];
        self.is_open(call) && tag.swap_if(call.tag, Tag::FREE)
    }

    /// Follows a call to its end by a watchpoint on its return address, in thread `tid`, for as
    /// long as the result is kept.
    pub fn watch(&self, call: &OpenCall, tid: u32) -> io::Result<OwnedFd> {
        // Elsewhere the return address is loaded some instructions before the return.
        if !cfg!(target_arch = "x86_64")
            || call.frame.goroutine != 0
            || call.frame.caller == 0 && call.frame.closed == 0
        {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let mut attributes = counters::breakpoint(call.frame.slot, 8, HW_BREAKPOINT_RW);
        attributes.__bindgen_anon_1.sample_period = 1;
        attributes.set_exclude_kernel(1);
        let event = sys::open_event(attributes, Scope::Thread(tid))?;
        let cookie = WatchCookie {
            frame: call.index,
            began: call.frame.start.wall_time as u32,
        };
        let link = sys::link_event(self.program("on_watchpoint"), event, bytemuck::cast(cookie))?;
        self.shared().watched[call.index as usize / WAYS].set(call.frame.start.wall_time);
        Ok(link)
    }
}

/// Opens an event that does nothing. The machine's first per-thread event waits for a grace period,
/// so while this one is kept, a watchpoint opens at once.
pub fn prepare_watchpoints() -> io::Result<OwnedFd> {
    use perf_event_open_sys::bindings::{PERF_COUNT_SW_DUMMY, PERF_TYPE_SOFTWARE, perf_event_attr};
    let mut attributes = perf_event_attr {
        type_: PERF_TYPE_SOFTWARE,
        config: PERF_COUNT_SW_DUMMY.into(),
        ..Default::default()
    };
    attributes.set_disabled(1);
    sys::open_event(attributes, Scope::Thread(std::process::id()))
}
