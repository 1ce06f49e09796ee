//! The memory and the registers that x86-64 instructions use.

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, InstructionInfoFactory, OpAccess, Register, UsedMemory,
};

use crate::plan::access::{Extension, Index, Memory, Operand, Step};

/// perf's number for a 64-bit general register.
fn number(register: Register) -> Option<u8> {
    const LOW: [u8; 8] = [0, 2, 3, 1, 7, 6, 4, 5];
    let own = register.is_gpr64().then(|| register.number())?;
    Some(LOW.get(own).copied().unwrap_or(own as u8 + 8))
}

fn is_write(access: OpAccess) -> bool {
    use OpAccess::{CondWrite, ReadCondWrite, ReadWrite, Write};
    matches!(access, Write | CondWrite | ReadWrite | ReadCondWrite)
}

fn may_be_shared(memory: &&UsedMemory) -> bool {
    memory.access() != OpAccess::NoMemAccess
        && memory.base() != Register::RSP
        && !matches!(memory.segment(), Register::FS | Register::GS)
}

fn operand(memory: &UsedMemory) -> Option<Operand> {
    let optional = |register| match register {
        Register::None => Some(None),
        _ => number(register).map(Some),
    };
    Some(Operand {
        base: optional(memory.base())?,
        index: optional(memory.index())?.map(|register| Index {
            register,
            extension: Extension::None,
            shift: memory.scale().ilog2() as u8,
        }),
        displacement: memory.displacement(),
        size: memory.memory_size().size().clamp(1, 64) as u8,
        is_write: is_write(memory.access()),
    })
}

/// The instructions in `bytes`, which are at `address`, up to the first invalid one.
pub(in crate::plan) fn steps(bytes: &[u8], address: u64) -> Vec<Step> {
    let mut factory = InstructionInfoFactory::new();
    let instructions = Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).into_iter();
    let step = |instruction: iced_x86::Instruction| {
        let info = factory.info(&instruction);
        let mut used = info.used_memory().iter().filter(may_be_shared);
        let written = info
            .used_registers()
            .iter()
            .filter(|it| is_write(it.access()));
        Step {
            addresses: instruction.ip()..instruction.next_ip(),
            memory: match (used.next(), used.next()) {
                (None, _) => Memory::Unshared,
                (Some(only), None) => operand(only).map_or(Memory::Unknown, Memory::At),
                _ => Memory::Unknown,
            },
            changes: written
                .filter_map(|it| number(it.register().full_register()))
                .fold(0, |all, register| all | 1 << register),
            target: Some(instruction.near_branch_target()).filter(|&it| it != 0),
            falls_through: matches!(
                instruction.flow_control(),
                FlowControl::Next | FlowControl::ConditionalBranch
            ),
        }
    };
    instructions
        .take_while(|it| !it.is_invalid())
        .map(step)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::access::{Listing, Stall};

    /// The blamed instruction, address, size and whether it writes. Register N holds N << 12.
    fn blamed(bytes: &[u8], next: u64) -> Result<(u64, u64, u8, bool), Stall> {
        let registers = Vec::from_iter((0..24).map(|it| it << 12));
        match Listing::new(steps(bytes, 0x100)).stall(0x100 + next) {
            Stall::On(at, it) => Ok((at - 0x100, it.address(&registers), it.size, it.is_write)),
            other => Err(other),
        }
    }

    #[test]
    fn a_stall_is_put_down_to_the_access_before_it() {
        // lock add [rdi+r8*8+16], rax; dec rcx; ret
        let code = [0xf0, 0x4a, 0x01, 0x44, 0xc7, 0x10, 0x48, 0xff, 0xc9, 0xc3];
        for next in [0, 6, 9] {
            assert_eq!(blamed(&code, next), Ok((0, 0x8_5010, 8, true)));
        }
        assert_eq!(blamed(&code, 1), Err(Stall::Unknown));
        // mov eax, [rip+0x20]; ret
        assert_eq!(
            blamed(&[0x8b, 5, 0x20, 0, 0, 0, 0xc3], 6),
            Ok((0, 0x126, 4, false))
        );
        // mov eax, [rbx]; inc eax; mov [rbx], eax
        assert_eq!(
            blamed(&[0x8b, 3, 0xff, 0xc0, 0x89, 3], 2),
            Ok((0, 0x1000, 4, true))
        );
    }

    #[test]
    fn an_address_is_never_guessed() {
        // mov rax, [rax]; ret
        assert_eq!(blamed(&[0x48, 0x8b, 0, 0xc3], 3), Err(Stall::Unknown));
        // mov [rbx], eax; inc bl; ret
        assert_eq!(blamed(&[0x89, 3, 0xfe, 0xc3, 0xc3], 4), Err(Stall::Unknown));
        // mov [rbx], eax; again: nop; jmp again
        assert_eq!(blamed(&[0x89, 3, 0x90, 0xeb, 0xfd], 2), Err(Stall::Unknown));
        // mov fs:[rbx], eax; push rax; lea eax, [rbx]; ret
        assert_eq!(
            blamed(&[0x64, 0x89, 3, 0x50, 0x8d, 3, 0xc3], 6),
            Err(Stall::Elsewhere)
        );
    }
}
