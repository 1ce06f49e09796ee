//! Tells why an event does not count here.

use std::io;

use super::counter::{Counter, is_lack};
use crate::metric::{Event, Source};

pub const STAYS_AT_ZERO: &str =
    "the counter opens but stays at zero, as under a hypervisor that only pretends to have it";

/// The counter that every PMU has.
fn cycles(cpus: &[u32]) -> io::Result<Counter> {
    Counter::open(&Event::defaults()[0], cpus)
}

/// Whether a counter would give zeroes that are not true. One that may truly be zero is trusted
/// unless the count of cycles stands still too.
pub fn is_dead(counter: &Counter, cpus: &[u32]) -> bool {
    let event = &counter.event;
    event.source == Source::Core
        && counter.stays_at_zero()
        && (event.always_moves() || cycles(cpus).is_ok_and(|it| it.stays_at_zero()))
}

/// Why the kernel refused to open an event.
pub fn explain(event: &Event, error: &io::Error, cpus: &[u32]) -> String {
    let reason = match (event.source, error.raw_os_error().unwrap_or(0)) {
        (_, libc::EACCES | libc::EPERM) => "kernel.perf_event_paranoid forbids it without root",
        (Source::Core, _) if is_lack(error) => {
            if cycles(cpus).is_ok() {
                "this CPU has no such counter"
            } else {
                "this machine exposes no hardware counters, like most virtual ones"
            }
        }
        (Source::Breakpoint, libc::ENOSPC) => "the CPU's debug registers are all in use",
        (Source::Breakpoint, libc::EINVAL) => {
            "the address must be a multiple of the length, and x86 watches `w` or `rw` but not `r`"
        }
        (Source::Other(_), libc::EINVAL) if event.user != event.kernel => {
            "its PMU cannot tell `:u` from `:k`"
        }
        _ => return error.to_string(),
    };
    reason.into()
}
