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

/// Both, in order.
impl<A: Sink, B: Sink> Sink for (A, B) {
    fn setup(&mut self, setup: &Setup) -> Result<()> {
        self.0.setup(setup).and_then(|()| self.1.setup(setup))
    }

    #[inline]
    fn sample(&mut self, sample: &Sample) -> Result<()> {
        self.0.sample(sample).and_then(|()| self.1.sample(sample))
    }

    fn update(&mut self, update: &Update) -> Result<()> {
        self.0.update(update).and_then(|()| self.1.update(update))
    }
}

/// One that may be switched off.
impl<S: Sink> Sink for Option<S> {
    fn setup(&mut self, setup: &Setup) -> Result<()> {
        self.as_mut().map_or(Ok(()), |sink| sink.setup(setup))
    }

    #[inline]
    fn sample(&mut self, sample: &Sample) -> Result<()> {
        self.as_mut().map_or(Ok(()), |sink| sink.sample(sample))
    }

    fn update(&mut self, update: &Update) -> Result<()> {
        self.as_mut().map_or(Ok(()), |sink| sink.update(update))
    }
}
