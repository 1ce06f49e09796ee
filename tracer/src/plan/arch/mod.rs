//! Everything in the planner that depends on the instruction set.

mod x86_64;
mod x86_64_switch;

pub use x86_64::{BREAKPOINT, PUSHED_BY_CALL, decode, describe, jumps_into, plt_slot};
pub use x86_64_switch::switch;
