//! Reads code for the sake of profiles: where frames lie, where probes leave a thread, what calls what.

use std::{iter::successors, ops::Range};

use tracer_common::Base;

use super::{
    arch::{decode, describe},
    code::Code,
    instruction::{Destination, Flow, Instruction, Pointers},
};

/// No prologue has more instructions.
const PROLOGUE: usize = 32;
/// The lengths that a call instruction can have, the likeliest first.
const CALL_LENGTHS: &[u64] = if cfg!(target_arch = "x86_64") {
    &[5, 2, 3, 6, 7, 4, 8]
} else {
    &[4]
};

fn instructions(code: &dyn Code, range: Range<u64>) -> impl Iterator<Item = Instruction> {
    successors(decode(code, range.start), |it| decode(code, it.end()))
        .take_while(move |it| it.address < range.end)
}

fn target(instruction: &Instruction) -> Option<u64> {
    match instruction.flow {
        Flow::Branch { target, .. }
        | Flow::Jump(Destination::Direct(target))
        | Flow::Call(Destination::Direct(target)) => Some(target),
        _ => None,
    }
}

/// What a function's first instructions have done to the stack.
#[derive(Clone, Copy, Debug)]
pub struct Prologue {
    /// The bytes that they have taken, at least.
    pub depth: i64,
    /// Whether they have set up a frame pointer.
    pub has_frame: bool,
}

impl Prologue {
    /// From a function's start to an address in it.
    pub fn of(code: &dyn Code, range: Range<u64>) -> Self {
        let is_straight = |it: &Instruction| matches!(it.flow, Flow::Next | Flow::Branch { .. });
        let (mut pointers, mut depth) = (Pointers::AT_ENTRY, 0);
        for instruction in instructions(code, range)
            .take(PROLOGUE)
            .take_while(is_straight)
        {
            pointers = pointers.then(instruction.effect);
            let stack = pointers.stack.filter(|it| it.base == Base::STACK);
            depth = stack.map_or(depth, |it| it.offset.saturating_neg().max(0));
        }
        Self {
            depth,
            has_frame: pointers.frame.is_some(),
        }
    }
}

/// If a call returns to `address`, its target, or `None` for an indirect one.
pub fn call_before(code: &dyn Code, address: u64) -> Option<Option<u64>> {
    (CALL_LENGTHS.iter())
        .filter_map(|length| decode(code, address.checked_sub(*length)?))
        .find(|it| it.end() == address && matches!(it.flow, Flow::Call(_)))
        .map(|call| target(&call))
}

/// Where a thread's registers point while the kernel handles a probe at `site`: at the breakpoint or
/// just past it, and then wherever the instruction leads.
pub fn landings(code: &dyn Code, site: u64) -> impl Iterator<Item = u64> {
    let next = decode(code, site).into_iter();
    let next = next.flat_map(|it| target(&it).into_iter().chain([it.end()]));
    [site, site + 1].into_iter().chain(next)
}

/// Each instruction's address and text, in which `name` has replaced the targets of jumps and calls.
pub fn listing(
    code: &dyn Code,
    range: Range<u64>,
    name: impl Fn(u64) -> Option<String>,
) -> impl Iterator<Item = (u64, String)> {
    instructions(code, range).map(move |instruction| {
        let text = describe(code, instruction.address);
        let named = target(&instruction)
            .and_then(&name)
            .zip(text.rsplit_once(' '));
        let named = named.map(|(name, (operation, _))| format!("{operation} {name}"));
        (instruction.address, named.unwrap_or(text))
    })
}
