//! Decodes x86-64, and knows which instructions the kernel emulates, steps or refuses.

use std::{
    cell::RefCell,
    iter,
    ops::{Range, RangeInclusive},
};

use iced_x86::{
    Code as Opcode, ConditionCode, Decoder, DecoderOptions, EncodingKind, FlowControl, Formatter,
    InstructionInfoFactory, IntelFormatter, Mnemonic, OpAccess, OpKind, Register,
};
use tracer_common::{HitKind, Operand};

use crate::plan::{
    code::Code,
    instruction::{Destination, Flow, Instruction, Pointers, Relative},
};

pub use super::x86_64_switch::switch;

type Decoded = iced_x86::Instruction;

/// What a probe puts in place of an instruction.
pub const BREAKPOINT: &[u8] = &[0xcc];
/// A `ret` is single-stepped, so a return probe is often the cheapest exit.
pub const WANTS_RETURN_PROBES: bool = true;
/// How a call moves the stack pointer.
pub const PUSHED_BY_CALL: i64 = -8;

/// Where glibc keeps the stack protector's canary, from `fs`.
const CANARY: u64 = 0x28;

thread_local!(static INFO: RefCell<InstructionInfoFactory> = InstructionInfoFactory::new().into());

pub(super) fn decode_raw(code: &dyn Code, address: u64) -> Option<Decoded> {
    let decoded = Decoder::with_ip(64, code.code(address)?, address, DecoderOptions::NONE).decode();
    (!decoded.is_invalid()).then_some(decoded)
}

/// The instruction at `address`, if there is a valid one.
pub fn decode(code: &dyn Code, address: u64) -> Option<Instruction> {
    let decoded = decode_raw(code, address)?;
    let bytes = &code.code(address)?[..decoded.len()];
    let flow = flow(&decoded);
    let (near_stack, data) = operand(&decoded);
    let reads_canary =
        decoded.segment_prefix() == Register::FS && decoded.memory_displacement64() == CANARY;
    let only_stack = !accesses_memory(&decoded) || near_stack.is_some() || reads_canary;
    Some(Instruction {
        address,
        length: decoded.len() as u8,
        flow,
        probe: probe(&decoded, bytes, flow),
        light: is_cheap(&decoded) && only_stack && !decoded.has_lock_prefix(),
        padding: matches!(
            decoded.mnemonic(),
            Mnemonic::Nop | Mnemonic::Int3 | Mnemonic::Endbr64
        ) || bytes == [0, 0],
        near_stack,
        data,
        effect: effect(&decoded, flow, near_stack),
    })
}

/// The instruction at `address` as assembly.
pub fn describe(code: &dyn Code, address: u64) -> String {
    let mut formatter = IntelFormatter::new();
    let options = formatter.options_mut();
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_uppercase_hex(false);
    options.set_branch_leading_zeros(false);
    options.set_show_branch_size(false);
    let mut text = String::new();
    if let Some(decoded) = decode_raw(code, address) {
        formatter.format(&decoded, &mut text);
    }
    text
}

/// A register plus a constant, as the kernel saves it.
fn saved(register: Register, offset: i64, is_address: bool) -> Option<Operand> {
    use Register::{
        R8, R9, R10, R11, R12, R13, R14, R15, RAX, RBP, RBX, RCX, RDI, RDX, RIP, RSI, RSP,
    };
    let order = [
        R15, R14, R13, R12, RBP, RBX, R11, R10, R9, R8, RAX, RCX, RDX, RSI, RDI,
    ];
    let index = match register {
        RIP => 16,
        RSP => 19,
        _ => order.iter().position(|it| *it == register)?,
    };
    Some(Operand {
        offset: offset.try_into().ok()?,
        register: index as u8 + 1,
        is_address: is_address.into(),
        padding: [0; 2],
    })
}

/// One of the first integer arguments of a call that is just beginning.
pub fn argument(index: usize) -> Option<Operand> {
    saved(
        *[Register::RDI, Register::RSI, Register::RDX, Register::RCX].get(index)?,
        0,
        false,
    )
}

