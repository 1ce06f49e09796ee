//! The memory and the registers that aarch64 instructions use.

use super::aarch64::{
    BRANCH_ON_BIT, BRANCH_ON_FLAGS, BRANCH_ON_ZERO, BRANCH_TO_REGISTER, CALL, DATA_IMMEDIATE,
    DATA_REGISTER, DATA_VECTOR, EXCEPTION, EXCLUSIVE, HINT, JUMP, LINK, LOAD_LITERAL, ORDERED,
    PAIR, SINGLE, STACK_POINTER, Word,
};
use crate::plan::access::{Extension, Index, Memory, Operand, Step};

const LOAD_OR_STORE: (u32, u32) = (0x0a00_0000, 0x0800_0000);
const BARRIER: (u32, u32) = (0xffff_f01f, 0xd503_301f);

/// The bit of the register whose number starts at bit `low`.
fn register(word: Word, low: u32) -> u64 {
    1 << word.bits(low, 5)
}

fn only_if(condition: bool, registers: u64) -> u64 {
    if condition { registers } else { 0 }
}

fn operand(word: Word, scale: u32, displacement: i64, is_write: bool) -> Operand {
    Operand {
        base: Some(word.base() as u8),
        index: None,
        displacement: displacement as u64,
        size: 1 << scale,
        is_write,
    }
}

/// Exclusive and ordered accesses, and compare-and-swap.
fn synchronising(word: Word) -> (Operand, u64) {
    let (is_load, is_double) = (word.bit(22), word.bit(21));
    let is_pair = is_double && word.is(EXCLUSIVE);
    let is_swap = is_double && !(is_pair && word.bit(31));
    let scale = if is_pair {
        3 + word.bits(30, 1)
    } else {
        word.bits(30, 2)
    };
    let changes = match (is_swap, is_load) {
        (true, _) => register(word, 16) | only_if(is_pair, register(word, 16) << 1),
        (false, true) => register(word, 0) | only_if(is_pair, register(word, 10)),
        (false, false) => only_if(word.is(EXCLUSIVE), register(word, 16)),
    };
    // An exclusive load takes the line for the store that follows.
    let is_write = is_swap || !is_load || word.is(EXCLUSIVE);
    (operand(word, scale, 0, is_write), changes)
}

fn pair(word: Word) -> (Operand, u64) {
    let (is_vector, is_load) = (word.bit(26), word.bit(22));
    let scale = 2 + if is_vector {
        word.bits(30, 2)
    } else {
        word.bits(31, 1)
    };
    let offset = if word.bits(23, 2) == 1 {
        0
    } else {
        word.signed(15, 7) << scale
    };
    let loaded = only_if(
        is_load && !is_vector,
        register(word, 0) | register(word, 10),
    );
    let changes = loaded | only_if(word.bit(23), register(word, 5));
    (operand(word, scale + 1, offset, !is_load), changes)
}

fn single(word: Word) -> Option<(Operand, u64)> {
    let is_vector = word.bit(26);
    let scale = if is_vector && word.bit(23) {
        4
    } else {
        word.bits(30, 2)
    };
    let is_load = word.bit(22) || !is_vector && word.bit(23);
    let loaded = only_if(is_load && !is_vector, register(word, 0));
    let at = |offset| operand(word, scale, offset, !is_load);
    Some(match (word.bit(24), word.bit(21), word.bits(10, 2)) {
        (true, ..) => (at(i64::from(word.bits(10, 12)) << scale), loaded),
        (_, false, 1) => (at(0), loaded | register(word, 5)),
        (_, false, 3) => (at(word.signed(12, 9)), loaded | register(word, 5)),
        (_, false, _) => (at(word.signed(12, 9)), loaded),
        // The atomics of LSE, among which `ldapr` only reads.
        (_, true, 0) => (
            operand(word, scale, 0, word.bits(12, 4) != 0b1100),
            register(word, 0),
        ),
        (_, true, 2) => {
            let index = Index {
                register: word.bits(16, 5) as u8,
                extension: match word.bits(13, 3) {
                    0b010 => Extension::Zero,
                    0b110 => Extension::Sign,
                    _ => Extension::None,
                },
                shift: (word.bits(12, 1) * scale) as u8,
            };
            // As an index, the stack pointer's number means zero.
            let index = Some(index).filter(|it| u32::from(it.register) != STACK_POINTER);
            (Operand { index, ..at(0) }, loaded)
        }
        _ => return None,
    })
}

