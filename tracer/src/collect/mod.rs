//! Turns calls into distributions. A live trace and a replay feed it the same way.

mod collector;
mod contention;
mod distribution;
mod estimate;
mod host;
mod merge;
mod plots;
mod portion;
pub mod profile;
mod row;
mod sharing;
mod sink;
mod tail;
mod update;
mod view;

pub use collector::{Collector, Group};
pub use contention::{Accessor, CacheLine, Census, Contender, Contention, Offset, SharingKind};
pub use distribution::{Distribution, Mixture};
pub use estimate::Estimate;
pub use host::Host;
pub use merge::{Merged, Part};
pub use plots::{Plots, step_of};
pub use portion::Portion;
pub use row::{Row, Running};
pub use sharing::{Backing, Fight, LINE_BYTES, Sharing, Touch, Use};
pub use sink::Sink;
pub use tail::{Ranking, SLOWEST, band_of};
pub use update::{Ending, FunctionInfo, Period, Resident, Setup, Summary, Update};
pub use view::{Split, View};
