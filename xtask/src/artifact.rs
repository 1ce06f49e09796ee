//! Has cargo build an executable, and learns from cargo where it is.

use std::path::PathBuf;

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
    cargo
        .args(args)
        .args(["--locked", "--message-format=json-render-diagnostics"]);
    cargo
        .read()?
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .filter(|message| message["target"]["name"] == name)
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .with_context(|| format!("`{}` built no executable called `{name}`", cargo.line()))
}
