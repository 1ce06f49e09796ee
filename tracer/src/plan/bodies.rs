//! Decodes each body once.

use std::{
    collections::{BTreeSet, HashMap},
    rc::Rc,
};

use super::{
    body::{Body, Refusal},
    code::Code,
    explore::explore,
    instruction::Flow,
};
use crate::resolve::Function;

/// The most decoded instructions to keep. Past that, bodies are decoded again when needed.
const MAX_KEPT: usize = 100_000;

/// What each body adds to that count. Dropping tens of thousands of tiny ones at once, in hash order,
/// fragments the heap and slows every later allocation.
const BODY_WEIGHT: usize = 32;

/// The bodies of one process, by their entries.
pub struct Bodies<'a> {
    pub code: &'a dyn Code,
    entries: BTreeSet<u64>,
    cold: HashMap<u64, Vec<u64>>,
    shadow_stack: bool,
    decoded: HashMap<u64, Result<Rc<Body>, Refusal>>,
    kept: usize,
}

impl<'a> Bodies<'a> {
    pub fn new(code: &'a dyn Code, shadow_stack: bool) -> Self {
        let (entries, cold, decoded) = Default::default();
        Self {
            code,
            entries,
            cold,
            shadow_stack,
            decoded,
            kept: 0,
        }
    }

    /// Makes known a function that is to be traced, before any body is asked for.
    pub fn introduce(&mut self, function: &Function) {
        for entry in &function.entries {
            self.entries.insert(entry.address);
            if !function.cold.is_empty() {
                self.cold.insert(entry.address, function.cold.clone());
            }
        }
    }

    pub fn at(&mut self, entry: u64) -> Result<Rc<Body>, Refusal> {
        if let Some(known) = self.decoded.get(&entry) {
            return known.clone();
        }
        let cold = self.cold.get(&entry).map_or(&[][..], Vec::as_slice);
        let body = explore(self.code, &self.entries, entry, cold).map(|mut body| {
            // The kernel's emulation of a call has not always pushed to the shadow stack.
            for node in body.nodes.iter_mut().filter(|_| self.shadow_stack) {
                if let Flow::Call(_) = node.instruction.flow {
                    node.instruction.probe = None;
                }
            }
            self.kept += BODY_WEIGHT + body.nodes.len();
            Rc::new(body)
        });
        if self.kept > MAX_KEPT {
            self.decoded.clear();
            self.kept = 0;
        }
        self.decoded.insert(entry, body.clone());
        body
    }
}
