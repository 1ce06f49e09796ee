//! Follows one call to its end after its probes have come off.
//!
//! A hardware watchpoint on the call's slot costs no other thread anything. The return reads the
//! slot, and whatever uses the stack after an unwinding writes it.

use tracer_common::{HitKind, NoticeKind, Outcome, WAYS, WatchCookie};

use crate::{
    arch::{Registers, read_user},
    budget,
    frames::{Hit, Place},
    maps, processes,
    threads::{self, Moment},
};

#[inline(always)]
pub fn slot_touched(registers: Registers) -> Option<()> {
    let cookie: WatchCookie = bytemuck::cast(registers.cookie());
    let shared = maps::shared()?;
    let place = Place::new(shared, cookie.frame as usize / WAYS, cookie.frame as usize);
    let (tag, frame) = (place.tag(), place.frame()?);
    if tag & 1 == 0 || frame.start.wall_time as u32 != cookie.began {
        // A probe has ended the call. Until the watchpoint goes, each use of the slot traps.
        processes::announce(NoticeKind::FOLLOWED, 0);
        return None;
    }
    // Under a return probe the slot holds the kernel's trampoline instead of the caller.
    let is_caller = |address| frame.closed != 0 || frame.caller == address;
    let stack = registers.stack();
    let outcome = if stack == frame.slot + Registers::POPPED && is_caller(registers.address()) {
        Outcome::MEASURED
    } else if stack < frame.slot && is_caller(read_user(frame.slot)) {
        // A backtrace has read it.
        return None;
    } else {
        Outcome::UNWOUND
    };
    let thread = threads::current(shared)?;
    let (moment, kind) = (Moment::of(thread), HitKind::RETURN);
    let cost = budget::count(shared, thread, kind);
    if place.claim(tag) {
        Hit {
            shared,
            thread,
            moment,
            kind,
            cost,
            returned_to: 0,
            looks_inside: false,
        }
        .finish(place, outcome, 0);
        processes::announce(NoticeKind::FOLLOWED, 0);
    }
    Some(())
}
