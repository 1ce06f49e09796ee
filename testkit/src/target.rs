//! A running fixture, driven through the handshake of `fixtures/include/harness.h`.

use std::{path::Path, process::Command};

use anyhow::{Context, Result, bail};

use crate::{
    Outcome,
    process::{Process, Stream},
};

/// A process that works only when told to.
///
/// It prints `ready` and waits for a line. It then works for one round, prints what it observed as
/// `NAME NUMBER` lines, and is `ready` again. It exits when its standard input closes.
pub struct Target {
    process: Process,
    greeting: Facts,
}

impl Target {
    /// Starts `program` without arguments and waits until it is ready.
    pub fn start(program: impl AsRef<Path>) -> Result<Self> {
        Self::spawn(&mut Command::new(program.as_ref()))
    }

    /// Starts `command` and waits until it is ready.
    pub fn spawn(command: &mut Command) -> Result<Self> {
        let mut process = Process::spawn(command)?;
        let greeting = Facts::until_ready(&mut process)?;
        Ok(Self { process, greeting })
    }

    /// The process id.
    pub fn pid(&self) -> u32 {
        self.process.pid()
    }

    /// What the target printed before it was first ready, such as addresses.
    pub fn greeting(&self) -> &Facts {
        &self.greeting
    }

    /// Runs one round, with `request` as its line, and returns the results.
    pub fn work(&mut self, request: &str) -> Result<Facts> {
        self.begin(request)?;
        self.results()
    }

    /// Starts a round without waiting for it.
    pub fn begin(&mut self, request: &str) -> Result<()> {
        self.process.send(request)
    }

    /// Waits for the end of the round that [`Self::begin`] started.
    pub fn results(&mut self) -> Result<Facts> {
        Facts::until_ready(&mut self.process)
    }

    /// Lets the target exit, and fails unless it does so with status 0.
    pub fn finish(self) -> Result<Outcome> {
        self.process.finish()?.success()
    }
}

/// The `NAME NUMBER` lines that a target printed, in order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Facts(Vec<(String, u64)>);

impl Facts {
    fn until_ready(process: &mut Process) -> Result<Self> {
        let parse = |line: &String| {
            line.split_once(' ')
                .and_then(|(name, value)| Some((name.to_owned(), value.parse().ok()?)))
                .with_context(|| format!("the target printed `{line}`, not `NAME NUMBER`"))
        };
        let lines = process.read_until(Stream::Stdout, "ready")?;
        lines.iter().map(parse).collect::<Result<_>>().map(Self)
    }

    /// The value of a fact that was printed exactly once.
    pub fn get(&self, name: &str) -> Result<u64> {
        match self.all(name)[..] {
            [value] => Ok(value),
            _ => bail!(
                "expected one `{name}` from the target, which printed {:?}",
                self.0
            ),
        }
    }

    /// Every value printed under `name`.
    pub fn all(&self, name: &str) -> Vec<u64> {
        self.0
            .iter()
            .filter(|fact| fact.0 == name)
            .map(|fact| fact.1)
            .collect()
    }
}
