//! The project's chores, run as `cargo xtask TASK`.

mod ebpf;
mod install;
mod shell;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

/// Builds, tests and benchmarks tracer.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Rebuild the committed BPF objects
    BuildEbpf {
        /// Build nothing, and fail if the objects are older than their sources
        #[arg(long)]
        check: bool,
    },
}

impl Task {
    fn run(self) -> Result<()> {
        match self {
            Self::BuildEbpf { check: true } => ebpf::check(),
            Self::BuildEbpf { check: false } => ebpf::build(),
        }
    }
}

fn main() -> ExitCode {
    match Task::parse().run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("xtask: {error:#}");
            ExitCode::FAILURE
        }
    }
}
