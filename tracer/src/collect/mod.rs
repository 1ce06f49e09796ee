//! Turns calls into distributions. A live trace and a replay feed it the same way.

mod collector;
mod distribution;
mod estimate;
mod row;
mod update;
mod view;

pub use collector::{Collector, Group};
pub use distribution::{Distribution, Mixture};
pub use estimate::Estimate;
pub use row::{Row, Running};
pub use update::{Ending, FunctionInfo, Period, Setup, Summary, Update};
pub use view::{Split, View};
