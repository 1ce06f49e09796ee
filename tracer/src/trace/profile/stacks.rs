//! Numbers a profile's symbols, locations and stacks, so that each is passed on once.

use std::{iter::successors, ops::Range, sync::Arc};

use rustc_hash::FxHashMap;

use super::Member;
use crate::{
    collect::{
        FunctionInfo,
        profile::{Batch, INCOMPLETE, KERNEL, Location, Stack, Symbol, Tick},
    },
    resolve::{Image, ObjectId},
    trace::roster::Roster,
    unwind::{Region, Unwinder},
};

/// With this many stacks, further samples are lost. They take about 100 MB.
const MAX_STACKS: usize = 1 << 21;

/// A symbol, and its addresses in the first process in which it was met.
pub struct Placed {
    pub symbol: Symbol,
    pub code: Option<(Arc<Image>, Range<u64>)>,
}

pub struct Node {
    pub stack: Stack,
    /// Whether a traced function is anywhere in it.
    is_traced: bool,
    /// Whether it is a reported stack, or the outer part of one.
    pub is_reported: bool,
    /// The reported samples that end here.
    pub samples: u64,
}

#[derive(Default)]
pub struct Stacks {
    /// What has not been passed on yet.
    pub batch: Batch,
    pub symbols: Vec<Placed>,
    pub locations: Vec<Location>,
    pub nodes: Vec<Node>,
    roster: Roster,
    /// The locations that stand for no code, by their name and their traced function.
    stand_ins: FxHashMap<(String, u16), u32>,
    symbol_ids: FxHashMap<(ObjectId, u64), u32>,
    location_ids: FxHashMap<(u32, u32), u32>,
    node_ids: FxHashMap<Stack, u32>,
}

impl Stacks {
    pub fn add_function(&mut self, id: u16, info: &FunctionInfo) {
        self.roster.add(id, info);
    }

    /// The stack of these addresses, the innermost first, unless there is no room.
    pub fn of(
        &mut self,
        member: &mut Member,
        frames: &[u64],
        is_complete: bool,
        in_kernel: bool,
    ) -> Option<u32> {
        if self.nodes.len() >= MAX_STACKS {
            return None;
        }
        let mut stack = (!is_complete).then(|| self.push_stand_in(None, INCOMPLETE, 0));
        for &address in frames.iter().rev() {
            let location = member.locations.entry(address);
            let location = *location.or_insert_with(|| self.locate(&mut member.unwinder, address));
            stack = Some(self.push(stack, location));
        }
        if in_kernel {
            Some(self.push_stand_in(stack, KERNEL, 0))
        } else {
            stack
        }
    }

    /// `stack` with a function that has left no frame, below the innermost frame at `caller`.
    pub fn insert(&mut self, stack: u32, caller: Option<u32>, function: u16) -> u32 {
        let outward = Vec::from_iter(self.outward(stack));
        let location = |id: u32| self.nodes[id as usize].stack.1;
        let inner = outward.iter().position(|&it| Some(location(it)) == caller);
        // Without the caller, all that is known of the stack ran inside the function.
        let inner = inner.unwrap_or(outward.len() - 1);
        let locations = Vec::from_iter(outward[..inner].iter().rev().map(|&it| location(it)));
        let name = self.roster.name(function).to_owned();
        let stack = self.push_stand_in(Some(outward[inner]), &name, function);
        (locations.into_iter()).fold(stack, |stack, it| self.push(Some(stack), it))
    }

    /// The id of each frame's function as a traced one, or zero.
    pub fn functions(&self, stack: u32) -> impl Iterator<Item = u16> {
        (self.outward(stack)).map(|it| self.function_at(self.nodes[it as usize].stack.1))
    }

    pub fn is_traced(&self, stack: u32) -> bool {
        self.nodes[stack as usize].is_traced
    }

