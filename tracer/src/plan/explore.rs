//! Builds a [`Body`] by following control from a known entry.
//!
//! A breakpoint in the middle of an instruction, or in data, corrupts the target. So bytes count as
//! code only if control reaches them, or if their whole extent decodes from its start to its end
//! and nothing refers to it as data. Landing pads and unreadable `switch` tables need the latter.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    ops::Range,
};

use super::{
    arch,
    body::{Body, Edge, Node, Refusal, Transfer},
    callee::{Callee, Reputation},
    code::Code,
    instruction::{Destination, Flow, Instruction, Pointers, Switch},
};
use crate::resolve::Extent;

const MAX_INSTRUCTIONS: usize = 500_000;
/// How far before an indirect jump its table and its bound are looked for.
const SWITCH_REACH: usize = 16;
/// The most cases of a table that can lie in `.cold` parts.
const MAX_COLD_CASES: usize = 16;
/// The most padding between code and a table that follows it.
const ALIGNMENT: u64 = 16;

/// Code that is known to be reached and has yet to be decoded.
struct Lead {
    address: u64,
    edge: Option<Edge>,
    pointers: Pointers,
}

struct Explorer<'a> {
    code: &'a dyn Code,
    /// The entries of the functions being traced. Arriving at one is a tail call.
    entries: &'a BTreeSet<u64>,
    entry: u64,
    body: Body,
    by_address: BTreeMap<u64, usize>,
    /// The extents that the body has instructions in, by their start.
    parts: BTreeMap<u64, Extent>,
    leads: VecDeque<Lead>,
    /// The pointers that code found by sweeping most likely runs with.
    usual_pointers: Option<Pointers>,
}

/// The body at `entry`. `cold` names further parts of it.
pub fn explore(
    code: &dyn Code,
    entries: &BTreeSet<u64>,
    entry: u64,
    cold: &[u64],
) -> Result<Body, Refusal> {
    let mut explorer = Explorer {
        code,
        entries,
        entry,
        body: Body::default(),
        by_address: BTreeMap::new(),
        parts: BTreeMap::new(),
        leads: VecDeque::new(),
        usual_pointers: None,
    };
    explorer.follow(entry, Pointers::AT_ENTRY)?;
    if explorer.body.is_opaque {
        for &start in cold {
            explorer.part(start);
        }
    }
    explorer.sweep_parts()?;
    explorer.bar_overlaps();
    explorer.check_data_after_calls()?;
    Ok(explorer.body)
}

