//! Decodes each function and picks the cheapest sites that are safe.

mod access;
mod arch;
mod bodies;
mod body;
mod callee;
mod closed;
mod code;
mod entry;
mod exit;
mod explore;
mod goroutine;
mod inside;
mod instruction;
mod planner;
mod policy;
mod probe;
mod reading;
#[cfg(test)]
mod tests;

pub use access::{Listing, Operand, Stall};
pub use arch::{describe, plt_slot};
pub use body::Refusal;
pub use code::Code;
pub use goroutine::GoroutineRegister;
pub use planner::{Plan, Planner};
pub use policy::Policy;
pub use probe::{Position, Probe, Role, Tally, Why};
pub use reading::{Prologue, call_before, landings, listing};
