//! Runs every test: those that load BPF programs as root, and the rest as the user.

use std::path::Path;

use anyhow::{Context, Result};

use crate::shell::{self, Run};
use crate::{artifact, install};

/// Runs the tests whose names contain `filter`.
pub fn run(filter: Option<&str>) -> Result<()> {
    install::packages(install::TESTS)?;
    let kernel_tests = artifact::executable(&["test", "--workspace", "--no-run"], "kernel")?;

    let unprivileged = shell::cargo()
        .args(["test", "--workspace", "--locked", "--no-fail-fast"])
        .args(filter)
        .run();

    eprintln!("xtask: running the tests that need root, which were listed as ignored above");
    let privileged = shell::as_root(&kernel_tests)?
        // One at a time, because they measure time and compete for hardware breakpoints.
        .args(["--include-ignored", "--test-threads=1"])
        .args(filter)
        .current_dir(shell::workspace().join("tracer"))
        .run();
    let reclaimed = reclaim_target_dir(&kernel_tests);
    unprivileged.and(privileged).and(reclaimed)
}

/// Runs the stress tests at length.
pub fn stress(cycles: u32, seed: u64) -> Result<()> {
    install::packages(install::TESTS)?;
    let kernel_tests = artifact::executable(&["test", "--workspace", "--no-run"], "kernel")?;
    let stressed = shell::as_root("env")?
        .args([
            format!("TRACER_STRESS_CYCLES={cycles}"),
            format!("TRACER_STRESS_SEED={seed}"),
        ])
        .arg(&kernel_tests)
        .args(["--ignored", "--test-threads=1", "--nocapture", "stress::"])
        .run();
    stressed.and(reclaim_target_dir(&kernel_tests))
}

/// Gives the user whatever root has built beside `tests`, which is `TARGET/debug/deps/NAME`.
fn reclaim_target_dir(tests: &Path) -> Result<()> {
    if shell::is_root() {
        return Ok(());
    }
    let target_dir = tests
        .ancestors()
        .nth(3)
        .context("the tests lie in no target folder")?;
    shell::as_root("chown")?
        .args(["--recursive", "--no-dereference", "--from=0", "--reference"])
        .args([tests, target_dir])
        .run()
}
