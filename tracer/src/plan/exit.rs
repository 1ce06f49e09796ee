//! Chooses the sites at which control is seen to leave a function.
//!
//! On x86-64 the kernel single-steps a `ret`, which costs many times what an emulated instruction does. So
//! the search walks back from it, over instructions that only restore registers, to the branches
//! that lead there. The sites that it finds form a cut: each way to the exit passes exactly one.

use super::{
    body::{Body, Edge, Node, Refusal},
    instruction::{Flow, Relative},
    probe::{Position, Why},
};

/// The most instructions that a cheaper site may leave out.
const MAX_SKIPPED: usize = 24;
/// The most instructions that one search visits.
const MAX_VISITS: usize = 256;

/// Finds cuts in one body.
pub struct Exits<'a> {
    body: &'a Body,
    loops: Vec<bool>,
    visits_left: usize,
    /// Whether any instruction may be left out, since no figure is taken at this exit.
    unmeasured: bool,
}

impl<'a> Exits<'a> {
    pub fn of(body: &'a Body) -> Self {
        Self {
            body,
            loops: body.loops(),
            visits_left: 0,
            unmeasured: false,
        }
    }

    /// The sites for a return instruction.
    pub fn for_return(&mut self, index: usize) -> Result<Vec<Position>, Refusal> {
        let instruction = &self.body.nodes[index].instruction;
        if instruction.is_emulated() {
            return Ok(Vec::from_iter(Position::new(
                instruction,
                None,
                Relative::STACK,
                1,
                Why::Emulated,
            )));
        }
        (self.visits_left, self.unmeasured) = (MAX_VISITS, false);
        self.before(index, Relative::STACK, 1)
            .ok_or(Refusal::NoExitSite)
    }

    /// The sites for a jump out of the function, or back to its entry.
    pub fn for_jump(&mut self, edge: Edge) -> Result<Vec<Position>, Refusal> {
        (self.visits_left, self.unmeasured) = (MAX_VISITS, true);
        let instruction = &self.body.nodes[edge.from].instruction;
        let slot = instruction
            .effect
            .resolve(Relative::STACK)
            .ok_or(Refusal::NoExitSite)?;
        let sites = if instruction.is_emulated() || edge.taken.is_some() {
            Position::new(instruction, edge.taken, slot, 0, Why::Emulated).map(|site| vec![site])
        } else {
            self.before(edge.from, slot, 1)
        };
        sites.ok_or(Refusal::NoExitSite)
    }

    /// A cut for every run of a node that the kernel does not emulate: earlier sites if one of
    /// them is cheap, or else the node itself. `slot` and `skipped` stand as of just before it.
    fn before(&mut self, index: usize, slot: Relative, skipped: usize) -> Option<Vec<Position>> {
        let Node {
            instruction,
            sources,
            is_root,
            ..
        } = &self.body.nodes[index];
        let itself = Position::new(instruction, None, slot, skipped, Why::NoEmulatedExit);
        self.visits_left = self.visits_left.saturating_sub(1);
        let searchable =
            !is_root && !self.body.is_opaque && skipped < MAX_SKIPPED && self.visits_left > 0;
        let earlier = searchable
            .then(|| {
                sources
                    .iter()
                    .map(|&edge| self.along(edge, slot, skipped + 1))
                    .collect()
            })
            .flatten()
            .map(|cuts: Vec<Vec<Position>>| cuts.concat());
        match earlier {
            Some(cut) if itself.is_none() || cut.iter().any(Position::is_emulated) => Some(cut),
            _ => itself.map(|site| vec![site]),
        }
    }

    /// A cut for every passage along an edge.
    fn along(&mut self, edge: Edge, slot: Relative, skipped: usize) -> Option<Vec<Position>> {
        let node = &self.body.nodes[edge.from];
        let instruction = &node.instruction;
        let slot = instruction.effect.resolve(slot)?;
        let passable = node.is_skippable() || self.unmeasured && instruction.flow == Flow::Next;
        match instruction.flow {
            // A probe in a loop would be paid for on every round.
            _ if self.loops[edge.from] => None,
            Flow::Call(_) => None,
            _ if instruction.is_emulated() => Some(vec![Position::new(
                instruction,
                edge.taken,
                slot,
                skipped,
                Why::LeadsToExit,
            )?]),
            _ if passable => self.before(edge.from, slot, skipped),
            _ => None,
        }
    }
}
