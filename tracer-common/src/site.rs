//! What the BPF program does at one probed instruction.
//!
//! A call is known by its *slot*: the place of its return address on the stack. Functions that
//! tail-call one another share a slot, and one return ends them all.

use bytemuck::{Pod, Zeroable};

use crate::{bits, codes};

codes! {
    /// The classes of probe work. Each has its own calibrated cost.
    HitKind(u8) {
        /// A trap on an instruction that the kernel emulates.
        EMULATED = 0,
        /// A trap on an instruction that the kernel single-steps.
        STEPPED = 1,
        /// Arming a return probe, and its trap.
        RETURN = 2,
        /// Opening a frame and writing its record, on top of the traps.
        RECORD = 3,
    }
}

impl HitKind {
    /// How many kinds there are.
    pub const COUNT: usize = 4;

    /// The kind's place in a table, within bounds that the verifier can see.
    #[inline(always)]
    pub fn index(self) -> usize {
        self.0 as usize % Self::COUNT
    }
}

codes! {
    /// The register from which a site finds the slot.
    Base(u8) {
        /// The stack pointer.
        STACK = 0,
        /// The frame pointer.
        FRAME = 1,
    }
}

bits! {
    /// What happens near a function's first instruction.
    Arrive(u8) {
        /// Calls at this slot that did not hand over have left unseen: count them as unwound.
        BARRIER = 1,
        /// A call of the site's function begins.
        OPEN = 2,
        /// The call adds to the thread's tallies.
        COUNT = 4,
    }
}

bits! {
    /// What happens where control leaves a function.
    Leave(u8) {
        /// The calls at this slot return.
        EXIT = 1,
        /// They go on in a function whose exits are probed.
        HAND_OVER = 2,
        /// They go on where no probe can follow.
        UNFOLLOWED = 4,
        /// The next arrival at this slot continues a call of [`Side::repeats`], and opens none.
        REPEAT = 8,
        /// The next arrival at this slot has been counted already.
        COUNTED = 16,
    }
}

bits! {
    /// Properties of a whole site.
    SiteFlags(u8) {
        /// The calls that open here are ended by this site's return probe alone.
        RETURNS_OWN = 1,
        /// This tail call's return probe ends the calls at its slot.
        RETURNS_SLOT = 2,
        /// Go code: its stack can move, so a slot is a goroutine and a depth.
        GO = 4,
        /// The thread is about to run another fiber or goroutine.
        SWITCH = 8,
        /// The dynamic loader has changed the list of objects.
        LOADER = 16,
        /// The traced function's latest callee has returned.
        ENDS_PHASE = 32,
        /// It calls another.
        BEGINS_PHASE = 64,
    }
}

/// Where a site finds the slot, and what it misses by not being on the first or last instruction.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Step {
    /// The slot's distance from `base`.
    pub offset: i32,
    /// The register that `offset` counts from.
    pub base: Base,
    /// The function's instructions that run before an entry site, or from an exit site on.
    pub skipped: u8,
    /// Unused.
    pub padding: [u8; 2],
}

/// A number that the program takes from the target's registers.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Operand {
    /// Added to the register.
    pub offset: i32,
    /// The register's place among the words that the kernel saves, from one. Zero reads as zero.
    pub register: u8,
    /// Nonzero if the sum is the address of the number.
    pub is_address: u8,
    /// Unused.
    pub padding: [u8; 2],
}

/// What a site does on one outcome of its branch.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Side {
    /// The slot for `arrive`.
    pub arrive_at: Step,
    /// The slot for `leave`.
    pub leave_at: Step,
    /// Done first.
    pub arrive: Arrive,
    /// Done second.
    pub leave: Leave,
    /// For [`Leave::REPEAT`], the function.
    pub repeats: u16,
}

/// One probed instruction, with every role that it has.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Site {
    /// A truth table over the CPU's condition flags: bit `n` tells whether the branch is taken
    /// when they pack to `n`. Zero for an instruction that is no conditional branch.
    pub taken_when: u32,
    /// The function whose calls open here.
    pub function: u16,
    /// Emulated or single-stepped.
    pub kind: HitKind,
    /// Properties of the whole site.
    pub flags: SiteFlags,
    /// Not taken, then taken.
    pub sides: [Side; 2],
    /// For a phase, the slot of the call that it is a part of.
    pub phase_at: Step,
    /// Where the phase that begins here leads.
    pub callee: Operand,
    /// One bit for each counter that [`Arrive::COUNT`] adds one to.
    pub tallies: u16,
    /// Likewise for the product of `size`.
    pub sums: u16,
    /// The factors of an allocation's size.
    pub size: [Operand; 2],
}

impl Site {
    /// The size without the fields for phases and tallies, which most traces do not store.
    pub const PLAIN_SIZE: usize = core::mem::offset_of!(Self, phase_at);

    /// Whether the site also carries a return probe.
    #[inline(always)]
    pub fn has_return_probe(&self) -> bool {
        self.flags
            .has(SiteFlags::RETURNS_OWN | SiteFlags::RETURNS_SLOT)
    }
}

/// The value attached to each probe.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Cookie {
    /// The index into the table of sites, with [`Self::RETURN`] set on a return probe.
    pub site: u32,
    /// Grows with each attach. While a new link replaces an old one, both run on one trap.
    pub generation: u32,
}

impl Cookie {
    /// Marks a return probe.
    pub const RETURN: u32 = 1 << 31;
}

/// The value attached to a watchpoint on one call's slot.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct WatchCookie {
    /// The call's index in the table of frames.
    pub frame: u32,
    /// The low half of its start time, which tells it from a later call at that index.
    pub began: u32,
}
