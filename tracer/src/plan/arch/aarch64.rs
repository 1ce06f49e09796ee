//! Decodes aarch64, and knows which instructions the kernel simulates, steps or refuses.
//!
//! A call leaves the stack pointer alone, so a call's slot is simply its value at the entry. The
//! planner asks about few classes of instruction, and each is one mask here.

use std::ops::{Range, RangeInclusive};

use tracer_common::{HitKind, Operand};
use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::InstDecoder;

use crate::plan::{
    code::Code,
    instruction::{Destination, Flow, Instruction, Pointers, Relative, Switch},
};

/// What a probe puts in place of an instruction.
pub const BREAKPOINT: &[u8] = &0xd420_00a0_u32.to_le_bytes();
/// The kernel simulates `ret`, so a site on it costs no more than a return probe.
pub const WANTS_RETURN_PROBES: bool = false;
/// How a call moves the stack pointer.
pub const PUSHED_BY_CALL: i64 = 0;

const FRAME_POINTER: u32 = 29;
pub(super) const LINK: u32 = 30;
pub(super) const STACK_POINTER: u32 = 31;
const NOP: u32 = 0xd503_201f;
/// The most instructions between an exclusive load and its store.
const EXCLUSIVE_REACH: u64 = 16;

/// A class of instructions: the bits that matter, and their values.
type Class = (u32, u32);

pub(super) const JUMP: Class = (0xfc00_0000, 0x1400_0000);
pub(super) const CALL: Class = (0xfc00_0000, 0x9400_0000);
pub(super) const BRANCH_ON_FLAGS: Class = (0xff00_0000, 0x5400_0000);
pub(super) const BRANCH_ON_ZERO: Class = (0x7e00_0000, 0x3400_0000);
pub(super) const BRANCH_ON_BIT: Class = (0x7e00_0000, 0x3600_0000);
/// `br`, `blr` and `ret`, with or without pointer authentication.
pub(super) const BRANCH_TO_REGISTER: Class = (0xfe00_0000, 0xd600_0000);
const UNAUTHENTICATED: Class = (0xff9f_fc1f, 0xd61f_0000);
const SUPERVISOR_CALL: Class = (0xffe0_001f, 0xd400_0001);
pub(super) const EXCEPTION: Class = (0xff00_0000, 0xd400_0000);
const UNDEFINED: Class = (0xffff_0000, 0);
/// `nop`, `bti`, `paciasp` and the like.
pub(super) const HINT: Class = (0xffff_f01f, 0xd503_201f);
const THREAD_POINTER: Class = (0xffff_ffe0, 0xd53b_d040);
const ADDRESS: Class = (0x1f00_0000, 0x1000_0000);
const ADD_IMMEDIATE: Class = (0x1f80_0000, 0x1100_0000);
const LOGICAL_IMMEDIATE: Class = (0x1f80_0000, 0x1200_0000);
const ADD_EXTENDED: Class = (0x1f20_0000, 0x0b20_0000);
const ADD_VECTOR_LENGTH: Class = (0xffa0_f000, 0x0420_5000);
pub(super) const DATA_IMMEDIATE: Class = (0x1c00_0000, 0x1000_0000);
pub(super) const DATA_REGISTER: Class = (0x0e00_0000, 0x0a00_0000);
const DIVIDE: Class = (0x7fe0_f800, 0x1ac0_0800);
pub(super) const DATA_VECTOR: Class = (0x0e00_0000, 0x0e00_0000);
pub(super) const LOAD_LITERAL: Class = (0x3b00_0000, 0x1800_0000);
pub(super) const EXCLUSIVE: Class = (0x3f80_0000, 0x0800_0000);
pub(super) const ORDERED: Class = (0x3f80_0000, 0x0880_0000);
pub(super) const PAIR: Class = (0x3a00_0000, 0x2800_0000);
pub(super) const SINGLE: Class = (0x3a00_0000, 0x3800_0000);
const LOAD_POINTER: Class = (0xffc0_0000, 0xf940_0000);

#[derive(Clone, Copy)]
pub(super) struct Word(pub u32);

impl Word {
    fn at(code: &dyn Code, address: u64) -> Option<Self> {
        let bytes = code
            .code(address)?
            .first_chunk()
            .filter(|_| address.is_multiple_of(4))?;
        Some(Self(u32::from_le_bytes(*bytes)))
    }

    pub(super) fn is(self, (mask, value): Class) -> bool {
        self.0 & mask == value
    }

    pub(super) fn is_any<const N: usize>(self, classes: [Class; N]) -> bool {
        classes.into_iter().any(|class| self.is(class))
    }

    pub(super) fn bits(self, low: u32, count: u32) -> u32 {
        self.0 >> low & ((1 << count) - 1)
    }

