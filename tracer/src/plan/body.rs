//! The control flow graph of the code that one entry leads to, up to its tail calls.

use std::fmt;

use tracer_common::Base;

use super::{
    callee::{Callee, Reputation},
    instruction::{Destination, Flow, Instruction, Pointers},
};

/// Why a function cannot be probed safely.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// Control reaches bytes that are no instruction.
    Undecodable,
    /// Code and data cannot be told apart.
    DataInCode,
    /// It calls into its own middle.
    CallsIntoItself,
    /// It is past a limit of the planner.
    TooLarge,
    /// The kernel accepts none of the instructions at its start.
    NoEntrySite,
    /// Likewise at one of its exits.
    NoExitSite,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Undecodable => "it holds bytes that are no instruction",
            Self::DataInCode => "data lies among its instructions, and a probe could land in it",
            Self::CallsIntoItself => "it calls into its own middle",
            Self::TooLarge => "it has over 500,000 instructions or 256 tail-call targets",
            Self::NoEntrySite => "the kernel cannot probe any instruction at its start",
            Self::NoExitSite => "the kernel cannot probe any instruction at one of its exits",
        })
    }
}

/// One way out of an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edge {
    /// The instruction's index.
    pub from: usize,
    /// For a conditional branch, which of its two ways.
    pub taken: Option<bool>,
}

/// One instruction in its place.
#[derive(Debug)]
pub struct Node {
    pub instruction: Instruction,
    /// The stack and frame pointers before it, counted from the entry.
    pub pointers: Pointers,
    /// The ways into it from this body.
    pub sources: Vec<Edge>,
    /// It is also reached from outside: by a call, or by the unwinder.
    pub is_root: bool,
}

impl Node {
    /// Whether a site may pass over it: it only moves registers or stack slots.
    pub fn is_skippable(&self) -> bool {
        let Instruction {
            flow,
            light,
            near_stack,
            ..
        } = self.instruction;
        // Without a frame pointer, that register points anywhere.
        let off_stack = near_stack.is_some_and(|place| place.base == Base::FRAME)
            && self.pointers.frame.is_none();
        flow == Flow::Next && light && !off_stack
    }
}

/// A call or a tail call.
#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    pub edge: Edge,
    pub callee: Callee,
}

/// The instructions that run from one entry on, `.cold` parts included. The entry is the first.
#[derive(Debug, Default)]
pub struct Body {
    pub nodes: Vec<Node>,
    pub calls: Vec<Transfer>,
    pub tail_calls: Vec<Transfer>,
    /// It has an indirect jump that may land on any of its instructions.
    pub is_opaque: bool,
    /// Two ways into one instruction disagree on the stack pointer.
    pub is_inconsistent: bool,
}

impl Body {
    pub fn entry(&self) -> u64 {
        self.nodes[0].instruction.address
    }

    /// The indices of its return instructions.
    pub fn returns(&self) -> impl Iterator<Item = usize> {
        (0..self.nodes.len()).filter(|&index| self.nodes[index].instruction.flow == Flow::Return)
    }

    /// The instructions that run exactly once from the entry on, up to the first that can branch.
    pub fn entry_block(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().enumerate().map_while(|(index, node)| {
            let straight = index == 0
                || node.sources
                    == [Edge {
                        from: index - 1,
                        taken: None,
                    }]
                    && self.nodes[index - 1].instruction.flow == Flow::Next;
            straight.then_some(node)
        })
    }

    /// Whether it is a short routine that leaves on another stack than it was called on.
    pub fn exchanges_stacks(&self) -> bool {
        let leaves = |node: &&Node| {
            matches!(
                node.instruction.flow,
                Flow::Return | Flow::Jump(Destination::Computed)
            )
        };
        self.nodes.len() < 100
            && self.calls.is_empty()
            && self
                .nodes
                .iter()
                .filter(leaves)
                .any(|node| node.pointers.stack.is_none())
    }

    /// For each instruction, whether it lies on a loop or between two. One that goes round only
    /// when memory has run out does not count.
    pub fn loops(&self) -> Vec<bool> {
        let mut successors = vec![Vec::new(); self.nodes.len()];
        let mut sources = successors.clone();
        let rare = self
            .calls
            .iter()
            .filter(|call| call.callee.reputation == Reputation::OutOfMemory);
        let rare = Vec::from_iter(rare.map(|call| call.edge));
        for (index, node) in self.nodes.iter().enumerate() {
            for edge in node.sources.iter().filter(|edge| !rare.contains(edge)) {
                successors[edge.from].push(index);
                sources[index].push(edge.from);
            }
        }
        let (after_a_loop, before_a_loop) =
            (peel(&sources, &successors), peel(&successors, &sources));
        after_a_loop
            .into_iter()
            .zip(before_a_loop)
            .map(|(after, before)| after && before)
            .collect()
    }
}

/// Removes the nodes that have no inputs until none is left, and tells which remain.
fn peel(inputs: &[Vec<usize>], outputs: &[Vec<usize>]) -> Vec<bool> {
    let mut waiting: Vec<usize> = inputs.iter().map(Vec::len).collect();
    let mut free: Vec<usize> = (0..waiting.len())
        .filter(|&node| waiting[node] == 0)
        .collect();
    while let Some(node) = free.pop() {
        for &next in &outputs[node] {
            waiting[next] -= 1;
            if waiting[next] == 0 {
                free.push(next);
            }
        }
    }
    waiting.into_iter().map(|inputs| inputs > 0).collect()
}
