//! From a thread's registers and a copy of its stack to the calls that it is in.
//!
//! The unwind tables lead the way, and frame pointers in Go's code, which has no such tables. A
//! walk ends where neither does: a stack may be incomplete, but has no invented frames.

mod regions;

use std::sync::Arc;

use rustc_hash::FxHashMap;
use tracer_common::Base;

pub use self::regions::Region;
use self::regions::Regions;
use crate::{
    attach::Registers,
    plan::{Prologue, call_before},
    resolve::{Image, Rule, Saved},
};

/// The most frames of one stack.
pub const MAX_DEPTH: usize = 512;
/// The most rules that are remembered.
const MAX_RULES: usize = 1 << 18;
/// How far past its prologue's end a frame is searched for, in bytes.
const SEARCHED: u64 = 16 << 10;
/// aarch64 signs return addresses in their upper bits.
const ADDRESS_BITS: u64 = if cfg!(target_arch = "aarch64") {
    (1 << 48) - 1
} else {
    u64::MAX
};
/// The first function of a goroutine, and that of a thread.
const GO_OUTERMOST: [&str; 2] = ["runtime.goexit", "runtime.mstart"];

const BY_FRAME_POINTER: Rule = Rule {
    stack: (Base::FRAME, 16),
    is_indirect: false,
    address: Saved::InFrame(-8),
    frame: Saved::InFrame(-16),
    is_signal: false,
};

/// The rule where a function has taken `depth` bytes of the stack and saved nothing.
fn frameless(depth: i64) -> Rule {
    let (pushed, address) = if cfg!(target_arch = "x86_64") {
        (8, Saved::InFrame(-8))
    } else {
        (0, Saved::Unchanged)
    };
    Rule {
        stack: (Base::STACK, depth.saturating_add(pushed)),
        address,
        frame: Saved::Unchanged,
        ..BY_FRAME_POINTER
    }
}

/// The rule in Go's code, read from the function's prologue.
fn go_rule(image: &Image, address: u64) -> Option<Rule> {
    let start = image.extent(address)?.range.start;
    let name = image.name_at(start).unwrap_or_default();
    if GO_OUTERMOST.contains(&name.trim_end_matches(".abi0")) {
        return Some(Rule {
            address: Saved::Undefined,
            ..BY_FRAME_POINTER
        });
    }
    let Prologue { depth, has_frame } = Prologue::of(image, start..address);
    Some(if has_frame {
        BY_FRAME_POINTER
    } else {
        frameless(depth)
    })
}

/// The registers that unwinding needs.
#[derive(Clone, Copy, Debug)]
pub struct Cursor {
    /// The next instruction.
    pub address: u64,
    /// The stack pointer.
    pub stack: u64,
    /// The frame pointer. If it is unknown and needed, it is searched for.
    pub frame: Option<u64>,
    /// The link register.
    pub link: Option<u64>,
}

impl From<&Registers> for Cursor {
    fn from(registers: &Registers) -> Self {
        Self {
            address: registers.address(),
            stack: registers.stack(),
            frame: Some(registers.frame()),
            link: registers.link(),
        }
    }
}

/// A copy of a stack.
#[derive(Clone, Copy)]
struct Memory<'a> {
    bytes: &'a [u8],
    /// The address of the first byte.
    start: u64,
}

impl Memory<'_> {
    fn word(self, address: u64) -> Option<u64> {
        let bytes = self
            .bytes
            .get(address.checked_sub(self.start)? as usize..)?;
        Some(u64::from_ne_bytes(*bytes.first_chunk()?))
    }
}

impl Cursor {
    fn caller(self, rule: Rule, memory: Memory) -> Option<Self> {
        let at = |base, offset| {
            let base = if base == Base::STACK {
                self.stack
            } else {
                self.frame?
            };
            base.checked_add_signed(offset)
        };
        let mut stack = at(rule.stack.0, rule.stack.1)?;
        if rule.is_indirect {
            stack = memory.word(stack)?;
        }
        let restore = |saved, own| match saved {
            Saved::Unchanged => own,
            Saved::InFrame(offset) => memory.word(stack.checked_add_signed(offset)?),
            Saved::At(base, offset) => memory.word(at(base, offset)?),
            Saved::Undefined => None,
        };
        let frame = match rule.frame {
            // After an epilogue's `pop` the tables still point at the slot, now below the copy.
            Saved::InFrame(offset) if stack.wrapping_add_signed(offset) < memory.start => {
                self.frame
            }
            saved => restore(saved, self.frame),
        };
        (stack >= self.stack).then_some(Self {
            address: restore(rule.address, self.link)? & ADDRESS_BITS,
            frame,
            stack,
            link: None,
        })
    }
}

