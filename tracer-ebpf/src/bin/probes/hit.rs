//! Does what the plan says at one site.

use tracer_common::{
    Arrive, Base, Cookie, Frame, GO_STACK_TOP, Gate, HitKind, Leave, MAX_FUNCTIONS, NoticeKind,
    Outcome, Shared, Side, Site, SiteFlags, Step, Tag,
};

use crate::{
    arch::{Registers, read_user},
    budget,
    frames::{Hit, Place, count_lost},
    maps::{self, SITES},
    processes,
    threads::{self, Moment},
};

/// The place of a return address.
#[derive(Clone, Copy)]
pub struct Slot {
    address: u64,
    /// The address or, in a goroutine, the distance from the top of its stack.
    position: u64,
    goroutine: u64,
}

impl Slot {
    #[inline(always)]
    pub fn at(registers: Registers, site: &Site, step: &Step) -> Self {
        let (stack, frame) = (registers.stack(), registers.frame());
        let base = if step.base == Base::FRAME {
            frame
        } else {
            stack
        };
        let address = base.wrapping_add_signed(step.offset.into());
        if !site.flags.has(SiteFlags::GO) {
            return Self::native(address);
        }
        let goroutine = registers.goroutine();
        let top = read_user(goroutine + GO_STACK_TOP);
        Self {
            address,
            position: top.wrapping_sub(address),
            goroutine,
        }
    }

    #[inline(always)]
    fn native(address: u64) -> Self {
        Self {
            address,
            position: address,
            goroutine: 0,
        }
    }

    /// The tag that all calls at this slot share.
    #[inline(always)]
    pub fn tag(&self, hit: &Hit) -> u64 {
        self.position.wrapping_mul(0x9e37_79b9_7f4a_7c15)
            ^ self.goroutine.wrapping_mul(0xc2b2_ae3d_27d4_eb4f)
            ^ hit.thread.address_space.wrapping_mul(0x1656_67b1_9e37_79f9)
            | 1
    }
}

/// Narrows a slot's tag to one function.
#[inline(always)]
fn own_tag(slot: u64, function: u16) -> u64 {
    slot ^ (u64::from(function) + 1) << 1
}

/// The calls at one slot that a site acts on. Both tags lie in one bucket.
#[derive(Clone, Copy)]
struct Selection {
    slot: u64,
    /// The tag of the calls that exit sites end.
    shared: u64,
    /// The tag of a call that only its own return probe ends.
    own: u64,
}

impl Selection {
    #[inline(always)]
    fn new(slot: u64, site: &Site, shared: bool, own: bool) -> Self {
        Self {
            slot,
            shared: if shared { slot } else { Tag::NONE },
            own: if own {
                own_tag(slot, site.function)
            } else {
                Tag::NONE
            },
        }
    }

    /// The places that such a call can have.
    #[inline(always)]
    fn places(self, shared: &'static Shared) -> impl Iterator<Item = Place> {
        Place::all_for(shared, self.slot)
    }

    /// The tag of the call in a place, if it is one of these.
    #[inline(always)]
    fn tag_in(self, place: Place) -> Option<u64> {
        Some(place.tag()).filter(|&tag| tag == self.shared || tag == self.own)
    }
}

#[inline(always)]
pub fn at_site(registers: Registers, looks_inside: bool) -> Option<()> {
    let cookie: Cookie = bytemuck::cast(registers.cookie());
    let index = cookie.site & !Cookie::RETURN;
    let (shared, site) = (maps::shared()?, SITES.get(index)?);
    let returning = cookie.site & Cookie::RETURN != 0;
    let side = &site.sides[(site.taken_when >> registers.conditions()) as usize & 1];
    let Some(thread) = threads::current(shared) else {
        if !returning && side.arrive.has(Arrive::OPEN) {
            count_lost(shared, site.function);
        }
        return None;
    };

    // While one link replaces another, a trap runs both, and the kernel runs the newer first.
    // After a tail call, the return probes of several functions run at one address.
    let owner = (u64::from(site.function) << 48) + 1;
    let address = registers.address() + if returning { owner } else { 0 };
    if thread.last_address == address && cookie.generation < thread.last_generation {
        return None;
    }
    (thread.last_address, thread.last_generation) = (address, cookie.generation);

    let moment = Moment::of(thread);
    let kind = if returning {
        HitKind::RETURN
    } else {
        site.kind
    };
    let cost = budget::count(shared, thread, kind);
    let mut hit = Hit {
        shared,
        thread,
        moment,
        kind,
        cost,
        returned_to: 0,
        looks_inside,
    };
    if !returning {
        hit.note(site);
        hit.end_phase(registers, site);
        hit.arrive(registers, site, side);
        hit.begin_phase(registers, site);
    }
    hit.leave(registers, site, side);
    if hit.thread.step_page_mapped == 0
        && (site.kind == HitKind::STEPPED || site.has_return_probe())
    {
        processes::discount_step_page(hit.thread);
    }
    budget::charge(shared, hit.thread, moment.now, index, hit.cost);
    Some(())
}

impl Hit {
    /// Acts on what a site means for the whole thread or process.
    #[inline(always)]
    fn note(&mut self, site: &Site) {
        if site.flags.has(SiteFlags::SWITCH) {
            if self.thread.fiber_switched_at == 0 {
                self.shared.control.switches_seen.set(1);
            }
            self.thread.fiber_switched_at = self.moment.now;
            self.thread.innermost = 0;
        }
        if site.flags.has(SiteFlags::LOADER) {
            processes::code_changed(NoticeKind::LOADER);
        }
    }