/// Where the call or the jump at `address` leads.
pub fn callee(code: &dyn Code, address: u64) -> Option<Operand> {
    let decoded = decode_raw(code, address)?;
    let from_here = |target: u64, is_address| {
        saved(
            Register::RIP,
            target.wrapping_sub(address) as i64,
            is_address,
        )
    };
    match decoded.op0_kind() {
        OpKind::NearBranch64 => from_here(decoded.near_branch_target(), false),
        OpKind::Register => saved(decoded.op0_register(), 0, false),
        _ if decoded.is_ip_rel_memory_operand() => from_here(decoded.ip_rel_memory_address(), true),
        _ if decoded.memory_index() != Register::None || decoded.has_segment_prefix() => None,
        _ => saved(
            decoded.memory_base(),
            decoded.memory_displacement64() as i64,
            true,
        ),
    }
}

/// The GOT entry through which the PLT stub at `address` jumps.
pub fn plt_slot(code: &dyn Code, address: u64) -> Option<u64> {
    let mut decoded = decode_raw(code, address)?;
    if decoded.mnemonic() == Mnemonic::Endbr64 {
        decoded = decode_raw(code, decoded.next_ip())?;
    }
    match flow(&decoded) {
        Flow::Jump(Destination::Stored(slot)) => Some(slot),
        _ => None,
    }
}

/// Whether anything that looks like a jump, in the bytes before `targets`, lands in it.
/// Hand-written routines share their tails that way, as glibc's `mempcpy` does with `memcpy`.
pub fn jumps_into(code: &dyn Code, targets: RangeInclusive<u64>) -> bool {
    let reach = [4096, 512, 64].map(|back| targets.start().saturating_sub(back));
    let Some((from, bytes)) = reach
        .into_iter()
        .find_map(|from| Some((from, code.code(from)?)))
    else {
        return false;
    };
    let before = &bytes[..bytes.len().min((targets.start() - from) as usize)];
    memchr::memchr2_iter(0xe9, 0xeb, before).any(|at| {
        decode_raw(code, from + at as u64)
            .is_some_and(|jump| targets.contains(&jump.near_branch_target()))
    })
}

/// Whether Go code puts anything but its goroutine in `r14`. That comes from thread-local storage, in
/// one instruction or two.
pub fn borrows_goroutine_register(code: &dyn Code, range: Range<u64>) -> bool {
    let next = |it: &Decoded| decode_raw(code, it.next_ip());
    let loads_goroutine =
        |it: &Decoded| it.segment_prefix() == Register::FS && sets(it, Register::R14);
    iter::successors(decode_raw(code, range.start), next)
        .take_while(|it| it.ip() < range.end)
        .filter(|it| sets(it, Register::R14) && !loads_goroutine(it))
        .any(|it| !next(&it).as_ref().is_some_and(loads_goroutine))
}

fn flow(decoded: &Decoded) -> Flow {
    let destination = match decoded.op0_kind() {
        OpKind::NearBranch64 => Destination::Direct(decoded.near_branch_target()),
        OpKind::Memory if decoded.is_ip_rel_memory_operand() => {
            Destination::Stored(decoded.ip_rel_memory_address())
        }
        _ => Destination::Computed,
    };
    match (decoded.flow_control(), decoded.mnemonic()) {
        (_, Mnemonic::Syscall | Mnemonic::Sysenter | Mnemonic::Int) => Flow::SystemCall,
        (_, Mnemonic::Hlt) => Flow::Stop,
        (_, Mnemonic::Ret) => Flow::Return,
        (FlowControl::ConditionalBranch, _) | (_, Mnemonic::Xbegin) => Flow::Branch {
            target: decoded.near_branch_target(),
            taken_when: Some(truth_table(decoded.condition_code())),
        },
        (FlowControl::Next | FlowControl::XbeginXabortXend, _) => Flow::Next,
        (FlowControl::UnconditionalBranch | FlowControl::IndirectBranch, _) => {
            Flow::Jump(destination)
        }
        (FlowControl::Call | FlowControl::IndirectCall, _) => Flow::Call(destination),
        _ => Flow::Stop,
    }
}

