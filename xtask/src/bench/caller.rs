//! The benchmarks' target, which calls functions of several shapes and times itself.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use tempfile::TempDir;
use testkit::{Facts, Fixture, Target};

use super::tools::Function;

/// How many batches one timing has.
pub const BATCHES: u64 = 25;
/// Few enough for some batch to escape every interruption.
pub const CALLS_PER_BATCH: u64 = 2_000;

/// A function in `testkit/fixtures/bench/shapes.S`.
#[derive(Clone, Copy)]
pub struct Shape {
    /// Its name in the symbol table.
    pub symbol: &'static str,
    /// Its name in a table of results.
    pub label: &'static str,
}

impl Shape {
    pub const ENDBR64: Self = Self::new("endbr64_leaf", "leaf, `endbr64` then `push`");
    pub const MOV: Self = Self::new("mov_leaf", "leaf, `mov` then `push`");
    pub const PUSH: Self = Self::new("push_leaf", "leaf, `push` first");
    pub const ENDBR64_LOADING: Self = Self::new(
        "endbr64_loading_leaf",
        "leaf that reads memory, `endbr64` then `push`",
    );
    pub const PUSH_LOADING: Self =
        Self::new("push_loading_leaf", "leaf that reads memory, `push` first");
    pub const BARE: Self = Self::new("bare_leaf", "leaf, no emulated instruction");
    pub const THROWS_RET: Self = Self::new(
        "throwing_call_then_ret",
        "can throw, epilogue straight after the call",
    );
    pub const THROWS_BRANCH: Self = Self::new(
        "throwing_call_then_branch",
        "can throw, branch before the epilogue",
    );

    const fn new(symbol: &'static str, label: &'static str) -> Self {
        Self { symbol, label }
    }
}

/// The target, running from a copy of its own: bpftrace probes every process that maps a file.
pub struct Caller {
    target: Target,
    program: PathBuf,
    _folder: TempDir,
}

/// What the target observed of its own calls.
pub struct Timing {
    /// How many it made.
    pub calls: u64,
    /// The mean of the fastest batch.
    pub ns_per_call: f64,
}

impl Caller {
    /// Starts the target, which then waits.
    pub fn start() -> Result<Self> {
        Self::start_other(
            &Fixture::new("bench/caller.cpp")
                .with("bench/shapes.S")
                .flags(&["-rdynamic", "-ldl"]),
        )
    }

    /// Starts another fixture in the same way.
    pub fn start_other(fixture: &Fixture) -> Result<Self> {
        let folder = TempDir::new()?;
        let program = folder.path().join("caller");
        fs::copy(fixture.build()?, &program)?;
        Ok(Self {
            target: Target::start(&program)?,
            program,
            _folder: folder,
        })
    }

    /// The process id.
    pub fn pid(&self) -> u32 {
        self.target.pid()
    }

    /// The private copy of the executable.
    pub fn program(&self) -> &Path {
        &self.program
    }

    /// Runs one round of any kind.
    pub fn work(&mut self, request: &str) -> Result<Facts> {
        self.target.work(request)
    }

    /// `symbol` in this target.
    pub fn function<'a>(&self, symbol: &'a str) -> Function<'a> {
        Function {
            pid: self.pid(),
            file: self.program.clone(),
            symbol,
        }
    }

    /// Calls `shape` in batches.
    pub fn time(&mut self, shape: Shape) -> Result<Timing> {
        let request = format!("time {} {BATCHES} {CALLS_PER_BATCH}", shape.symbol);
        let facts = self.target.work(&request)?;
        Ok(Timing {
            calls: facts.get("calls")?,
            ns_per_call: facts.get("best_ns")? as f64 / CALLS_PER_BATCH as f64,
        })
    }

    /// Calls `shape` flat out, and returns the number of calls.
    pub fn flood(&mut self, shape: Shape, threads: usize, seconds: u64) -> Result<u64> {
        let request = format!("flood {} {threads} {seconds}", shape.symbol);
        self.target.work(&request)?.get("calls")
    }
}
