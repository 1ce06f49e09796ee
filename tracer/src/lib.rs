//! tracer.

pub mod resolve;
pub mod target;
