//! The project's chores, run as `cargo xtask TASK`.

mod artifact;
mod bench;
mod cross;
mod demo;
mod dist;
mod ebpf;
mod install;
mod lint;
mod shell;
mod test;
mod vm;

use std::path::PathBuf;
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
    /// Install what the tests need, and run them all
    Test {
        /// Run only the tests whose names contain this
        filter: Option<String>,
    },
    /// Run the kernel tests on older kernels and on both architectures, under QEMU
    TestVm {
        /// Run only the tests whose names contain this
        filter: Option<String>,
        /// Boot only this guest, such as arm64-6.12
        #[arg(long)]
        guest: Option<String>,
    },
    /// Attach to and detach from real programs at random, while they check their own results
    Stress {
        /// Attach cycles for each of the five programs
        #[arg(long, default_value_t = 200)]
        cycles: u32,
        /// Picks the functions and the moments
        #[arg(long, default_value_t = 1)]
        seed: u64,
    },
    /// Make static executables and Debian packages for x86-64 and aarch64, in target/dist
    Dist,
    /// Check formatting and lints, in the BPF programs too
    Lint,
    /// Trace a small storage-like workload and print the report
    Demo,
    /// Measure tracer beside funclatency, bpftrace and an empty BPF program
    Bench {
        /// Run only this case
        case: Option<bench::Case>,
    },
    /// The part of `bench` that runs as root
    #[command(hide = true)]
    Measure { case: bench::Case, tracer: PathBuf },
}

impl Task {
    fn run(self) -> Result<()> {
        match self {
            Self::BuildEbpf { check: true } => ebpf::check(),
            Self::BuildEbpf { check: false } => ebpf::build(),
            Self::Test { filter } => test::run(filter.as_deref()),
            Self::TestVm { filter, guest } => vm::run(filter.as_deref(), guest.as_deref()),
            Self::Stress { cycles, seed } => test::stress(cycles, seed),
            Self::Dist => dist::run(),
            Self::Lint => lint::run(),
            Self::Demo => demo::run(),
            Self::Bench { case } => bench::run(case),
            Self::Measure { case, tracer } => bench::measure(case, &tracer),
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