fn effects(word: Word) -> (Memory, u64) {
    let access = if word.is_any([EXCLUSIVE, ORDERED]) {
        Some(synchronising(word))
    } else if word.is(PAIR) {
        Some(pair(word))
    } else if word.is(SINGLE) {
        single(word)
    } else if word.is_any([BRANCH_ON_FLAGS, BRANCH_ON_ZERO, BRANCH_ON_BIT, BARRIER]) {
        return (Memory::Unshared, 0);
    } else if word.is(HINT) {
        // Those that sign pointers work on these two.
        return (Memory::Unshared, 1 << LINK | 1 << 17);
    } else if word.is_any([DATA_IMMEDIATE, DATA_REGISTER, DATA_VECTOR, LOAD_LITERAL]) {
        return (Memory::Unshared, register(word, 0));
    } else if word.is(LOAD_OR_STORE) {
        None
    } else {
        return (Memory::Unshared, u64::MAX);
    };
    match access {
        Some((_, changes)) if word.base() == STACK_POINTER => (Memory::Unshared, changes),
        Some((operand, changes)) => (Memory::At(operand), changes),
        None => (Memory::Unknown, u64::MAX),
    }
}

/// The instructions in `bytes`, which are at `address`.
pub(in crate::plan) fn steps(bytes: &[u8], address: u64) -> Vec<Step> {
    let step = |(bytes, address): (&[u8; 4], u64)| {
        let word = Word(u32::from_le_bytes(*bytes));
        let (memory, changes) = effects(word);
        let distance = if word.is(JUMP) {
            Some(word.signed(0, 26))
        } else if word.is_any([BRANCH_ON_FLAGS, BRANCH_ON_ZERO]) {
            Some(word.signed(5, 19))
        } else {
            word.is(BRANCH_ON_BIT).then(|| word.signed(5, 14))
        };
        Step {
            addresses: address..address + 4,
            memory,
            changes,
            target: distance.map(|it| address.wrapping_add_signed(it * 4)),
            falls_through: !word.is_any([JUMP, CALL, BRANCH_TO_REGISTER, EXCEPTION]),
        }
    };
    bytes
        .as_chunks()
        .0
        .iter()
        .zip((address..).step_by(4))
        .map(step)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::access::{Listing, Stall};

    /// The address, size and direction behind a sample just after `words`. xN holds (N + 1) << 12.
    fn blamed(words: &[u32]) -> Option<(u64, u8, bool)> {
        let code = Vec::from_iter(
            words
                .iter()
                .chain(&[0xd65f_03c0])
                .flat_map(|it| it.to_le_bytes()),
        );
        let registers = Vec::from_iter((1..34).map(|it| it << 12));
        match Listing::new(steps(&code, 0)).stall(words.len() as u64 * 4) {
            Stall::On(_, it) => Some((it.address(&registers), it.size, it.is_write)),
            _ => None,
        }
    }

    #[test]
    fn each_form_of_access_gives_its_address() {
        for (text, word, expected) in [
            ("ldr x1, [x0, #8]", 0xf940_0401, (0x1008, 8, false)),
            ("stur w1, [x0, #-4]", 0xb81f_c001, (0xffc, 4, true)),
            ("str x1, [x0, x2, lsl #3]", 0xf822_7801, (0x1_9000, 8, true)),
            ("stp x1, x2, [x0, #16]", 0xa901_0801, (0x1010, 16, true)),
            ("ldr q0, [x0, #16]", 0x3dc0_0400, (0x1010, 16, false)),
            ("ldaddal x0, x0, [x1]", 0xf8e0_0020, (0x2000, 8, true)),
            ("casal w0, w1, [x2]", 0x88e0_fc41, (0x3000, 4, true)),
            ("ldxr x0, [x1]", 0xc85f_7c20, (0x2000, 8, true)),
            ("stlxr w15, x17, [x1]", 0xc80f_fc31, (0x2000, 8, true)),
            ("ldar x0, [x1]", 0xc8df_fc20, (0x2000, 8, false)),
        ] {
            assert_eq!(blamed(&[word]), Some(expected), "{text}");
        }
    }

    #[test]
    fn an_address_is_never_guessed() {
        assert_eq!(blamed(&[0xf940_0000]), None, "ldr x0, [x0]");
        assert_eq!(blamed(&[0xf800_8401]), None, "str x1, [x0], #8");
        assert_eq!(
            blamed(&[0xf940_0401, 0x9100_2000]),
            None,
            "then add x0, x0, #8"
        );
        assert_eq!(blamed(&[0xf940_0401, 0x9400_0010]), None, "then bl");
    }
}
