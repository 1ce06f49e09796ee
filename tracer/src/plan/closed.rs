//! Decides where a return probe is safe.
//!
//! A return probe replaces the return address. That kills the target if an unwinder, a fiber
//! switch or `setjmp` meets it. Code is *closed* if nothing that can run until it returns does any
//! of this.

use rustc_hash::FxHashMap;

use super::{
    bodies::Bodies,
    body::Body,
    callee::{Callee, Reputation},
    instruction::{Flow, Relative},
};

/// The longest chain of calls in closed code. Each link can hold one of the 64 return probes that
/// the kernel allows a thread, and signal handlers need some too.
const MAX_HEIGHT: u32 = 16;

/// Remembers which functions are closed.
#[derive(Default)]
pub struct Closure {
    /// The height of each closed function's call tree. One that is being examined counts as not
    /// closed, which rules out recursion.
    heights: FxHashMap<u64, Option<u32>>,
}

impl Closure {
    pub fn contains(&mut self, bodies: &mut Bodies, callee: Callee) -> bool {
        self.height(bodies, callee, 0).is_some()
    }

    fn height(&mut self, bodies: &mut Bodies, callee: Callee, depth: u32) -> Option<u32> {
        let address = match callee.reputation {
            Reputation::SelfContained | Reputation::Fatal => return Some(1),
            Reputation::Unknown if depth < MAX_HEIGHT => callee.address?,
            _ => return None,
        };
        if let Some(&known) = self.heights.get(&address) {
            return known;
        }
        self.heights.insert(address, None);
        let body = bodies
            .at(address)
            .ok()
            .filter(|body| keeps_to_itself(body))?;
        let mut height = 1;
        for transfer in body.calls.iter().chain(&body.tail_calls) {
            height = height.max(1 + self.height(bodies, transfer.callee, depth + 1)?);
        }
        let height = Some(height).filter(|&height| height <= MAX_HEIGHT);
        self.heights.insert(address, height);
        height
    }
}

/// Whether a body stays out of the kernel, leaves its return address alone, and leaves with the
/// stack pointer that it came with.
fn keeps_to_itself(body: &Body) -> bool {
    let leaves_cleanly = body.tail_calls.iter().all(|tail| {
        let node = &body.nodes[tail.edge.from];
        node.pointers.then(node.instruction.effect).at_slot()
    });
    let behaves = body.nodes.iter().all(|node| {
        let instruction = &node.instruction;
        let place = instruction
            .near_stack
            .and_then(|place| node.pointers.resolve(place));
        let is_slot = place.is_some_and(|Relative { offset, .. }| (0..8).contains(&offset));
        let restores_stack = instruction.effect.stack == instruction.near_stack;
        let popped_slot = node.pointers.stack.is_some_and(|stack| stack.offset > 0);
        match instruction.flow {
            Flow::SystemCall => false,
            Flow::Return => node.pointers.at_slot(),
            _ => (!is_slot || restores_stack) && !popped_slot,
        }
    });
    let is_known =
        |callee: Callee| callee.address.is_some() || callee.reputation != Reputation::Unknown;
    let callees_known = body
        .calls
        .iter()
        .chain(&body.tail_calls)
        .all(|each| is_known(each.callee));
    !body.is_inconsistent && leaves_cleanly && behaves && callees_known
}
