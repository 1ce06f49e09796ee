//! Everything that touches the kernel: programs, counters, probes and their calibration.

mod apart;
mod calibrate;
mod calibration;
mod counters;
pub mod features;
mod frames;
mod kernel;
mod links;
mod load;
pub mod preflight;
mod rehearse;
mod sampler;
mod sites;
mod specimens;
mod sys;

pub use calibrate::{FIRST_SPECIMEN, calibrate};
pub use calibration::{Calibration, MetricCost};
pub use counters::Counters;
pub use frames::{OpenCall, prepare_watchpoints};
pub use kernel::{Kernel, Ring, Settings, now};
pub use links::{Closer, Links};
pub use rehearse::{Rehearsal, rehearse};
pub use sampler::{Access, Pace, Registers, Sampler, Sampling, Snapshot};
pub use sites::{Placed, SiteTable};
pub use sys::widen;
