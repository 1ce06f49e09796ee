//! Chooses the sites that look inside a call: around its callees, and on what is only counted.

use super::{
    arch,
    body::{Body, Edge, Node, Refusal, Transfer},
    code::Code,
    instruction::{Flow, Relative},
    probe::{Position, Probe, Role, Why},
};

/// The most instructions of a function that may be taken for the end of its callee.
const MAX_OVERRUN: usize = 8;

/// A site from which the slot of the running call is found.
fn within(node: &Node) -> Option<Position> {
    let from =
        |base: Relative, pointer: Option<Relative>| Some(base.plus(pointer?.offset.wrapping_neg()));
    let slot = from(Relative::STACK, node.pointers.stack)
        .or(from(Relative::FRAME, node.pointers.frame))?;
    Position::new(&node.instruction, None, slot, 0, Why::AroundCall)
}

/// The sites around each call that a body makes. A tail call ends with the function itself.
pub fn phases(code: &dyn Code, body: &Body) -> Vec<Probe> {
    let mut following = vec![None; body.nodes.len()];
    for (index, node) in body.nodes.iter().enumerate() {
        node.sources
            .iter()
            .filter(|it| it.taken.is_none())
            .for_each(|it| following[it.from] = Some(index));
    }
    let loops = body.loops();
    let end_of = |Edge { from, .. }: Edge| {
        let next = |&index: &usize| {
            following[index]
                .filter(|&next| body.nodes[index].is_skippable() && loops[next] == loops[index])
        };
        let after = std::iter::successors(following[from], next)
            .take(MAX_OVERRUN)
            .map(|index| &body.nodes[index]);
        let emulated = after.clone().filter(|node| node.instruction.is_emulated());
        emulated.chain(after).find_map(within)
    };
    let begin = |transfer: &Transfer| {
        let node = &body.nodes[transfer.edge.from];
        let callee = arch::callee(code, node.instruction.address).unwrap_or_default();
        Some(Probe {
            role: Role::Phase(callee),
            at: within(node)?,
        })
    };
    let returning = |transfer: &&Transfer| transfer.callee.may_return();
    let calls = body.calls.iter().filter(returning);
    let calls = calls.filter_map(|call| {
        Some([
            begin(call)?,
            Probe {
                role: Role::PhaseEnd,
                at: end_of(call.edge)?,
            },
        ])
    });
    let is_jump =
        |tail: &&Transfer| matches!(body.nodes[tail.edge.from].instruction.flow, Flow::Jump(_));
    calls
        .flatten()
        .chain(
            body.tail_calls
                .iter()
                .filter(returning)
                .filter(is_jump)
                .filter_map(begin),
        )
        .collect()
}

/// The site at which a function's arguments are still as its caller left them.
pub fn before_arguments(body: &Body) -> Result<Position, Refusal> {
    let first = body
        .entry_block()
        .find(|node| !node.instruction.padding && node.instruction.probe.is_some());
    let at = first.and_then(|node| {
        Position::new(
            &node.instruction,
            None,
            Relative::STACK,
            0,
            Why::BeforeArguments,
        )
        .filter(|_| node.pointers.at_slot())
    });
    at.ok_or(Refusal::NoEntrySite)
}
