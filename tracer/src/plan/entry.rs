//! Chooses the site at which a call is seen to begin.

use tracer_common::HitKind;

use super::{
    arch,
    body::{Body, Node, Refusal},
    callee::Reputation,
    code::Code,
    instruction::{Flow, Relative},
    probe::{Position, Why},
};

/// The most instructions that a cheaper site may leave out: a few nanoseconds' worth.
const MAX_SKIPPED: usize = 16;

/// The cheapest site that runs once in each call, before any real work.
///
/// A return probe replaces the word on top of the stack, so `at_slot` asks for a site at which
/// nothing has been pushed yet.
pub fn choose(code: &dyn Code, body: &Body, at_slot: bool) -> Result<Position, Refusal> {
    if let Some(position) = past_stack_check(body) {
        return Ok(position);
    }
    let block: Vec<&Node> = body
        .entry_block()
        .take_while(|node| node.pointers.stack.is_some() && (!at_slot || node.pointers.at_slot()))
        .take(u8::MAX.into())
        .collect();
    let light = block.iter().take_while(|node| node.is_skippable()).count();
    let cheap = block.iter().position(|node| node.instruction.is_emulated());
    let cheap =
        cheap.filter(|&at| at <= light.min(MAX_SKIPPED) && is_private(code, body, block[at]));
    let first = block
        .iter()
        .position(|node| node.instruction.probe.is_some());
    let at = cheap.or(first).ok_or(Refusal::NoEntrySite)?;
    let why = match block[at].instruction.probe {
        _ if at > light => Why::FirstAccepted,
        Some(HitKind::EMULATED) => Why::FirstEmulated,
        _ => Why::NoEmulatedEntry,
    };
    position(block[at], None, at, why).ok_or(Refusal::NoEntrySite)
}

fn position(node: &Node, taken: Option<bool>, skipped: usize, why: Why) -> Option<Position> {
    let slot = Relative::STACK.plus(node.pointers.stack?.offset.wrapping_neg());
    Position::new(&node.instruction, taken, slot, skipped, why)
}

/// Whether control reaches `node` only through the entry. Nothing jumps into a prologue.
fn is_private(code: &dyn Code, body: &Body, node: &Node) -> bool {
    let Node {
        instruction,
        pointers,
        ..
    } = node;
    let pushes =
        instruction.flow == Flow::Next && instruction.effect.stack != Some(Relative::STACK);
    instruction.address == body.entry()
        || pushes
        || !body.is_opaque
            && (!pointers.at_slot()
                || !arch::jumps_into(code, body.entry() + 1..=instruction.address))
}

/// A Go function whose stack is too small runs its prologue again. Its calls begin where the last
/// check of the stack has passed.
fn past_stack_check(body: &Body) -> Option<Position> {
    let grow = body
        .calls
        .iter()
        .find(|call| call.callee.reputation == Reputation::GrowsStack)?;
    let mut block = &body.nodes[grow.edge.from];
    while let [edge] = block.sources[..]
        && edge.taken.is_none()
        && !block.is_root
    {
        block = &body.nodes[edge.from];
    }
    let check = block
        .sources
        .iter()
        .filter(|edge| edge.taken == Some(true))
        .map(|edge| edge.from)
        .max()?;
    position(&body.nodes[check], Some(false), check, Why::PastStackCheck)
}