    /// Adds a sample to the batch.
    pub fn report(&mut self, tick: Tick) {
        let Tick(_, _, stack, _, within) = tick;
        self.nodes[stack as usize].samples += u64::from(within.is_none());
        let mut next = Some(stack);
        while let Some(node) = next
            .map(|it| &mut self.nodes[it as usize])
            .filter(|it| !it.is_reported)
        {
            (node.is_reported, next) = (true, node.stack.0);
        }
        self.batch.ticks.push(tick);
    }

    fn outward(&self, stack: u32) -> impl Iterator<Item = u32> {
        successors(Some(stack), |&it| self.nodes[it as usize].stack.0)
    }

    fn function_at(&self, location: u32) -> u16 {
        self.symbols[self.locations[location as usize].0 as usize]
            .symbol
            .function
    }

    fn push(&mut self, caller: Option<u32>, location: u32) -> u32 {
        let (stack, next) = (Stack(caller, location), self.nodes.len() as u32);
        let id = *self.node_ids.entry(stack).or_insert(next);
        if id == next {
            let is_traced =
                self.function_at(location) != 0 || caller.is_some_and(|it| self.is_traced(it));
            self.nodes.push(Node {
                stack,
                is_traced,
                is_reported: false,
                samples: 0,
            });
            self.batch.stacks.push(stack);
        }
        id
    }

    fn push_stand_in(&mut self, caller: Option<u32>, name: &str, function: u16) -> u32 {
        let location = self.stand_in(name, function);
        self.push(caller, location)
    }

    fn stand_in(&mut self, name: &str, function: u16) -> u32 {
        let key = (name.to_owned(), function);
        if let Some(&location) = self.stand_ins.get(&key) {
            return location;
        }
        let symbol = Symbol {
            name: name.into(),
            function,
            ..Symbol::default()
        };
        let symbol = self.add_symbol(Placed { symbol, code: None });
        let location = self.location(symbol, 0);
        self.stand_ins.insert(key, location);
        location
    }

    fn locate(&mut self, unwinder: &mut Unwinder, address: u64) -> u32 {
        self.locate_in(&unwinder.image, address).unwrap_or_else(|| {
            let is_vdso = matches!(unwinder.region(address), Region::Vdso { .. });
            self.stand_in(if is_vdso { "[vdso]" } else { "[unknown]" }, 0)
        })
    }

    fn locate_in(&mut self, image: &Arc<Image>, address: u64) -> Option<u32> {
        let start = image.extent(address).map_or(address, |it| it.range.start);
        let (object, offset) = image.locate(start)?;
        let symbol = match self.symbol_ids.get(&(object.id(), offset)) {
            Some(&symbol) => symbol,
            None => {
                let owner = image.owner(address)?;
                let function = self.roster.id(image, &owner).unwrap_or(0);
                let symbol = Symbol {
                    // Of several aliases, a traced function goes by the one that was asked for.
                    name: if function == 0 {
                        owner.name
                    } else {
                        self.roster.name(function).into()
                    },
                    symbol: owner.symbol,
                    object: object.name().into(),
                    offset,
                    function,
                };
                let code = Some((Arc::clone(image), owner.range));
                let symbol = self.add_symbol(Placed { symbol, code });
                self.symbol_ids.insert((object.id(), offset), symbol);
                symbol
            }
        };
        Some(self.location(symbol, (address - start) as u32))
    }

    fn add_symbol(&mut self, placed: Placed) -> u32 {
        self.batch.symbols.push(placed.symbol.clone());
        self.symbols.push(placed);
        self.symbols.len() as u32 - 1
    }

    fn location(&mut self, symbol: u32, offset: u32) -> u32 {
        *self
            .location_ids
            .entry((symbol, offset))
            .or_insert_with(|| {
                self.batch.locations.push(Location(symbol, offset));
                self.locations.push(Location(symbol, offset));
                self.locations.len() as u32 - 1
            })
    }
}