/// The condition as a table over CF, PF, ZF, SF and OF, packed from the lowest bit up.
fn truth_table(condition: ConditionCode) -> u32 {
    const CF: u32 = 0xaaaa_aaaa;
    const PF: u32 = 0xcccc_cccc;
    const ZF: u32 = 0xf0f0_f0f0;
    const SF: u32 = 0xff00_ff00;
    const OF: u32 = 0xffff_0000;
    match condition {
        ConditionCode::None => 0,
        ConditionCode::o => OF,
        ConditionCode::no => !OF,
        ConditionCode::b => CF,
        ConditionCode::ae => !CF,
        ConditionCode::e => ZF,
        ConditionCode::ne => !ZF,
        ConditionCode::be => CF | ZF,
        ConditionCode::a => !(CF | ZF),
        ConditionCode::s => SF,
        ConditionCode::ns => !SF,
        ConditionCode::p => PF,
        ConditionCode::np => !PF,
        ConditionCode::l => SF ^ OF,
        ConditionCode::ge => !(SF ^ OF),
        ConditionCode::le => ZF | (SF ^ OF),
        ConditionCode::g => !(ZF | (SF ^ OF)),
    }
}

fn probe(decoded: &Decoded, bytes: &[u8], flow: Flow) -> Option<HitKind> {
    // What every kernel since 4.16 emulates: `push reg`, `nop`, and relative `call`, `jmp` and `jcc`.
    if let [0x50..=0x57 | 0x90]
    | [0x41, 0x50..=0x57]
    | [0xe8 | 0xe9 | 0xeb | 0x70..=0x7f, ..]
    | [0x0f, 0x80..=0x8f, ..] = bytes
    {
        return Some(HitKind::EMULATED);
    }
    // The kernel refuses `lock` and most segment prefixes, and has taken VEX opcodes for branches.
    let plain = decoded.encoding() == EncodingKind::Legacy
        && !decoded.has_lock_prefix()
        && matches!(decoded.segment_prefix(), Register::None | Register::FS)
        && !bytes
            .iter()
            .take_while(|byte| is_prefix(**byte))
            .any(|byte| byte & 0xe7 == 0x26);
    let steps_well = match flow {
        // Since 6.18 a five-byte `nop` becomes a `call`, which would overwrite the red zone.
        Flow::Next if decoded.mnemonic() == Mnemonic::Nop => false,
        Flow::Next => is_cheap(decoded) || is_ordinary(decoded),
        Flow::Return => decoded.code() == Opcode::Retnq,
        Flow::Jump(_) => decoded.code() == Opcode::Jmp_rm64,
        Flow::Call(_) => decoded.code() == Opcode::Call_rm64,
        Flow::Branch { .. } | Flow::SystemCall | Flow::Stop => false,
    };
    (plain && steps_well).then_some(HitKind::STEPPED)
}

fn is_prefix(byte: u8) -> bool {
    matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x40..=0x4f | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3)
}

/// Moves and simple arithmetic.
fn is_cheap(decoded: &Decoded) -> bool {
    use Mnemonic::*;
    let listed = matches!(
        decoded.mnemonic(),
        Mov | Movzx
            | Movsx
            | Movsxd
            | Lea
            | Add
            | Sub
            | Adc
            | Sbb
            | And
            | Or
            | Xor
            | Not
            | Neg
            | Inc
            | Dec
            | Cmp
            | Test
            | Shl
            | Shr
            | Sar
            | Rol
            | Ror
            | Imul
            | Bswap
            | Cdq
            | Cdqe
            | Cqo
            | Push
            | Pop
            | Leave
            | Nop
            | Endbr64
            | Movaps
            | Movapd
            | Movups
            | Movdqa
            | Movdqu
            | Movd
            | Movq
            | Movss
            | Pxor
            | Xorps
            | Xorpd
            | Vzeroupper
            | Cbw
            | Cwde
            | Shld
            | Shrd
            | Bt
            | Bts
            | Btr
            | Btc
            | Bsf
            | Bsr
            | Popcnt
            | Lzcnt
            | Tzcnt
            | Mul
            | Andps
            | Andpd
            | Pand
            | Por
            | Pcmpeqd
            | Pshufd
            | Shufps
            | Shufpd
            | Punpcklqdq
            | Punpckldq
            | Unpcklpd
            | Movhlps
            | Movlhps
            | Movhps
            | Ucomisd
            | Comisd
            | Ucomiss
            | Comiss
    );
    let conditional_move = decoded.condition_code() != ConditionCode::None
        && decoded.flow_control() == FlowControl::Next;
    (listed || conditional_move || decoded.code() == Opcode::Movsd_xmm_xmmm64)
        && !registers(decoded).any(|register| !register.is_gpr() && !register.is_xmm())
}

