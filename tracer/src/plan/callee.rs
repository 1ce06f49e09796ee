//! Where a call or a tail call leads, and what is known of it by name.

use super::{arch, code::Code, instruction::Destination};

/// C library routines that neither call back, nor unwind, nor look at their return address.
const SELF_CONTAINED: &[&str] = &[
    "bcmp",
    "clock_gettime",
    "gettimeofday",
    "memmem",
    "rawmemchr",
    "stpncpy",
    "strchrnul",
    "strcspn",
    "strpbrk",
    "strspn",
    "strstr",
    "wcslen",
    "memchr",
    "memcmp",
    "memcpy",
    "memmove",
    "mempcpy",
    "memrchr",
    "memset",
    "stpcpy",
    "strcasecmp",
    "strcat",
    "strchr",
    "strcmp",
    "strcpy",
    "strlen",
    "strncasecmp",
    "strncmp",
    "strncpy",
    "strnlen",
    "strrchr",
    "__memcpy_chk",
    "__memmove_chk",
    "__memset_chk",
];

/// Routines that end the process.
const FATAL: &[&str] = &[
    "abort",
    "_exit",
    "__assert_fail",
    "__chk_fail",
    "__fortify_fail",
    "__stack_chk_fail",
];

/// Routines that leave by unwinding or by running exit handlers.
const UNWINDING: &[&str] = &[
    "exit",
    "longjmp",
    "pthread_exit",
    "siglongjmp",
    "_longjmp",
    "_Unwind_Resume",
    "_ZSt9terminatev",
    "__cxa_rethrow",
    "__cxa_throw",
    "__longjmp_chk",
];

/// What a callee's name tells of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reputation {
    /// Nothing: its code has to tell.
    Unknown,
    /// It returns, and does nothing that a return probe minds.
    SelfContained,
    /// It ends the process.
    Fatal,
    /// It does not return.
    Unwinding,
    /// It grows a goroutine's stack, and then runs its caller again from the top.
    GrowsStack,
}

/// The other end of a call or a tail call.
#[derive(Clone, Copy, Debug)]
pub struct Callee {
    /// Its first instruction, past any PLT stub, if that is fixed and known.
    pub address: Option<u64>,
    pub reputation: Reputation,
}

impl Callee {
    pub const UNKNOWN: Self = Self {
        address: None,
        reputation: Reputation::Unknown,
    };

    pub fn at(code: &dyn Code, destination: Destination) -> Self {
        match destination {
            Destination::Direct(address) if code.is_plt(address) => arch::plt_slot(code, address)
                .map_or(Self::UNKNOWN, |slot| {
                    Self::at(code, Destination::Stored(slot))
                }),
            Destination::Direct(address) => Self {
                address: Some(address),
                reputation: reputation(code.name_at(address)),
            },
            Destination::Stored(slot) => code.slot(slot).map_or(Self::UNKNOWN, |slot| Self {
                address: slot.target.filter(|&target| !code.is_plt(target)),
                reputation: reputation(slot.name.as_deref()),
            }),
            Destination::Computed => Self::UNKNOWN,
        }
    }

    pub fn may_return(self) -> bool {
        matches!(
            self.reputation,
            Reputation::Unknown | Reputation::SelfContained
        )
    }
}

fn reputation(name: Option<&str>) -> Reputation {
    match name.unwrap_or_default() {
        name if SELF_CONTAINED.contains(&name) => Reputation::SelfContained,
        name if FATAL.contains(&name) => Reputation::Fatal,
        name if UNWINDING.contains(&name) => Reputation::Unwinding,
        name if name.starts_with("_ZSt") && name.contains("__throw_") => Reputation::Unwinding,
        name if name.starts_with("runtime.morestack") => Reputation::GrowsStack,
        _ => Reputation::Unknown,
    }
}
