//! Runs every test: those that load BPF programs as root, and the rest as the user.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use crate::shell::{self, Run};
use crate::{artifact, install, vm};

/// The kernel tests that need QEMU's arm64 counters.
pub const EMULATED_PMU: &str = "counters::emulated_pmu::";
/// The kernel tests that need a CPU's counters of misses.
pub const REAL_PMU: &str = "counters::real_pmu::";

/// The kernel test that needs `uprobe_multi`, and why.
pub const MANY_HOT: (&str, &str) = (
    "budget::the_budget_holds_when_many",
    "a known limit: before Linux 6.10, probes come off too slowly for that",
);

/// Whether tracer needs a link for each probe on this release of the kernel.
pub fn links_each_probe(release: &str) -> bool {
    let numbers = release
        .split(['.', '-'])
        .take(2)
        .map_while(|it| it.parse().ok());
    Vec::<u32>::from_iter(numbers) < vec![6, 10]
}

/// Runs the tests whose names contain `filter`.
pub fn run(filter: Option<&str>) -> Result<()> {
    install::packages(install::TESTS)?;
    let kernel_tests = artifact::executable(&["test", "--workspace", "--no-run"], "kernel")?;

    let unprivileged = shell::cargo()
        .args(["test", "--workspace", "--locked", "--no-fail-fast"])
        .args(filter)
        .run();

    eprintln!("xtask: running the tests that need root, which were listed as ignored above");
    let mut skipped = vec![(EMULATED_PMU, "they run in the arm64 guests")];
    if !counts_cache_misses() {
        skipped.push((REAL_PMU, "this machine has no hardware counters"));
    }
    if links_each_probe(&fs::read_to_string("/proc/sys/kernel/osrelease")?) {
        skipped.push(MANY_HOT);
    }
    for (tests, reason) in &skipped {
        eprintln!("xtask: skipped {tests}*: {reason}");
    }
    let privileged = shell::as_root(&kernel_tests)?
        // One at a time, because they measure time and compete for hardware breakpoints.
        .args(["--include-ignored", "--test-threads=1"])
        .args(skipped.iter().flat_map(|(tests, _)| ["--skip", tests]))
        .args(filter)
        .current_dir(shell::workspace().join("tracer"))
        .run();
    let reclaimed = reclaim_target_dir(&kernel_tests);
    let emulated = vm::run(filter, None);
    unprivileged.and(privileged).and(reclaimed).and(emulated)
}

/// Whether a PMU offers the event, under its name on x86-64 or on aarch64.
fn counts_cache_misses() -> bool {
    let pmus = fs::read_dir("/sys/bus/event_source/devices");
    pmus.into_iter().flatten().flatten().any(|pmu| {
        let events = pmu.path().join("events");
        events.join("cache-misses").exists() || events.join("l1d_cache_refill").exists()
    })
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
