//! Everything in the planner that depends on the instruction set.
//!
//! Each architecture gives the items that are re-exported here. The other's module is compiled for
//! its own tests alone.

#[cfg(any(target_arch = "aarch64", test))]
#[cfg_attr(not(target_arch = "aarch64"), allow(dead_code))]
mod aarch64;
#[cfg(target_arch = "x86_64")]
mod x86_64;
#[cfg(target_arch = "x86_64")]
mod x86_64_switch;

#[cfg(target_arch = "aarch64")]
use aarch64 as host;
#[cfg(target_arch = "x86_64")]
use x86_64 as host;

pub use host::{
    BREAKPOINT, PUSHED_BY_CALL, WANTS_RETURN_PROBES, argument, borrows_goroutine_register, callee,
    decode, describe, jumps_into, plt_slot, switch,
};

#[cfg(any(target_arch = "aarch64", test))]
#[cfg_attr(not(target_arch = "aarch64"), allow(dead_code))]
mod aarch64_access;
#[cfg(target_arch = "x86_64")]
mod x86_64_access;

#[cfg(target_arch = "aarch64")]
pub(super) use aarch64_access::steps;
#[cfg(target_arch = "x86_64")]
pub(super) use x86_64_access::steps;
