//! What the planner needs to know of an instruction, on any architecture.

use tracer_common::{Base, HitKind};

/// Where a jump or a call goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Destination {
    /// To this address.
    Direct(u64),
    /// To the pointer that is stored at this address.
    Stored(u64),
    /// To wherever a register says.
    Computed,
}

/// What runs after an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// The next one.
    Next,
    /// The destination.
    Jump(Destination),
    /// The next one or the target, as [`Site::taken_when`](tracer_common::Site::taken_when) says.
    /// Without a table, the flags do not tell which.
    Branch {
        target: u64,
        taken_when: Option<u32>,
    },
    /// The destination, and then the next one.
    Call(Destination),
    /// The kernel, which can block, cancel the thread or return twice.
    SystemCall,
    /// The caller.
    Return,
    /// Nothing: it traps.
    Stop,
}

/// The stack pointer or the frame pointer, plus a constant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Relative {
    pub base: Base,
    pub offset: i64,
}

impl Relative {
    pub const STACK: Self = Self {
        base: Base::STACK,
        offset: 0,
    };
    pub const FRAME: Self = Self {
        base: Base::FRAME,
        offset: 0,
    };

    pub fn plus(self, offset: i64) -> Self {
        Self {
            base: self.base,
            offset: self.offset.wrapping_add(offset),
        }
    }
}

/// The stack and frame pointers in terms of their values at an earlier point, where known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pointers {
    pub stack: Option<Relative>,
    pub frame: Option<Relative>,
}

impl Pointers {
    /// The effect of an instruction that changes neither.
    pub const UNCHANGED: Self = Self {
        stack: Some(Relative::STACK),
        frame: Some(Relative::FRAME),
    };
    /// At a function's first instruction, where the stack pointer is the call's slot.
    pub const AT_ENTRY: Self = Self {
        stack: Some(Relative::STACK),
        frame: None,
    };

    /// Restates `value` in terms of the earlier point.
    pub fn resolve(self, value: Relative) -> Option<Relative> {
        let base = if value.base == Base::STACK {
            self.stack
        } else {
            self.frame
        };
        Some(base?.plus(value.offset))
    }

    /// These changes followed by `next`.
    pub fn then(self, next: Self) -> Self {
        Self {
            stack: next.stack.and_then(|stack| self.resolve(stack)),
            frame: next.frame.and_then(|frame| self.resolve(frame)),
        }
    }

    /// Whether, counted from a function's entry, nothing of its frame is on the stack.
    pub fn at_slot(self) -> bool {
        self.stack == Some(Relative::STACK)
    }
}

/// One decoded instruction.
#[derive(Clone, Copy, Debug)]
pub struct Instruction {
    pub address: u64,
    pub length: u8,
    pub flow: Flow,
    /// What a probe on it costs, or `None` where the kernel refuses one or could get it wrong.
    pub probe: Option<HitKind>,
    /// It takes about a cycle, and reaches no memory other than `near_stack`.
    pub light: bool,
    /// It is a no-op or a trap, as compilers put between and before blocks.
    pub padding: bool,
    /// The place that it accesses or whose address it takes, if relative to one of the two pointers.
    pub near_stack: Option<Relative>,
    /// The fixed address that it accesses or takes.
    pub data: Option<u64>,
    /// What it does to the two pointers.
    pub effect: Pointers,
}

impl Instruction {
    /// The address of the next instruction.
    pub fn end(&self) -> u64 {
        self.address.wrapping_add(self.length.into())
    }

    pub fn is_emulated(&self) -> bool {
        self.probe == Some(HitKind::EMULATED)
    }
}

/// What an indirect jump turned out to be.
#[derive(Debug, PartialEq, Eq)]
pub enum Switch {
    /// A `switch` with these cases.
    #[cfg_attr(target_arch = "aarch64", expect(dead_code))]
    Cases(Vec<u64>),
    /// A `switch` whose table could not be read.
    Unreadable,
}