    pub(super) fn bit(self, at: u32) -> bool {
        self.bits(at, 1) != 0
    }

    pub(super) fn signed(self, low: u32, count: u32) -> i64 {
        i64::from((self.0 << (32 - low - count)) as i32 >> (32 - count))
    }

    pub(super) fn destination(self) -> u32 {
        self.bits(0, 5)
    }

    pub(super) fn base(self) -> u32 {
        self.bits(5, 5)
    }

    /// What `adr` or `adrp` computes.
    fn address_from(self, address: u64) -> u64 {
        let offset = self.signed(5, 19) << 2 | i64::from(self.bits(29, 2));
        if self.bit(31) {
            (address & !0xfff).wrapping_add_signed(offset << 12)
        } else {
            address.wrapping_add_signed(offset)
        }
    }

    /// For a load or a store with a constant offset: that offset, and what it adds to its base.
    fn addressing(self) -> Option<(i64, i64)> {
        let (offset, mode) = if self.is(PAIR) {
            let scale = 2 + if self.bit(26) {
                self.bits(30, 2)
            } else {
                self.bits(31, 1)
            };
            (self.signed(15, 7) << scale, self.bits(23, 2))
        } else if self.is(SINGLE) && self.bit(24) {
            let scale = if self.bit(26) && self.bit(23) {
                4
            } else {
                self.bits(30, 2)
            };
            (i64::from(self.bits(10, 12)) << scale, 0)
        } else if self.is(SINGLE) && !self.bit(21) {
            (self.signed(12, 9), self.bits(10, 2))
        } else {
            return None;
        };
        Some(match mode {
            1 => (0, offset),
            3 => (offset, offset),
            _ => (offset, 0),
        })
    }
}

fn pointer(register: u32) -> Option<Relative> {
    match register {
        STACK_POINTER => Some(Relative::STACK),
        FRAME_POINTER => Some(Relative::FRAME),
        _ => None,
    }
}

/// The instruction at `address`. Every aligned word is one, if only one that traps.
pub fn decode(code: &dyn Code, address: u64) -> Option<Instruction> {
    let word = Word::at(code, address)?;
    let flow = flow(word, address);
    let near_stack = word
        .addressing()
        .and_then(|(offset, _)| Some(pointer(word.base())?.plus(offset)));
    let computes = word.is_any([DATA_IMMEDIATE, DATA_REGISTER, THREAD_POINTER]) && !word.is(DIVIDE);
    // The caller is read from the link register, so an entry must come before that is reused.
    let reuses_link = computes && word.destination() == LINK;
    Some(Instruction {
        address,
        length: 4,
        flow,
        probe: probe(word).filter(|_| !is_in_exclusive_sequence(code, address)),
        light: (computes || word.is(HINT) || near_stack.is_some()) && !reuses_link,
        padding: word.0 == NOP || word.0 == 0,
        near_stack,
        data: word
            .is(LOAD_LITERAL)
            .then(|| address.wrapping_add_signed(word.signed(5, 19) << 2)),
        effect: if flow == Flow::Next {
            effect(word)
        } else {
            Pointers::UNCHANGED
        },
    })
}

/// The instruction at `address` as assembly.
pub fn describe(code: &dyn Code, address: u64) -> String {
    let mut reader = U8Reader::new(code.code(address).unwrap_or_default());
    InstDecoder::default()
        .decode(&mut reader)
        .map_or_else(|_| "(unknown)".into(), |it| it.to_string())
}

/// One of the first integer arguments of a call that is just beginning.
pub fn argument(index: usize) -> Option<Operand> {
    (index < 8).then(|| Operand {
        register: index as u8 + 1,
        ..Operand::default()
    })
}

/// Where the call or the jump at `address` leads.
pub fn callee(code: &dyn Code, address: u64) -> Option<Operand> {
    const PROGRAM_COUNTER: u8 = 32;
    let word = Word::at(code, address)?;
    let (register, offset) = match flow(word, address) {
        Flow::Call(Destination::Direct(target)) | Flow::Jump(Destination::Direct(target)) => {
            (PROGRAM_COUNTER, target.wrapping_sub(address) as i32)
        }
        _ => (word.base() as u8, 0),
    };
    Some(Operand {
        offset,
        register: register + 1,
        ..Operand::default()
    })
}

/// The GOT entry through which the PLT stub at `address` jumps.
pub fn plt_slot(code: &dyn Code, address: u64) -> Option<u64> {
    let address = address
        + if Word::at(code, address)?.is(HINT) {
            4
        } else {
            0
        };
    let (page, load) = (Word::at(code, address)?, Word::at(code, address + 4)?);
    let is_stub = page.is(ADDRESS) && load.is(LOAD_POINTER) && load.base() == page.destination();
    is_stub.then(|| {
        page.address_from(address)
            .wrapping_add(u64::from(load.bits(10, 12)) * 8)
    })
}

