//! The tools under comparison, each watching the same calls in the same way.

mod bpftrace;
mod empty;
mod funclatency;
mod peer;

use std::fmt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use testkit::Tracer;

use super::caller::{Caller, Shape, Timing};

/// A way to time the calls of a function from outside.
#[derive(Clone, Copy)]
pub enum Tool<'a> {
    /// The tracer at this path, with its default metrics and no overhead budget.
    Tracer(&'a Path),
    /// The same with nothing but its defaults.
    BudgetedTracer(&'a Path),
    /// The one in libbpf-tools.
    Funclatency,
    /// With the usual script for a latency histogram.
    Bpftrace,
}

/// What a tool is pointed at.
pub struct Function<'a> {
    /// The process.
    pub pid: u32,
    /// A private copy of the file that holds it: bpftrace probes every process that maps the file.
    pub file: PathBuf,
    /// Its mangled name.
    pub symbol: &'a str,
}

/// What a tool said of the calls.
pub struct Claim {
    /// The calls that it timed.
    pub calls: u64,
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

pub use bpftrace::peak_at_first_event;
pub use empty::{
    on_offsets as under_empty_program_at, on_switches as under_empty_switch_program,
    time as time_under_empty_program,
};

impl Tool<'_> {
    /// Traces `function` while `work` runs.
    pub fn during<T>(
        self,
        function: &Function,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<(T, Claim)> {
        match self {
            Self::Tracer(binary) => tracer(binary, function, &["--max-overhead", "off"], work),
            Self::BudgetedTracer(binary) => tracer(binary, function, &[], work),
            Self::Funclatency => funclatency::trace(function, work),
            Self::Bpftrace => bpftrace::trace(function, work),
        }
        .with_context(|| format!("{self} failed on {}", function.symbol))
    }

    /// Traces a new target while that times its calls to `shape`.
    ///
    /// Fails unless the tool saw every call, since missing some would make it look cheap.
    pub fn trace(self, shape: Shape) -> Result<(Timing, Claim)> {
        let mut caller = Caller::start()?;
        let function = caller.function(shape.symbol);
        let (timing, claim) = self.during(&function, || caller.time(shape))?;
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

/// Starts tracer on a function, with a JSON report and otherwise only `options`.
pub fn start_tracer(binary: &Path, function: &Function, options: &[&str]) -> Result<Tracer> {
    let name = function.file.file_name().unwrap_or_default().display();
    Tracer::spawn(
        Command::new(binary)
            .args([
                "attach",
                "--format",
                "json",
                "--pid",
                &function.pid.to_string(),
            ])
            .args(["--func", &format!("{name}:{}", function.symbol)])
            .args(options),
    )
}

fn tracer<T>(
    binary: &Path,
    function: &Function,
    options: &[&str],
    work: impl FnOnce() -> Result<T>,
) -> Result<(T, Claim)> {
    let tracer = start_tracer(binary, function, options)?;
    let result = work()?;
    let report = tracer.stop()?.report()?;
    let row = report.functions.first().context("the report has no row")?;
    let median = row
        .metric("wall-time")?
        .p50
        .context("the report has no median")? as u64;
    let median = Nanoseconds {
        low: median,
        high: median,
    };
    Ok((
        result,
        Claim {
            calls: row.calls.measured,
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
            Self::Tracer(_) | Self::BudgetedTracer(_) => "tracer",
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
