//! Where a call or a tail call leads, and what is known of it by name.

use super::{arch, code::Code, instruction::Destination};

/// C library routines that neither call back, nor unwind, nor look at their return address.
const SELF_CONTAINED: &[&str] = &[
    "bcmp",
    "clock_gettime",
    "gettimeofday",
    "memchr",
    "memcmp",
    "memcpy",
    "memmem",
    "memmove",
    "mempcpy",
    "memrchr",
    "memset",
    "rawmemchr",
    "stpcpy",
    "stpncpy",
    "strcasecmp",
    "strcat",
    "strchr",
    "strchrnul",
    "strcmp",
    "strcpy",
    "strcspn",
    "strlen",
    "strncasecmp",
    "strncmp",
    "strncpy",
    "strnlen",
    "strpbrk",
    "strrchr",
    "strspn",
    "strstr",
    "wcslen",
    "__memcpy_chk",
    "__memmove_chk",
    "__memset_chk",
];

/// Routines of which that holds only in glibc: other allocators take backtraces and run hooks. None
/// is a cancellation point, or waits for anything but glibc's own brief locks.
const SELF_CONTAINED_IN_GLIBC: &[&str] = &[
    "aligned_alloc",
    "calloc",
    "free",
    "malloc",
    "malloc_usable_size",
    "memalign",
    "posix_memalign",
    "realloc",
    "pthread_cond_broadcast",
    "pthread_cond_signal",
    "pthread_mutex_trylock",
    "pthread_mutex_unlock",
    "pthread_rwlock_unlock",
];

/// `std::get_new_handler`, the way back into the loop of `operator new`.
const NEW_HANDLER: &str = "_ZSt15get_new_handlerv";

/// Routines that end the process.
const FATAL: &[&str] = &[
    "abort",
    "_exit",
    "__assert_fail",
    "__chk_fail",
    "__fortify_fail",
    "__stack_chk_fail",
];

/// What a failed assertion calls in libstdc++, Ceph and Redis. Each writes a report and aborts.
/// Ceph's other overloads are older, and once threw. Not every build declares that these never
/// return, so they do not count as fatal.
const ASSERTION_HANDLERS: &[&str] = &[
    "_ZSt21__glibcxx_assert_failPKciS0_S0_",
    "_ZN4ceph12__ceph_abortEPKciS1_RKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE",
    "_ZN4ceph18__ceph_assert_failERKNS_11assert_dataE",
    "_serverAssert",
    "_serverAssertWithInfo",
    "_serverPanic",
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
    /// It may return, and does nothing that a return probe minds.
    SelfContained,
    /// It runs only when memory has run out.
    OutOfMemory,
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
                reputation: reputation(code, code.name_at(address), Some(address)),
            },
            Destination::Stored(slot) => code.slot(slot).map_or(Self::UNKNOWN, |slot| {
                let address = slot.target.filter(|&target| !code.is_plt(target));
                Self {
                    address,
                    reputation: reputation(code, slot.name.as_deref(), address),
                }
            }),
            Destination::Computed => Self::UNKNOWN,
        }
    }

    /// A traced function. A program may give its own any name, so only glibc's are taken on trust.
    pub fn traced(code: &dyn Code, address: u64) -> Self {
        let is_trusted = code
            .name_at(address)
            .is_some_and(|name| is_glibc_routine(code, name, address));
        Self {
            address: Some(address),
            reputation: if is_trusted {
                Reputation::SelfContained
            } else {
                Reputation::Unknown
            },
        }
    }

    pub fn may_return(self) -> bool {
        matches!(
            self.reputation,
            Reputation::Unknown | Reputation::SelfContained | Reputation::OutOfMemory
        )
    }
}

fn is_glibc_routine(code: &dyn Code, name: &str, address: u64) -> bool {
    let public = name.trim_start_matches("__libc_").trim_start_matches('_');
    SELF_CONTAINED_IN_GLIBC.contains(&public) && code.is_hookless_glibc(address)
}

fn reputation(code: &dyn Code, name: Option<&str>, address: Option<u64>) -> Reputation {
    match name.unwrap_or_default() {
        NEW_HANDLER => Reputation::OutOfMemory,
        name if address.is_some_and(|address| is_glibc_routine(code, name, address)) => {
            Reputation::SelfContained
        }
        name if SELF_CONTAINED.contains(&name) => Reputation::SelfContained,
        name if ASSERTION_HANDLERS.contains(&name) => Reputation::SelfContained,
        name if FATAL.contains(&name) => Reputation::Fatal,
        name if UNWINDING.contains(&name) => Reputation::Unwinding,
        name if name.starts_with("_ZSt") && name.contains("__throw_") => Reputation::Unwinding,
        name if name.starts_with("runtime.morestack") => Reputation::GrowsStack,
        _ => Reputation::Unknown,
    }
}
