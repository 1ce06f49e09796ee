//! The tools under comparison, each watching the same calls in the same way.

mod bpftrace;
mod empty;
mod funclatency;
mod peer;

use std::fmt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use testkit::Tracer;

use super::caller::{Caller, Shape, Timing};

/// A way to time the calls of a function from outside.
#[derive(Clone, Copy)]
pub enum Tool<'a> {
    /// The tracer at this path, with its default metrics and no overhead budget.
    Tracer(&'a Path),
    /// The one in libbpf-tools.
    Funclatency,
    /// With the usual script for a latency histogram.
    Bpftrace,
}

/// What a tool said of the calls.
pub struct Claim {
    calls: u64,
    /// The median time.
    pub median: Nanoseconds,
}

/// A time, as finely as a tool gives it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Nanoseconds {
    /// The least that it may be.
    pub low: u64,
    /// The most that it may be.
    pub high: u64,
}

pub use empty::time as time_under_empty_program;

impl Tool<'_> {
    /// Traces a new target while that times its calls to `shape`.
    ///
    /// Fails unless the tool saw every call, since missing some would make it look cheap.
    pub fn trace(self, shape: Shape) -> Result<(Timing, Claim)> {
        let mut caller = Caller::start()?;
        let (timing, claim) = match self {
            Self::Tracer(binary) => tracer(binary, &mut caller, shape),
            Self::Funclatency => funclatency::trace(&mut caller, shape),
            Self::Bpftrace => bpftrace::trace(&mut caller, shape),
        }
        .with_context(|| format!("{self} failed on {}", shape.symbol))?;
        ensure!(
            claim.calls == timing.calls,
            "{self} measured {} of the {} calls to {}",
            claim.calls,
            timing.calls,
            shape.symbol
        );
        Ok((timing, claim))
    }
}

fn tracer(binary: &Path, caller: &mut Caller, shape: Shape) -> Result<(Timing, Claim)> {
    let tracer = Tracer::attach(binary, caller.pid(), &["--func", shape.symbol])?;
    let timing = caller.time(shape)?;
    let report = tracer.stop()?.report()?;
    let function = report.function(shape.symbol)?;
    let median = function
        .metric("wall-time")?
        .p50
        .context("the report has no median")?;
    let median = median.round() as u64;
    let median = Nanoseconds {
        low: median,
        high: median,
    };
    Ok((
        timing,
        Claim {
            calls: function.calls.measured,
            median,
        },
    ))
}

impl Claim {
    /// From the rising buckets of a histogram, each with its count.
    fn from_histogram(buckets: &[(Nanoseconds, u64)]) -> Option<Self> {
        let calls = buckets.iter().map(|&(_, count)| count).sum::<u64>();
        let mut so_far = 0;
        let &(median, _) = buckets.iter().find(|&&(_, count)| {
            so_far += count;
            2 * so_far >= calls
        })?;
        Some(Self { calls, median })
    }
}

impl fmt::Display for Tool<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Tracer(_) => "tracer",
            Self::Funclatency => "funclatency",
            Self::Bpftrace => "bpftrace",
        })
    }
}

impl fmt::Display for Nanoseconds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.low == self.high {
            write!(f, "{}", self.low)
        } else {
            write!(f, "{} to {}", self.low, self.high)
        }
    }
}
