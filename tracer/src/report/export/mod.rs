//! Forms for other programs to read.

mod calls;
pub mod hdr;
pub mod prometheus;

pub use calls::{CallForm, CallWriter};
