//! What it takes to get from a function's frame to its caller's, and whose frame it is.

use std::{fs::File, ops::Range, os::unix::fs::FileExt, sync::OnceLock};

use gimli::{CfaRule, Encoding, Format, Operation, Register, RegisterRule, UnwindExpression};
use procfs::process::MMapPath;
use tracer_common::Base;

use super::{
    demangle::{Demangled, origin},
    elf::Elf,
    frames::{Description, FRAME_AT_ENTRY, Frames},
    image::Image,
};

#[cfg(target_arch = "x86_64")]
const FRAME_POINTER: Register = gimli::X86_64::RBP;
#[cfg(target_arch = "aarch64")]
const FRAME_POINTER: Register = gimli::AArch64::X29;

/// Where a caller's register is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Saved {
    /// Still in the register.
    Unchanged,
    /// In memory, this far from the caller's stack pointer.
    InFrame(i64),
    /// In memory, this far from one of the callee's pointers.
    At(Base, i64),
    /// Nowhere. For the return address, this marks a thread's first function.
    Undefined,
}

/// How to unwind at one instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule {
    /// The caller's stack pointer is this far from one of the callee's pointers.
    pub stack: (Base, i64),
    /// Or else it is stored there, as where the stack was realigned.
    pub is_indirect: bool,
    /// The return address.
    pub address: Saved,
    /// The caller's frame pointer.
    pub frame: Saved,
    /// The caller made no call: a signal interrupted it.
    pub is_signal: bool,
}

/// The piece of a function that holds an address.
#[derive(Clone, Debug)]
pub struct Owner {
    /// As [`Image::label`] gives it.
    pub name: String,
    /// The raw name of its source function, or nothing.
    pub symbol: String,
    /// Whether it is a clone, a thunk or a part of that function.
    pub is_derived: bool,
    /// Its addresses.
    pub range: Range<u64>,
}

fn base(register: Register) -> Option<Base> {
    let bases = [
        (FRAME_AT_ENTRY.0, Base::STACK),
        (FRAME_POINTER, Base::FRAME),
    ];
    Some(bases.into_iter().find(|it| it.0 == register)?.1)
}

/// The sum of a pointer and an offset, and whether the value is stored there. `None` for any other
/// expression.
fn evaluate(
    description: &Description,
    expression: UnwindExpression<usize>,
) -> Option<((Base, i64), bool)> {
    let mut steps = expression
        .get(&description.section)
        .ok()?
        .operations(Encoding {
            address_size: 8,
            format: Format::Dwarf32,
            version: 4,
        });
    let Operation::RegisterOffset {
        register, offset, ..
    } = steps.next().ok()??
    else {
        return None;
    };
    let is_indirect = match (steps.next().ok()?, steps.next().ok()?) {
        (None, None) => false,
        (Some(Operation::Deref { .. }), None) => true,
        _ => return None,
    };
    Some(((base(register)?, offset), is_indirect))
}

/// `None` without an unwind entry, or if that needs more registers than the two pointers.
fn rule(frames: &Frames, elf: &Elf, address: u64) -> Option<Rule> {
    let description = frames.describe(elf, address)?;
    let mut context = gimli::UnwindContext::new();
    let row = description.row(&mut context, address)?;
    let saved = |register| match row.register(register) {
        None | Some(RegisterRule::SameValue) => Some(Saved::Unchanged),
        Some(RegisterRule::Undefined) => Some(Saved::Undefined),
        Some(RegisterRule::Offset(offset)) => Some(Saved::InFrame(offset)),
        Some(RegisterRule::Expression(expression)) => match evaluate(&description, expression)? {
            ((base, offset), false) => Some(Saved::At(base, offset)),
            _ => None,
        },
        _ => None,
    };
    let (stack, is_indirect) = match *row.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => ((base(register)?, offset), false),
        CfaRule::Expression(expression) => evaluate(&description, expression)?,
    };
    Some(Rule {
        stack,
        is_indirect,
        address: saved(description.return_address())?,
        frame: saved(FRAME_POINTER).unwrap_or(Saved::Undefined),
        is_signal: description.entry.is_signal_trampoline(),
    })
}

impl Rule {
    /// The rule this far into the vDSO. It has no file, but tracer's own is the same as any target's.
    pub fn in_vdso(offset: u64) -> Option<Self> {
        static VDSO: OnceLock<Option<(Frames, Elf)>> = OnceLock::new();
        let copy = || {
            let mappings = procfs::process::Process::myself().ok()?.maps().ok()?;
            let (start, end) = mappings
                .iter()
                .find(|it| it.pathname == MMapPath::Vdso)?
                .address;
            let mut bytes = vec![0; (end - start) as usize];
            let memory = File::open("/proc/self/mem").ok()?;
            memory.read_exact_at(&mut bytes, start).ok()?;
            Elf::copy_of(&bytes).ok().map(|elf| (Frames::of(&elf), elf))
        };
        let (frames, elf) = VDSO.get_or_init(copy).as_ref()?;
        rule(frames, elf, offset)
    }
}

impl Image {
    /// What the unwind tables say of `address`.
    pub fn unwind_rule(&self, address: u64) -> Option<Rule> {
        let (loaded, address) = self.place(address)?;
        rule(loaded.object.frames(), &loaded.object.elf, address)
    }

    /// The function around `address`. Without bounds, that is the one address.
    pub fn owner(&self, address: u64) -> Option<Owner> {
        let range =
            (self.extent(address)).map_or(address..address.saturating_add(1), |it| it.range);
        let raw = self.name_at(range.start).unwrap_or_default();
        let symbol = origin(raw).0.into_owned();
        Some(Owner {
            name: match raw {
                "" if self.is_plt(address) => "[plt]".into(),
                "" => self.label(address)?,
                _ => Demangled::of(&symbol).name,
            },
            is_derived: symbol != raw,
            symbol,
            range,
        })
    }
}