/// Other arithmetic that runs the same at any address and with the trap flag set.
fn is_ordinary(decoded: &Decoded) -> bool {
    use Mnemonic::*;
    registers(decoded).any(Register::is_xmm) || matches!(decoded.mnemonic(), Div | Idiv)
}

fn registers(decoded: &Decoded) -> impl Iterator<Item = Register> {
    (0..decoded.op_count())
        .filter(|&operand| decoded.op_kind(operand) == OpKind::Register)
        .map(|operand| decoded.op_register(operand))
}

fn has_memory_operand(decoded: &Decoded) -> bool {
    decoded.mnemonic() != Mnemonic::Nop && decoded.op_kinds().any(|kind| kind == OpKind::Memory)
}

fn accesses_memory(decoded: &Decoded) -> bool {
    has_memory_operand(decoded) && decoded.mnemonic() != Mnemonic::Lea
}

fn pointer(register: Register) -> Option<Relative> {
    match register {
        Register::RSP => Some(Relative::STACK),
        Register::RBP => Some(Relative::FRAME),
        _ => None,
    }
}

/// The place on the stack, or the fixed address, that an instruction refers to.
fn operand(decoded: &Decoded) -> (Option<Relative>, Option<u64>) {
    let displacement = decoded.memory_displacement64();
    if !has_memory_operand(decoded) {
        // A copy of the stack pointer is as good as the address of its top.
        let copied = decoded.mnemonic() == Mnemonic::Mov && decoded.op1_register() == Register::RSP;
        return (copied.then_some(Relative::STACK), None);
    }
    match decoded.memory_base() {
        Register::RIP | Register::None if !decoded.has_segment_prefix() => {
            (None, Some(displacement))
        }
        base if decoded.memory_index() == Register::None => (
            pointer(base).map(|base| base.plus(displacement as i64)),
            None,
        ),
        _ => (None, None),
    }
}

fn effect(decoded: &Decoded, flow: Flow, near_stack: Option<Relative>) -> Pointers {
    let mut effect = Pointers::UNCHANGED;
    if flow != Flow::Next {
        return effect;
    }
    if decoded.mnemonic() == Mnemonic::Leave {
        return Pointers {
            stack: Some(Relative::FRAME.plus(8)),
            frame: None,
        };
    }
    effect.stack = Some(Relative::STACK.plus(decoded.stack_pointer_increment().into()));
    let immediate = || decoded.try_immediate(1).ok().map(|value| value as i64);
    for operand in 0..decoded.op_count() {
        let register = decoded.op_register(operand);
        let Some(old) = pointer(register.full_register()).filter(|_| writes(decoded, operand))
        else {
            continue;
        };
        let new = match decoded.mnemonic() {
            _ if !register.is_gpr64() => None,
            Mnemonic::Add => immediate().map(|value| old.plus(value)),
            Mnemonic::Sub => immediate().map(|value| old.plus(value.wrapping_neg())),
            Mnemonic::Mov => pointer(decoded.op1_register()),
            Mnemonic::Lea => near_stack,
            _ => None,
        };
        *(if old == Relative::STACK {
            &mut effect.stack
        } else {
            &mut effect.frame
        }) = new;
    }
    effect
}

/// Whether an instruction may change one of its operands.
fn writes(decoded: &Decoded, operand: u32) -> bool {
    INFO.with_borrow_mut(|factory| is_write(factory.info(decoded).op_access(operand)))
}

/// Whether it may change any part of a full register, as an operand or unnamed.
pub(super) fn sets(decoded: &Decoded, register: Register) -> bool {
    INFO.with_borrow_mut(|factory| {
        let mut used = factory.info(decoded).used_registers().iter();
        used.any(|it| it.register().full_register() == register && is_write(it.access()))
    })
}

fn is_write(access: OpAccess) -> bool {
    !matches!(
        access,
        OpAccess::None | OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess
    )
}
