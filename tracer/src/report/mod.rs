//! What users read: the figures, and their forms as text and JSON.

pub mod contention;
mod derived;
pub mod diff;
pub mod export;
pub mod html;
pub mod inside;
pub mod list;
mod model;
mod names;
pub mod plan;
pub mod profile;
pub mod progress;
mod prose;
pub mod tail;
pub mod text;
mod units;

pub use model::{Calls, FunctionReport, Report, SCHEMA, Statistics};
pub use names::{fit, printable};
pub(crate) use prose::{WIDTH, paragraph};
pub use units::{count, counted, time};
