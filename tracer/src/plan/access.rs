//! Finds the memory access that a thread was waiting for when the clock stopped it.
//!
//! An interrupt lets the oldest instruction finish, so a stall shows just after its cause, and a
//! store's later still. The registers give the address only if nothing has changed them since.

use std::ops::Range;

use super::{arch, code::Code};

/// How many instructions an access may lie from the sample.
const REACH: usize = 8;
/// Longer functions are not decoded.
const MAX_FUNCTION_BYTES: u64 = 256 << 10;

/// The memory that an instruction uses. Registers go by perf's numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Operand {
    pub(super) base: Option<u8>,
    pub(super) index: Option<Index>,
    pub(super) displacement: u64,
    /// In bytes.
    pub size: u8,
    /// Whether the instruction writes there.
    pub is_write: bool,
}

/// A register that is extended from its lower half or not, and then shifted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Index {
    pub register: u8,
    pub extension: Extension,
    pub shift: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(target_arch = "aarch64"), allow(dead_code))]
pub(super) enum Extension {
    None,
    Zero,
    Sign,
}

impl Operand {
    /// Its address, given a thread's registers.
    pub fn address(&self, registers: &[u64]) -> u64 {
        let value = |register: u8| registers[usize::from(register)];
        let index = self.index.map_or(0, |it| {
            let whole = value(it.register);
            let extended = match it.extension {
                Extension::None => whole,
                Extension::Zero => whole as u32 as u64,
                Extension::Sign => whole as i32 as u64,
            };
            extended << it.shift
        });
        (self.base.map_or(0, value).wrapping_add(index)).wrapping_add(self.displacement)
    }

    fn registers(&self) -> u64 {
        let used = self
            .base
            .into_iter()
            .chain(self.index.map(|it| it.register));
        used.fold(0, |all, register| all | 1 << register)
    }
}

/// What an instruction does with memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Memory {
    /// Nothing, or it uses the thread's own stack or storage.
    Unshared,
    At(Operand),
    /// The general registers do not tell where.
    Unknown,
}

/// One instruction.
#[derive(Clone, Debug)]
pub(super) struct Step {
    pub addresses: Range<u64>,
    pub memory: Memory,
    /// One bit for each register that it may change.
    pub changes: u64,
    /// Where it may jump to.
    pub target: Option<u64>,
    /// Whether it can go straight on to the next one, as a jump or a call does not.
    pub falls_through: bool,
}

/// What a sample is put down to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stall {
    /// The instruction at this address, with its memory.
    On(u64, Operand),
    /// No access that another thread could share is near.
    Elsewhere,
    /// The address cannot be recovered.
    Unknown,
}

/// The instructions of one function, decoded from its start.
#[derive(Debug, Default)]
pub struct Listing {
    steps: Vec<Step>,
    targets: Vec<u64>,
}

impl Listing {
    /// Decodes the function at `range`, as far as it is valid code.
    pub fn of(code: &dyn Code, range: Range<u64>) -> Self {
        let length = range
            .end
            .saturating_sub(range.start)
            .min(MAX_FUNCTION_BYTES + 1);
        let bytes = code
            .code(range.start)
            .filter(|_| length <= MAX_FUNCTION_BYTES);
        let bytes = bytes.and_then(|it| it.get(..length as usize));
        Self::new(arch::steps(bytes.unwrap_or_default(), range.start))
    }

    pub(super) fn new(steps: Vec<Step>) -> Self {
        let mut targets = Vec::from_iter(steps.iter().filter_map(|it| it.target));
        targets.sort_unstable();
        Self { steps, targets }
    }

    /// The number of its instructions.
    pub fn instructions(&self) -> usize {
        self.steps.len()
    }

    /// The memory of the instruction at `address`.
    pub fn operand(&self, address: u64) -> Option<Operand> {
        match self.steps[self.position(address)?].memory {
            Memory::At(operand) => Some(operand),
            _ => None,
        }
    }

    /// Explains a sample whose next instruction was at `address`.
    pub fn stall(&self, address: u64) -> Stall {
        let Some(next) = self.position(address) else {
            return Stall::Unknown;
        };
        let mut changed = 0;
        let before = (next.saturating_sub(REACH)..next).rev();
        for at in before.take_while(|&at| self.follows_only(at)) {
            changed |= self.steps[at].changes;
            match self.steps[at].memory {
                Memory::Unshared => {}
                Memory::At(it) if it.registers() & changed == 0 => return self.blame(at, it),
                _ => return Stall::Unknown,
            }
        }
        match self.steps[next].memory {
            Memory::At(operand) => self.blame(next, operand),
            Memory::Unshared if next > 0 && self.follows_only(next - 1) => Stall::Elsewhere,
            _ => Stall::Unknown,
        }
    }

    fn position(&self, address: u64) -> Option<usize> {
        (self
            .steps
            .binary_search_by_key(&address, |it| it.addresses.start))
        .ok()
    }

    /// Whether the instruction after the one at `at` is reached from it alone.
    fn follows_only(&self, at: usize) -> bool {
        let step = &self.steps[at];
        step.falls_through && self.targets.binary_search(&step.addresses.end).is_err()
    }

    /// A load whose block goes on to store to the same place is part of a write.
    fn blame(&self, at: usize, operand: Operand) -> Stall {
        let write = Operand {
            is_write: true,
            ..operand
        };
        let leads_on = |it: &Step| {
            it.falls_through && it.target.is_none() && it.changes & operand.registers() == 0
        };
        let pairs = self.steps[at..].windows(2).take(REACH);
        let is_stored = (pairs.take_while(|pair| leads_on(&pair[0])))
            .any(|pair| pair[1].memory == Memory::At(write));
        let operand = if is_stored { write } else { operand };
        Stall::On(self.steps[at].addresses.start, operand)
    }
}