/// Unwinds the stacks of one process.
pub struct Unwinder {
    /// Its code.
    pub image: Arc<Image>,
    regions: Regions,
    rules: FxHashMap<u64, Option<Rule>>,
}

impl Unwinder {
    /// Reads nothing yet.
    pub fn new(image: Arc<Image>) -> Self {
        Self {
            image,
            regions: Regions::default(),
            rules: FxHashMap::default(),
        }
    }

    /// What holds code that is in none of the image's objects.
    pub fn region(&mut self, address: u64) -> Region {
        let process = self.image.process();
        process.map_or(Region::Unknown, |it| self.regions.at(it, address))
    }

    /// Fills `frames` with an address in each frame's current instruction, the innermost first.
    /// `stack` begins at the stack pointer. Returns whether the last is the thread's first function.
    pub fn walk(&mut self, cursor: Cursor, stack: &[u8], frames: &mut Vec<u64>) -> bool {
        frames.clear();
        let mut searches = if cursor.frame.is_none() { MAX_DEPTH } else { 0 };
        let memory = Memory {
            bytes: stack,
            start: cursor.stack,
        };
        self.walk_on(cursor, false, memory, frames, &mut searches)
    }

    fn walk_on(
        &mut self,
        mut cursor: Cursor,
        mut has_called: bool,
        memory: Memory,
        frames: &mut Vec<u64>,
        searches: &mut usize,
    ) -> bool {
        while frames.len() < MAX_DEPTH {
            // A return address can lie past the end of its function.
            let address = cursor.address.saturating_sub(has_called.into());
            frames.push(address);
            let Some(rule) = self.rule(address) else {
                return false;
            };
            if rule.address == Saved::Undefined {
                return true;
            }
            if rule.stack.0 == Base::FRAME && cursor.frame.is_none() {
                return self.search(cursor, rule, memory, frames, searches);
            }
            match cursor.caller(rule, memory) {
                Some(caller) if caller.address == 0 => return true,
                Some(caller) => (cursor, has_called) = (caller, !rule.is_signal),
                None => return false,
            }
        }
        false
    }

    /// Tries each frame pointer from the prologue's end up. The right one leads to a call that can
    /// have come here, and from there to the thread's first function.
    fn search(
        &mut self,
        cursor: Cursor,
        rule: Rule,
        memory: Memory,
        frames: &mut Vec<u64>,
        searches: &mut usize,
    ) -> bool {
        let (image, known) = (Arc::clone(&self.image), frames.len());
        let Some(extent) = image.extent(frames[known - 1]) else {
            return false;
        };
        let prologue = Prologue::of(&*image, extent.range.start..cursor.address);
        let least = cursor
            .stack
            .saturating_add_signed(prologue.depth.saturating_sub(rule.stack.1));
        for frame in (least..least.saturating_add(SEARCHED)).step_by(8) {
            let guess = Cursor {
                frame: Some(frame),
                ..cursor
            };
            let can_come_here = |caller: &Cursor| {
                call_before(&*image, caller.address).is_some_and(|target| {
                    target.is_none_or(|it| it == extent.range.start || image.is_plt(it))
                })
            };
            let Some(caller) = guess.caller(rule, memory).filter(can_come_here) else {
                continue;
            };
            let Some(left) = searches.checked_sub(1) else {
                break;
            };
            *searches = left;
            if self.walk_on(caller, true, memory, frames, searches) {
                return true;
            }
            frames.truncate(known);
        }
        false
    }

    fn rule(&mut self, address: u64) -> Option<Rule> {
        if let Some(&rule) = self.rules.get(&address) {
            return rule;
        }
        if self.rules.len() == MAX_RULES {
            self.rules.clear();
        }
        let rule = self.look_up(address);
        self.rules.insert(address, rule);
        rule
    }

    fn look_up(&mut self, address: u64) -> Option<Rule> {
        let image = &*self.image;
        if image.locate(address).is_none() {
            return match self.region(address) {
                Region::Vdso { start } => Rule::in_vdso(address - start),
                _ => None,
            };
        }
        if image.is_go_code(address) {
            return go_rule(image, address);
        }
        let in_stub = || image.is_plt(address).then(|| frameless(0));
        image.unwind_rule(address).or_else(in_stub)
    }
}
