//! A running `tracer`, from its `attached` line to its report.

use std::{path::Path, process::Command};

use anyhow::Result;

use crate::{
    Outcome, Signal,
    process::{Process, Stream},
};

/// A `tracer` process whose probes are live.
pub struct Tracer {
    process: Process,
    /// What it said before it attached.
    pub preamble: Vec<String>,
}

impl Tracer {
    /// Runs `BINARY attach` on every call in `pid`, with a JSON report and the further `args`.
    pub fn attach(binary: impl AsRef<Path>, pid: u32, args: &[&str]) -> Result<Self> {
        Self::spawn(
            Command::new(binary.as_ref())
                .args(["attach", "--pid", &pid.to_string()])
                .args(["--max-overhead", "off", "--format", "json"])
                .args(args),
        )
    }

    /// Starts any tracer command line and waits until it has attached.
    pub fn spawn(command: &mut Command) -> Result<Self> {
        let mut process = Process::spawn(command)?;
        let preamble = process.read_until(Stream::Stderr, "attached")?;
        Ok(Self { process, preamble })
    }

    /// The process id of tracer itself.
    pub fn pid(&self) -> u32 {
        self.process.pid()
    }

    /// Sends `signal` to tracer.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        self.process.signal(signal)
    }

    /// Ends the trace as Ctrl-C does.
    pub fn stop(self) -> Result<Outcome> {
        self.signal(Signal::INT)?;
        self.wait()
    }

    /// Waits for tracer to end by itself.
    pub fn wait(self) -> Result<Outcome> {
        self.process.finish()
    }
}
