//! What a trace yields, live or from a recording.

use anyhow::Result;

use super::update::{Setup, Update};
use crate::metric::Sample;

/// Takes what a trace yields. An error ends the trace.
pub trait Sink {
    /// Comes first.
    fn setup(&mut self, setup: &Setup) -> Result<()>;
    /// One call.
    fn sample(&mut self, sample: &Sample) -> Result<()>;
    /// Any other news. It comes before the samples that refer to it.
    fn update(&mut self, update: &Update) -> Result<()>;
}
