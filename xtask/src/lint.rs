//! Checks formatting and lints, in the workspace and in the BPF programs outside it.

use anyhow::Result;

use crate::ebpf;
use crate::shell::{self, Run};

const DENY_WARNINGS: [&str; 3] = ["--", "-D", "warnings"];

/// Stops at the first check that fails, and starts with the quickest.
pub fn run() -> Result<()> {
    for manifest in ["Cargo.toml", "tracer-ebpf/Cargo.toml"] {
        shell::cargo()
            .args(["fmt", "--all", "--check", "--manifest-path", manifest])
            .run()?;
    }

    shell::cargo()
        .args(["clippy", "--workspace", "--all-targets", "--locked"])
        .args(DENY_WARNINGS)
        .run()?;
    shell::cargo()
        .args(["check", "--workspace", "--locked"])
        .run()?;

    for architecture in ebpf::ARCHITECTURES {
        ebpf::cargo("clippy", architecture)?
            .args(DENY_WARNINGS)
            .run()?;
    }
    ebpf::cargo("check", ebpf::ARCHITECTURES[0])?.run()
}