/// Go's assembly leaves `x28` alone.
pub fn borrows_goroutine_register(_: &dyn Code, _: Range<u64>) -> bool {
    false
}

/// Whether any jump shortly before `targets` lands in it, as hand-written routines' do.
pub fn jumps_into(code: &dyn Code, targets: RangeInclusive<u64>) -> bool {
    let start = targets.start() & !3;
    (1..=1024).map_while(|back| {
        let address = start.checked_sub(4 * back)?;
        Some(flow(Word::at(code, address)?, address))
    })
    .any(|flow| matches!(flow, Flow::Jump(Destination::Direct(target)) | Flow::Branch { target, .. } if targets.contains(&target)))
}

/// Tells whether an indirect jump is a `switch`, whose cases are counted from an `adr`. Its table
/// need not be read: words cannot overlap, so sweeping the function finds every exit. A table
/// that lies among the instructions rules that out, since one of its words could pass for an exit.
pub fn switch(code: &dyn Code, path: &[u64]) -> Option<Switch> {
    let words: Vec<_> = path
        .iter()
        .map_while(|&address| Word::at(code, address))
        .collect();
    let (jump, before) = words.split_first()?;
    let reads_code = (0..words.len()).any(|at| {
        let setter = (at + 1..words.len()).find(|&it| words[it].destination() == words[at].base());
        words[at].is(SINGLE)
            && setter.is_some_and(|it| {
                let is_near = words[it].is(ADDRESS) && !words[it].bit(31);
                is_near && code.code(words[it].address_from(path[it])).is_some()
            })
    });
    if reads_code {
        return None;
    }
    let sum = before
        .iter()
        .find(|word| word.destination() == jump.base())?;
    let is_anchor = |word: &Word| {
        word.is(ADDRESS) && [sum.base(), sum.bits(16, 5)].contains(&word.destination())
    };
    (sum.is(DATA_REGISTER) && sum.bits(24, 7) == 0x0b && before.iter().any(is_anchor))
        .then_some(Switch::Unreadable)
}

fn flow(word: Word, address: u64) -> Flow {
    let relative = |low, count| address.wrapping_add_signed(word.signed(low, count) << 2);
    match word {
        _ if word.is(JUMP) => Flow::Jump(Destination::Direct(relative(0, 26))),
        _ if word.is(CALL) => Flow::Call(Destination::Direct(relative(0, 26))),
        _ if word.is(BRANCH_ON_FLAGS) => Flow::Branch {
            target: relative(5, 19),
            taken_when: Some(truth_table(word.bits(0, 4))),
        },
        _ if word.is(BRANCH_ON_ZERO) => Flow::Branch {
            target: relative(5, 19),
            taken_when: None,
        },
        _ if word.is(BRANCH_ON_BIT) => Flow::Branch {
            target: relative(5, 14),
            taken_when: None,
        },
        _ if word.is(BRANCH_TO_REGISTER) => match word.bits(21, 3) {
            0 => Flow::Jump(Destination::Computed),
            1 => Flow::Call(Destination::Computed),
            2 => Flow::Return,
            _ => Flow::Stop,
        },
        _ if word.is(SUPERVISOR_CALL) => Flow::SystemCall,
        _ if word.is_any([EXCEPTION, UNDEFINED]) => Flow::Stop,
        _ => Flow::Next,
    }
}

/// The condition as a table over V, C, Z and N, packed from the lowest bit up.
fn truth_table(condition: u32) -> u32 {
    const V: u32 = 0xaaaa_aaaa;
    const C: u32 = 0xcccc_cccc;
    const Z: u32 = 0xf0f0_f0f0;
    const N: u32 = 0xff00_ff00;
    let table = [Z, C, N, V, C & !Z, !(N ^ V), !Z & !(N ^ V), !0][condition as usize / 2];
    if condition % 2 == 1 && condition != 15 {
        !table
    } else {
        table
    }
}

fn probe(word: Word) -> Option<HitKind> {
    let is_consistent_branch = word.is(BRANCH_ON_FLAGS) && word.bit(4);
    if word.is_any([
        JUMP,
        CALL,
        BRANCH_ON_FLAGS,
        BRANCH_ON_ZERO,
        BRANCH_ON_BIT,
        UNAUTHENTICATED,
        ADDRESS,
    ]) {
        return (!is_consistent_branch).then_some(HitKind::EMULATED);
    }
    // Left out: a literal load, which kernels before 6.12 simulated unsafely; a hint, since newer
    // kernels simulate some and `bti` must stay in place; and whatever else is unusual.
    word.is_any([
        DATA_IMMEDIATE,
        DATA_REGISTER,
        DATA_VECTOR,
        PAIR,
        SINGLE,
        ORDERED,
        THREAD_POINTER,
    ])
    .then_some(HitKind::STEPPED)
}