impl Explorer<'_> {
    fn follow(&mut self, address: u64, pointers: Pointers) -> Result<(), Refusal> {
        self.leads.push_front(Lead {
            address,
            edge: None,
            pointers,
        });
        while let Some(lead) = self.leads.pop_front() {
            if let Some(&index) = self.by_address.get(&lead.address) {
                let node = &mut self.body.nodes[index];
                node.sources.extend(lead.edge);
                self.body.is_inconsistent |= node.pointers.stack != lead.pointers.stack;
                continue;
            }
            let index = self.body.nodes.len();
            if index == MAX_INSTRUCTIONS {
                return Err(Refusal::TooLarge);
            }
            let instruction = arch::decode(self.code, lead.address).ok_or(Refusal::Undecodable)?;
            self.by_address.insert(lead.address, index);
            self.body.nodes.push(Node {
                instruction,
                pointers: lead.pointers,
                sources: lead.edge.into_iter().collect(),
                is_root: lead.edge.is_none(),
            });
            self.branch_out(index, instruction)?;
        }
        Ok(())
    }

    fn branch_out(&mut self, from: usize, instruction: Instruction) -> Result<(), Refusal> {
        let edge = Edge { from, taken: None };
        match instruction.flow {
            Flow::Next | Flow::SystemCall => self.go(edge, instruction.end()),
            Flow::Branch { target, .. } => {
                for (taken, address) in [(Some(true), target), (Some(false), instruction.end())] {
                    self.go(Edge { from, taken }, address);
                }
            }
            Flow::Jump(Destination::Direct(target)) => self.go(edge, target),
            Flow::Jump(destination) => self.jump_indirectly(edge, destination),
            Flow::Call(destination) => return self.call(edge, destination),
            Flow::Return | Flow::Stop => {}
        }
        Ok(())
    }

    /// The range of the extent around `address`, which thereby becomes a part of the body.
    fn part(&mut self, address: u64) -> Option<Range<u64>> {
        if let Some((_, known)) = self.parts.range(..=address).next_back()
            && known.range.contains(&address)
        {
            return Some(known.range.clone());
        }
        let extent = self.code.extent(address)?;
        let part = self.parts.entry(extent.range.start).or_insert(extent);
        Some(part.range.clone())
    }

    fn pointers_after(&self, edge: Edge) -> Pointers {
        let node = &self.body.nodes[edge.from];
        node.pointers.then(node.instruction.effect)
    }

    fn go(&mut self, edge: Edge, address: u64) {
        let pointers = self.pointers_after(edge);
        let here = self.part(self.body.nodes[edge.from].instruction.address);
        let stays = here.is_some_and(|part| part.contains(&address));
        let leaves = address != self.entry
            && (pointers.at_slot() && self.entries.contains(&address)
                || !stays && self.code.is_plt(address)
                || !stays && pointers.at_slot() && self.starts_a_function(address));
        if leaves {
            let callee = Callee::at(self.code, Destination::Direct(address));
            self.body.tail_calls.push(Transfer { edge, callee });
        } else {
            self.leads.push_front(Lead {
                address,
                edge: Some(edge),
                pointers,
            });
        }
    }

    fn starts_a_function(&self, address: u64) -> bool {
        match self.code.name_at(address) {
            Some(name) => !name.contains(".cold"),
            None => self
                .code
                .extent(address)
                .is_some_and(|extent| extent.range.start == address),
        }
    }

    fn call(&mut self, edge: Edge, destination: Destination) -> Result<(), Refusal> {
        let Node {
            instruction,
            pointers,
            ..
        } = self.body.nodes[edge.from];
        let (here, next) = (self.part(instruction.address), instruction.end());
        if let (Destination::Direct(target), Some(part)) = (destination, &here)
            && (part.start + 1..part.end).contains(&target)
            && target != self.entry
            && self.code.name_at(target).is_none()
        {
            return Err(Refusal::CallsIntoItself);
        }
        let callee = Callee::at(self.code, destination);
        self.body.calls.push(Transfer { edge, callee });
        self.usual_pointers.get_or_insert(pointers);
        let inside = here.map_or_else(
            || !self.starts_a_function(next),
            |part| part.contains(&next),
        );
        // Last in the queue: the callee may never return, and then what follows has other sources.
        if callee.may_return() && inside {
            self.leads.push_back(Lead {
                address: next,
                edge: Some(edge),
                pointers,
            });
        }
        Ok(())
    }

    fn jump_indirectly(&mut self, edge: Edge, destination: Destination) {
        let pointers = self.pointers_after(edge);
        let switch = (destination == Destination::Computed)
            .then(|| arch::switch(self.code, &self.path_to(edge.from)))
            .flatten();
        let stays = match switch {
            Some(Switch::Cases(cases)) if self.are_cases(edge, &cases) => {
                let cases = BTreeSet::from_iter(cases);
                return cases.into_iter().for_each(|case| self.go(edge, case));
            }
            Some(Switch::Unreadable) => true,
            _ => pointers.stack.is_some() && !pointers.at_slot(),
        };
        if stays || !pointers.at_slot() {
            self.body.is_opaque = true;
            self.usual_pointers = Some(pointers);
        }
        if !stays {
            self.body.tail_calls.push(Transfer {
                edge,
                callee: Callee::at(self.code, destination),
            });
        }
    }

    /// The addresses of an instruction and of those that fall through to it, the latest first.
    fn path_to(&self, index: usize) -> Vec<u64> {
        let nodes = &self.body.nodes;
        std::iter::successors(Some(&nodes[index]), |node| {
            let source = &nodes[node.sources.first()?.from];
            (source.instruction.end() == node.instruction.address).then_some(source)
        })
        .take(SWITCH_REACH)
        .map(|node| node.instruction.address)
        .collect()
    }

    /// Whether a table's entries are believable: some in the jump's own extent, and any others on
    /// an instruction of a `.cold` part.
    fn are_cases(&mut self, edge: Edge, cases: &[u64]) -> bool {
        let Some(own) = self.part(self.body.nodes[edge.from].instruction.address) else {
            return false;
        };
        let (inside, outside): (BTreeSet<u64>, BTreeSet<u64>) =
            cases.iter().partition(|case| own.contains(case));
        // Clang points a case that cannot happen at the function's end.
        let on_instruction = |&case: &u64| {
            let swept = self
                .code
                .extent(case)
                .and_then(|extent| self.sweep(extent.range));
            case != own.end && swept.is_some_and(|all| all.iter().any(|each| each.address == case))
        };
        !inside.is_empty() && outside.len() <= MAX_COLD_CASES && outside.iter().all(on_instruction)
    }

    /// All instructions of an extent, if it is nothing but instructions.
    fn sweep(&self, range: Range<u64>) -> Option<Vec<Instruction>> {
        let mut instructions = Vec::new();
        let mut address = range.start;
        while address < range.end && instructions.len() < MAX_INSTRUCTIONS {
            let instruction = arch::decode(self.code, address)?;
            if instruction
                .data
                .is_some_and(|data| (range.start + 1..range.end).contains(&data))
            {
                return None;
            }
            address = instruction.end();
            instructions.push(instruction);
        }
        (address == range.end).then_some(instructions)
    }

    /// Adds the code that only the unwinder or an unreadable table leads to.
    fn sweep_parts(&mut self) -> Result<(), Refusal> {
        let mut swept = BTreeSet::new();
        while let Some(range) = self
            .parts
            .values()
            .filter(|part| self.body.is_opaque || part.has_landing_pads)
            .map(|part| part.range.clone())
            .find(|range| swept.insert(range.start))
        {
            self.sweep_part(range)?;
        }
        if self.body.is_opaque && swept.is_empty() {
            return Err(Refusal::DataInCode);
        }
        Ok(())
    }

    fn sweep_part(&mut self, range: Range<u64>) -> Result<(), Refusal> {
        let mut restarts = false;
        for instruction in self.sweep(range).ok_or(Refusal::DataInCode)? {
            // The way from Go's stack growth back to the entry lies before the call begins.
            if restarts || self.grows_stack(&instruction) {
                restarts = !matches!(instruction.flow, Flow::Jump(_));
                continue;
            }
            let address = instruction.address;
            let is_new =
                !self.by_address.contains_key(&address) && !self.entries.contains(&address);
            if is_new && !instruction.padding {
                self.follow(address, self.usual_pointers.unwrap_or(Pointers::AT_ENTRY))?;
            }
        }
        Ok(())
    }

    fn grows_stack(&self, instruction: &Instruction) -> bool {
        let Flow::Call(destination) = instruction.flow else {
            return false;
        };
        Callee::at(self.code, destination).reputation == Reputation::GrowsStack
    }

    /// Keeps probes off instructions that start inside others.
    fn bar_overlaps(&mut self) {
        let nodes = &mut self.body.nodes;
        let mut covered_to = 0;
        for (&address, &index) in &self.by_address {
            // glibc jumps past a `lock` prefix when there is one thread.
            if address < covered_to {
                nodes[index].instruction.probe = None;
            }
            covered_to = covered_to.max(nodes[index].instruction.end());
        }
    }

    /// Refuses a body in which a table was taken for code, after a call that does not return.
    fn check_data_after_calls(&self) -> Result<(), Refusal> {
        let nodes = &self.body.nodes;
        let data: BTreeSet<u64> = nodes
            .iter()
            .filter_map(|node| node.instruction.data)
            .collect();
        for call in &self.body.calls {
            let next = nodes[call.edge.from].instruction.end();
            let mut nearby = data.range(next..next.saturating_add(ALIGNMENT));
            if nearby.any(|&data| data != self.entry && self.by_address.contains_key(&data)) {
                return Err(Refusal::DataInCode);
            }
        }
        Ok(())
    }
}
