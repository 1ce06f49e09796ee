//! Has cargo build an executable, and learns from cargo where it is.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::shell::{self, Run};

/// Builds tracer as its users do.
pub fn tracer() -> Result<PathBuf> {
    executable(&["build", "--release", "--package", "tracer"], "tracer")
}

/// Runs `cargo ARGS` and returns the executable of the target called `name`.
pub fn executable(args: &[&str], name: &str) -> Result<PathBuf> {
    let mut cargo = shell::cargo();
    cargo.args(args);
    Executables::built_by(cargo)?.get(name)
}

/// What one run of cargo built.
pub struct Executables {
    command: String,
    messages: Vec<Value>,
}

impl Executables {
    /// Runs `cargo`.
    pub fn built_by(mut cargo: Command) -> Result<Self> {
        cargo.args(["--locked", "--message-format=json-render-diagnostics"]);
        let output = cargo.read()?;
        Ok(Self {
            command: cargo.line(),
            messages: output.lines().flat_map(serde_json::from_str).collect(),
        })
    }

    /// The executable of the target called `name`.
    pub fn get(&self, name: &str) -> Result<PathBuf> {
        self.find(name, |_| true)
    }

    /// The program called `name`, rather than its unit tests.
    pub fn program(&self, name: &str) -> Result<PathBuf> {
        self.find(name, |message| message["profile"]["test"] == false)
    }

    fn find(&self, name: &str, wanted: impl Fn(&Value) -> bool) -> Result<PathBuf> {
        (self.messages.iter())
            .filter(|message| message["target"]["name"] == name && wanted(message))
            .find_map(|message| message["executable"].as_str().map(PathBuf::from))
            .with_context(|| format!("`{}` built no executable called `{name}`", self.command))
    }
}
