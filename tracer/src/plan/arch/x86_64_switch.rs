//! Recognises the code that compilers emit for a `switch`, and reads its table.

use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, Register};

use super::x86_64::{decode_raw, sets};
use crate::plan::{code::Code, instruction::Switch};

/// No compiler builds a larger table.
const MAX_CASES: u64 = 1 << 14;

/// Tells whether an indirect jump is a `switch`. `path` holds its address, and then those of the
/// instructions that run straight into it, the latest first.
pub fn switch(code: &dyn Code, path: &[u64]) -> Option<Switch> {
    let path: Vec<_> = path
        .iter()
        .map_while(|&address| decode_raw(code, address))
        .collect();
    let (load, before) = table_load(&path)?;
    let width = load.memory_index_scale() as usize;
    let cases = table_address(load, before)
        .zip(case_count(load, before))
        .and_then(|(table, count)| {
            let entries = code.constant(table)?.get(..count as usize * width)?;
            Some(
                entries
                    .chunks_exact(width)
                    .map(|entry| case(table, entry))
                    .collect(),
            )
        });
    match cases {
        Some(cases) => Some(Switch::Cases(cases)),
        // An array of function pointers is indexed just as a table of addresses is.
        None => (width == 4).then_some(Switch::Unreadable),
    }
}

fn case(table: u64, entry: &[u8]) -> u64 {
    match *entry {
        [a, b, c, d] => table.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into()),
        _ => bytemuck::pod_read_unaligned(entry),
    }
}

/// The latest instruction that sets `register`, and those before it.
fn definition(path: &[Instruction], register: Register) -> Option<(&Instruction, &[Instruction])> {
    let at = path
        .iter()
        .position(|instruction| sets(instruction, register))?;
    Some((&path[at], &path[at + 1..]))
}

/// The instruction that reads the table: `jmp [table + index * 8]`, or the `movsxd` of
/// `movsxd a, [table + index * 4]; add a, table; jmp a`.
fn table_load(path: &[Instruction]) -> Option<(&Instruction, &[Instruction])> {
    let (jump, before) = path.split_first()?;
    if jump.op0_kind() == OpKind::Memory {
        return (jump.memory_index_scale() == 8).then_some((jump, before));
    }
    let (add, before) = definition(before, jump.op0_register())?;
    [add.op0_register(), add.op1_register()]
        .into_iter()
        .filter(|_| add.mnemonic() == Mnemonic::Add)
        .filter_map(|register| definition(before, register))
        .find(|(load, _)| load.mnemonic() == Mnemonic::Movsxd && load.memory_index_scale() == 4)
}

fn table_address(load: &Instruction, before: &[Instruction]) -> Option<u64> {
    if load.memory_base() == Register::None {
        return Some(load.memory_displacement64());
    }
    let (lea, _) = definition(before, load.memory_base())?;
    let fixed = lea.mnemonic() == Mnemonic::Lea && lea.is_ip_rel_memory_operand();
    (fixed && load.memory_displacement64() == 0).then(|| lea.ip_rel_memory_address())
}

/// The bound from `cmp index, N; ja default` or from `and index, N`.
fn case_count(load: &Instruction, before: &[Instruction]) -> Option<u64> {
    let mut index = load.memory_index();
    let mut guarded = false;
    for (at, instruction) in before.iter().enumerate() {
        let on_index = instruction.op0_register().full_register() == index;
        match instruction.mnemonic() {
            Mnemonic::Ja if !guarded => guarded = true,
            Mnemonic::Cmp if guarded => {
                let bounds_index =
                    on_index || is_copy(&before[at + 1..], index, instruction.op0_register());
                return last_case(instruction).filter(|_| bounds_index);
            }
            Mnemonic::And if on_index => return last_case(instruction),
            Mnemonic::Mov | Mnemonic::Movzx if on_index && instruction.op1_register().is_gpr() => {
                index = instruction.op1_register().full_register();
            }
            _ if sets(instruction, index) => return None,
            _ if guarded && instruction.rflags_modified() != 0 => return None,
            _ if instruction.flow_control() == FlowControl::Call => return None,
            _ => {}
        }
    }
    None
}

/// Whether `copy` holds the value of `original` at the end of `path`.
fn is_copy(path: &[Instruction], copy: Register, original: Register) -> bool {
    let may_change = |it: &&Instruction| {
        it.flow_control() == FlowControl::Call
            || sets(it, copy)
            || sets(it, original.full_register())
    };
    path.iter().find(may_change).is_some_and(|it| {
        matches!(it.mnemonic(), Mnemonic::Mov | Mnemonic::Movzx)
            && sets(it, copy)
            && original.is_gpr()
            && it.op1_register() == original
    })
}

fn last_case(instruction: &Instruction) -> Option<u64> {
    instruction
        .try_immediate(1)
        .ok()
        .filter(|&last| last < MAX_CASES)
        .map(|last| last + 1)
}
