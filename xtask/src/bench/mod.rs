//! Runs the benchmarks and prints their results as Markdown.
//!
//! A case is a file in `cases/` that returns a [`Section`], and a variant of [`Case`].

mod caller;
mod cases;
mod draw;
mod machine;
mod programs;
mod section;
mod statistics;
mod tools;

use std::env;
use std::path::Path;

use anyhow::{Context, Result};
use clap::ValueEnum;

use crate::shell::{self, Run};
use crate::{artifact, install};
use section::Section;

/// One benchmark.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Case {
    /// What each tool adds to a call, by the shape of the function
    Cost,
    /// How long each tool says that a near-empty function takes
    Accuracy,
    /// Lost records and memory while every core calls flat out
    Flood,
    /// The collector alone, without the kernel
    Collector,
    /// The throughput that a target loses when its hottest function is traced
    Budget,
    /// Sampled figures against the truth
    Sampling,
    /// What a trace costs the context switches of other processes
    Bystander,
    /// What `tracer contention` costs its target
    Contention,
    /// Time and memory to attach to ceph-osd, and to list a large binary
    Startup,
    /// The wait for a profile of ceph-osd, and its size, against perf
    Profile,
    /// The size of recordings, and the time and memory of each form of report
    Replay,
    /// What each tool adds to hot functions of real programs
    Real,
    /// Memory over ten minutes of thread churn; runs only when named
    Endurance,
}

impl Case {
    fn measure(self, tracer: &Path) -> Result<Section> {
        match self {
            Self::Cost => cases::cost::measure(tracer),
            Self::Accuracy => cases::accuracy::measure(tracer),
            Self::Flood => cases::flood::measure(tracer),
            Self::Collector => cases::collector::measure(),
            Self::Budget => cases::budget::measure(tracer),
            Self::Sampling => cases::sampling::measure(tracer),
            Self::Bystander => cases::bystander::measure(tracer),
            Self::Contention => cases::contention::measure(tracer),
            Self::Startup => cases::startup::measure(tracer),
            Self::Profile => cases::profile::measure(tracer),
            Self::Replay => cases::replay::measure(tracer),
            Self::Real => cases::real::measure(tracer),
            Self::Endurance => cases::endurance::measure(tracer),
        }
    }

    fn needs_root(self) -> bool {
        !matches!(self, Self::Collector | Self::Replay)
    }
}

/// Builds as the user, and then runs `only` or else every case. A missed goal is not an error.
pub fn run(only: Option<Case>) -> Result<()> {
    install::packages(&[install::TESTS, install::BENCHMARKS].concat())?;
    let tracer = artifact::tracer()?;

    println!("{}\n", machine::describe()?);
    let is_wanted = |case: &&Case| only.map_or(**case != Case::Endurance, |only| only == **case);
    for &case in Case::value_variants().iter().filter(is_wanted) {
        if case.needs_root() {
            let name = case.to_possible_value().context("the case has no name")?;
            shell::as_root(env::current_exe()?)?
                .args(["measure", name.get_name()])
                .arg(&tracer)
                .run()?;
        } else {
            measure(case, &tracer)?;
        }
    }
    Ok(())
}

/// Runs `case` in this process and prints its section.
pub fn measure(case: Case, tracer: &Path) -> Result<()> {
    println!("{}", case.measure(tracer)?);
    Ok(())
}
