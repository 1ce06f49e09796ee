//! What happens inside a traced call: its phases, and the calls that are only counted.

use tracer_common::{Outcome, Site, SiteFlags};

use crate::{
    arch::Registers,
    frames::{Hit, Place},
    hit::Slot,
    maps::{self, config},
};

/// Turns a slot's tag into that of its call's phase. No function's own tag differs in this bit.
const PHASE: u64 = 1 << 20;

impl Hit {
    #[inline(always)]
    fn has_phases(&self) -> bool {
        self.looks_inside && config!(phases) != 0
    }

    #[inline(always)]
    fn has_tallies(&self) -> bool {
        self.looks_inside && config!(counters) != config!(events)
    }

    /// Keeps the next arrival at a slot out of the tallies.
    #[inline(always)]
    pub fn skip_next_count(&mut self, slot: u64) {
        if self.has_tallies() {
            self.thread.counted = slot;
            self.thread.counted_in = self.thread.last_generation as u16;
        }
    }

    /// A call that begins under other links must not pay for an arrival that no probe saw.
    #[inline(always)]
    pub fn forget_stale_count(&mut self) {
        if self.has_tallies() && self.thread.counted_in != self.thread.last_generation as u16 {
            self.thread.counted = 0;
        }
    }

    #[inline(always)]
    pub fn count(&mut self, registers: Registers, site: &Site, slot: u64) {
        if !self.has_tallies() {
            return;
        }
        if self.thread.counted == slot {
            self.thread.counted = 0;
            return;
        }
        let [each, times] = &site.size;
        let size = registers.value(each).wrapping_mul(if times.register == 0 {
            1
        } else {
            registers.value(times)
        });
        for index in maps::tallies() {
            let amount =
                u64::from(site.tallies >> index & 1) + u64::from(site.sums >> index & 1) * size;
            let tally = &mut self.thread.counters[index].offset;
            *tally = tally.wrapping_add(amount);
        }
    }

    #[inline(always)]
    pub fn end_phase(&mut self, registers: Registers, site: &Site) {
        if self.has_phases()
            && site
                .flags
                .has(SiteFlags::ENDS_PHASE | SiteFlags::BEGINS_PHASE)
        {
            let outcome = if site.flags.has(SiteFlags::ENDS_PHASE) {
                Outcome::MEASURED
            } else {
                Outcome::UNWOUND
            };
            self.finish_phase(Slot::at(registers, site, &site.phase_at).tag(self), outcome);
        }
    }

    /// Ends the phase of the call whose slot has this tag, if it is in one.
    #[inline(always)]
    pub fn finish_phase(&mut self, slot: u64, outcome: Outcome) {
        if self.has_phases()
            && let Some(place) = self.find_tagged(slot ^ PHASE)
            && place.claim(slot ^ PHASE)
        {
            self.finish(place, outcome, 0);
        }
    }

    /// A phase is traced only if its call is.
    #[inline(always)]
    pub fn begin_phase(&mut self, registers: Registers, site: &Site) -> Option<()> {
        if !self.has_phases() || !site.flags.has(SiteFlags::BEGINS_PHASE) {
            return None;
        }
        let tag = Slot::at(registers, site, &site.phase_at).tag(self);
        let is_own = |place: Place| {
            place
                .frame()
                .is_some_and(|frame| frame.function == site.function)
        };
        let call = self
            .find(tag, |place| place.tag() == tag && is_own(place))?
            .frame()?;
        let place = self.claim_free(tag)?;
        if let Some(frame) = place.frame() {
            (frame.slot, frame.goroutine, frame.caller) =
                (call.slot, call.goroutine, registers.value(&site.callee));
            (frame.function, frame.period, frame.parent) = (call.function, call.period, 0);
            (frame.entry, frame.skipped, frame.closed, frame.is_phase) = (site.kind, 0, 0, 1);
            self.start(frame);
        }
        place.release(tag ^ PHASE);
        Some(())
    }
}
