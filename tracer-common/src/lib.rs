//! The types that tracer's BPF programs share with user space.
//!
//! Every type here is `repr(C)` without padding. Those that end in an array of counters are stored
//! cut short, after the counters in use: see [`Truncated`].

#![no_std]
// The BPF target offers compare-and-swap only as an intrinsic.
#![cfg_attr(
    target_arch = "bpf",
    feature(core_intrinsics),
    allow(internal_features)
)]

mod budget;
mod call;
mod shared;
mod site;
mod thread;
mod word;

pub use budget::{BURST_NS, CPU_BUDGETS, Debt, Share, Strain, WINDOW_NS, Window};
pub use call::{Call, Frame, Hits, Outcome, Reading, Validity};
pub use shared::{
    BUCKETS, Config, Control, Filter, FunctionState, Gate, Notice, NoticeKind, ProcessFlags,
    Shared, Tag, WAYS,
};
pub use site::{
    Arrive, Base, Cookie, HitKind, Leave, Operand, Side, Site, SiteFlags, Step, WatchCookie,
};
pub use thread::{Counter, Thread, Usage};
pub use word::Word;

/// The most perf events in one trace.
pub const MAX_COUNTERS: usize = 16;
/// The most functions in one trace.
pub const MAX_FUNCTIONS: usize = 1 << 14;
/// The most probed instructions in one trace.
pub const MAX_SITES: usize = 1 << 17;
/// The most live threads, over all traced processes.
pub const MAX_THREADS: usize = 1 << 14;
/// The most live traced processes.
pub const MAX_PROCESSES: usize = 1 << 10;

/// Where `runtime.g` keeps the top of its stack, in every Go release since 1.4.
pub const GO_STACK_TOP: u64 = 8;

/// A type whose last field is an array of [`MAX_COUNTERS`] elements, of which the kernel holds
/// only those in use.
pub trait Truncated: bytemuck::Pod {
    /// The size of one element of that array.
    const PER_COUNTER: usize;

    /// The stored size in a trace with that many counters.
    #[inline(always)]
    fn size_with(counters: usize) -> usize {
        size_of::<Self>() - Self::PER_COUNTER * MAX_COUNTERS + Self::PER_COUNTER * counters
    }
}

/// Declares an integer with named values. Unlike an `enum`, it may hold whatever the other side
/// of the kernel boundary wrote.
macro_rules! codes {
    ($(#[$doc:meta])* $name:ident($int:ty) { $($(#[$each:meta])* $code:ident = $value:expr,)* }) => {
        $(#[$doc])*
        #[repr(transparent)]
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        #[derive(bytemuck::Pod, bytemuck::Zeroable)]
        pub struct $name(pub $int);

        impl $name {
            $($(#[$each])* pub const $code: Self = Self($value);)*
        }
    };
}

/// Declares a set of bits, as [`codes`] does a value.
macro_rules! bits {
    ($(#[$doc:meta])* $name:ident($int:ty) $body:tt) => {
        crate::codes!($(#[$doc])* $name($int) $body);

        impl $name {
            /// Whether any of `other`'s bits is set.
            #[inline(always)]
            pub fn has(self, other: Self) -> bool {
                self.0 & other.0 != 0
            }

            /// These bits, with `other`'s set or cleared.
            #[inline(always)]
            pub fn with(self, other: Self, is_set: bool) -> Self {
                Self(self.0 & !other.0 | if is_set { other.0 } else { 0 })
            }
        }

        impl core::ops::BitOr for $name {
            type Output = Self;

            #[inline(always)]
            fn bitor(self, other: Self) -> Self {
                Self(self.0 | other.0)
            }
        }

        impl core::ops::BitOrAssign for $name {
            #[inline(always)]
            fn bitor_assign(&mut self, other: Self) {
                self.0 |= other.0;
            }
        }
    };
}

use {bits, codes};