    #[inline(always)]
    fn arrive(&mut self, registers: Registers, site: &Site, side: &Side) {
        if side.arrive == Arrive::default() {
            return;
        }
        let slot = Slot::at(registers, site, &side.arrive_at);
        let tag = slot.tag(self);
        let repeats = self.thread.repeat == own_tag(tag, site.function);
        if repeats {
            self.thread.repeat = 0;
        }
        if side.arrive.has(Arrive::COUNT) {
            self.count(registers, site, tag);
        }
        let closed = site.flags.has(SiteFlags::RETURNS_OWN);
        let earlier = Selection::new(tag, site, side.arrive.has(Arrive::BARRIER), closed);

        // The slot is being used anew, so its calls have left unseen unless they handed over.
        // One that a watchpoint follows may have lost the probe that would say so.
        let mut continues = repeats;
        for place in earlier.places(self.shared) {
            let Some(tag) = earlier.tag_in(place) else {
                continue;
            };
            let Some(frame) = place.frame() else { continue };
            if frame.handed_over != 0 || self.is_watched(place, frame) {
                frame.handed_over = 0;
                continues |= frame.function == site.function;
            } else if place.claim(tag) {
                self.finish(place, Outcome::UNWOUND, 0);
            }
        }
        if side.arrive.has(Arrive::OPEN)
            && !continues
            && let Some(period) = self.admits(site.function)
        {
            self.open(
                registers,
                site,
                side,
                &slot,
                if closed { earlier.own } else { tag },
                period,
            );
        }
    }

    /// Whether a call that begins now is traced, and in which sampling period.
    #[inline(always)]
    fn admits(&self, function: u16) -> Option<u16> {
        let control = &self.shared.control;
        let state = &self.shared.functions[usize::from(function) % MAX_FUNCTIONS];
        match Gate(state.gate.get()) {
            Gate::OPEN => Some(0),
            Gate::WINDOWS if control.window().contains(self.moment.now) => {
                Some(control.period.get() as u16)
            }
            _ => None,
        }
    }

    #[inline(always)]
    fn open(
        &mut self,
        registers: Registers,
        site: &Site,
        side: &Side,
        slot: &Slot,
        tag: u64,
        period: u16,
    ) {
        let Some(place) = self.claim_free(tag) else {
            return count_lost(self.shared, site.function);
        };
        if let Some(frame) = place.frame() {
            frame.slot = slot.position;
            frame.goroutine = slot.goroutine;
            // A return probe learns the caller for free.
            frame.closed = site.flags.has(SiteFlags::RETURNS_OWN).into();
            frame.caller = if frame.closed != 0 {
                0
            } else {
                registers.caller(slot.address)
            };

            (frame.function, frame.period) = (site.function, period);
            (frame.entry, frame.skipped) = (site.kind, side.arrive_at.skipped);
            frame.is_phase = 0;
            self.forget_stale_count();
            self.nest(frame, tag);
            self.start(frame);
        }
        place.release(tag);
    }

    /// Makes a new call its thread's innermost, and notes in whose it began.
    #[inline(always)]
    fn nest(&mut self, frame: &mut Frame, tag: u64) {
        // A goroutine's slots count from the top of its stack, and so grow inwards.
        let is_inside = if frame.goroutine == 0 {
            frame.slot <= self.thread.innermost_slot
        } else {
            frame.slot >= self.thread.innermost_slot
        };
        let is_nested = self.thread.innermost != 0
            && is_inside
            && self.find_tagged(self.thread.innermost_tag).is_some();
        let thread = &mut *self.thread;
        (frame.parent, frame.parent_tag, frame.parent_slot) = if is_nested {
            (
                thread.innermost,
                thread.innermost_tag,
                thread.innermost_slot,
            )
        } else {
            (0, 0, 0)
        };
        (
            thread.innermost,
            thread.innermost_tag,
            thread.innermost_slot,
        ) = (frame.function, tag, frame.slot);
    }

    #[inline(always)]
    fn leave(&mut self, registers: Registers, site: &Site, side: &Side) {
        let (leave, skipped, calls);
        if self.kind == HitKind::RETURN {
            let tag = Slot::native(registers.stack() - Registers::POPPED).tag(self);
            let (shared, own) = (SiteFlags::RETURNS_SLOT, SiteFlags::RETURNS_OWN);
            (leave, skipped) = (Leave::EXIT, 0);
            calls = Selection::new(tag, site, site.flags.has(shared), site.flags.has(own));
            self.returned_to = registers.address();
        } else if side.leave != Leave::default() {
            let tag = Slot::at(registers, site, &side.leave_at).tag(self);
            (leave, skipped) = (side.leave, side.leave_at.skipped);
            calls = Selection::new(tag, site, true, false);
        } else {
            return;
        }
        if leave.has(Leave::REPEAT) {
            self.thread.repeat = own_tag(calls.slot, side.repeats);
        }
        if leave.has(Leave::COUNTED) {
            self.skip_next_count(calls.slot);
        }
        if leave.has(Leave::HAND_OVER) {
            for place in calls.places(self.shared) {
                if calls.tag_in(place).is_some()
                    && let Some(frame) = place.frame()
                {
                    frame.handed_over = 1;
                }
            }
        } else if leave.has(Leave::EXIT | Leave::UNFOLLOWED) {
            let outcome = if leave.has(Leave::EXIT) {
                Outcome::MEASURED
            } else {
                Outcome::UNFOLLOWED
            };
            let outcome = Outcome(self.blur(outcome.0.into()) as u8);
            // A tail call is the last phase.
            self.finish_phase(calls.slot, outcome);
            for place in calls.places(self.shared) {
                if calls.tag_in(place).is_some_and(|tag| place.claim(tag)) {
                    self.finish(place, outcome, skipped);
                }
            }
        }
    }
}
