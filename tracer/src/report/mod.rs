//! What users read: the figures, and their forms as text and JSON.

mod model;
mod names;
pub mod plan;
pub mod text;
mod units;

pub use model::{Calls, FunctionReport, Report, Statistics};
pub use names::printable;
pub use units::counted;