/// A trap between an exclusive load and its store fails the store, so the loop would never end.
fn is_in_exclusive_sequence(code: &dyn Code, address: u64) -> bool {
    let earlier =
        (1..=EXCLUSIVE_REACH).map_while(|back| Word::at(code, address.checked_sub(4 * back)?));
    let mut straight = earlier.take_while(|word| !word.is_any([JUMP, BRANCH_TO_REGISTER]));
    straight
        .find(|word| word.is(EXCLUSIVE))
        .is_some_and(|word| word.bit(22))
}

fn effect(word: Word) -> Pointers {
    let mut effect = Pointers::UNCHANGED;
    let mut set = |register, value| match register {
        STACK_POINTER => effect.stack = value,
        FRAME_POINTER => effect.frame = value,
        _ => {}
    };
    // Elsewhere, and where the flags are set, register 31 is the one that discards.
    let sets_flags = word.bit(29) && (word.bit(30) || !word.is(LOGICAL_IMMEDIATE));
    let reaches_stack = word.is_any([ADD_IMMEDIATE, LOGICAL_IMMEDIATE, ADD_EXTENDED])
        && !sets_flags
        || word.is(ADD_VECTOR_LENGTH);
    if word.is_any([PAIR, SINGLE]) {
        if let Some((_, step)) = word.addressing().filter(|&(_, step)| step != 0) {
            set(word.base(), pointer(word.base()).map(|it| it.plus(step)));
        }
        let loads = !word.bit(26) && (word.bit(22) || word.is(SINGLE) && word.bit(23));
        if loads
            && (word.destination() == FRAME_POINTER
                || word.is(PAIR) && word.bits(10, 5) == FRAME_POINTER)
        {
            set(FRAME_POINTER, None);
        }
    } else if reaches_stack || word.destination() == FRAME_POINTER {
        let amount = i64::from(word.bits(10, 12)) << (12 * word.bits(22, 1));
        let source = pointer(word.base()).filter(|_| word.is(ADD_IMMEDIATE) && word.bit(31));
        set(
            word.destination(),
            source.map(|it| it.plus(if word.bit(30) { -amount } else { amount })),
        );
    }
    effect
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stack_after(words: &[u32]) -> Option<i64> {
        let pointers = words.iter().fold(Pointers::AT_ENTRY, |so_far, &word| {
            so_far.then(effect(Word(word)))
        });
        pointers.stack.map(|it| it.offset)
    }

    #[test]
    fn the_stack_pointer_is_followed_through_a_frame() {
        // stp x29, x30, [sp, #-32]!; mov x29, sp; sub sp, sp, #1, lsl #12; cmp x0, #1
        let prologue = [0xa9be_7bfd, 0x9100_03fd, 0xd140_07ff, 0xf100_041f];
        assert_eq!(stack_after(&prologue), Some(-32 - 4096));
        // sub sp, sp, x0
        let sized = [&prologue[..], &[0xcb20_63ff]].concat();
        assert_eq!(stack_after(&sized), None);
        // mov sp, x29; ldp x29, x30, [sp], #32
        assert_eq!(
            stack_after(&[&sized[..], &[0x9100_03bf, 0xa8c2_7bfd]].concat()),
            Some(0)
        );
    }

    #[test]
    fn conditions_follow_the_flags() {
        let holds = |condition, nzcv: u32| truth_table(condition) >> nzcv & 1 == 1;
        let (eq, ne, ls, lt, gt) = (0, 1, 9, 11, 12);
        assert!(
            holds(eq, 0b0100)
                && holds(ne, 0b1011)
                && holds(ls, 0b0110)
                && holds(lt, 0b1000)
                && holds(gt, 0b1001)
        );
        assert!(
            !holds(eq, 0b1011) && !holds(ls, 0b0010) && !holds(lt, 0b1001) && !holds(gt, 0b0100)
        );
    }

    #[test]
    fn only_plain_branches_are_simulated() {
        // ret; retaa; ldr x0, literal; ldxr x0, [x1]; bti c; add x0, x0, #1
        let kinds = [
            0xd65f_03c0,
            0xd65f_0bff,
            0x5800_0040,
            0xc85f_7c20,
            0xd503_245f,
            0x9100_0400,
        ]
        .map(|it| probe(Word(it)));
        assert_eq!(
            kinds,
            [
                Some(HitKind::EMULATED),
                None,
                None,
                None,
                None,
                Some(HitKind::STEPPED)
            ]
        );
    }
}
