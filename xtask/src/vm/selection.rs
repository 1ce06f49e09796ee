//! Which kernel tests run in a guest, and the targets that they need.

use anyhow::Result;
use testkit::{Fixture, Workshop};

use super::qemu::Guest;
use crate::cross::Architecture::{self, Aarch64, X86_64};
use crate::test::{EMULATED_PMU, MANY_HOT, REAL_PMU, links_each_probe};

/// The tests that depend most on the kernel and the architecture, by the start of their names.
const CHOSEN: &[&str] = &[
    "budget::",
    "control_flow::",
    EMULATED_PMU,
    "endings::",
    "fibers::",
    "inside::a_callee_that_throws",
    "metrics::page_fault_counts",
    "neighbours::",
    "recursion::",
    "run::",
    "threads::",
    "unwinding::",
];

pub const NO_BREAKPOINTS: &str = "QEMU's hardware breakpoints are unreliable";

const NO_SLOT_TO_READ: &str = "a known limit: on aarch64 such a call is shown as in flight";

/// Tests that cannot run in the guests of one architecture or of any, and why.
const IMPOSSIBLE: &[(&str, Option<Architecture>, &str)] = &[
    (
        REAL_PMU,
        None,
        "QEMU models no caches and no branch predictor",
    ),
    (EMULATED_PMU, Some(X86_64), "QEMU has a PMU for arm64 only"),
    ("budget::a_call_that_outlasts", Some(X86_64), NO_BREAKPOINTS),
    ("metrics::breakpoint_counts", None, NO_BREAKPOINTS),
    ("threads::among_thousands", None, NO_BREAKPOINTS),
    (
        "threads::a_call_that_changes_cpu",
        None,
        "a guest has one CPU",
    ),
    (
        "unwinding::a_last_call_that_threw",
        Some(Aarch64),
        NO_SLOT_TO_READ,
    ),
    ("unwinding::a_round_number", Some(Aarch64), NO_SLOT_TO_READ),
];

/// Why `guest` does not run `test`, if it does not.
pub fn reason_to_skip(guest: &Guest, test: &str) -> Option<&'static str> {
    let impossible = IMPOSSIBLE.iter().find(|(name, architecture, _)| {
        test.starts_with(name) && architecture.is_none_or(|it| it == guest.architecture)
    });
    match impossible {
        Some((_, _, why)) => Some(why),
        None if test.starts_with(MANY_HOT.0) && links_each_probe(guest.series) => Some(MANY_HOT.1),
        None if CHOSEN.iter().any(|it| test.starts_with(it)) => None,
        None => Some("left to the host, for time or for the programs that they need"),
    }
}

/// Builds every target of the chosen tests.
pub fn build_fixtures(workshop: &Workshop) -> Result<()> {
    let library = workshop.build(&Fixture::new("library.c").shared())?;
    let shapes = Fixture::new("control_flow.c")
        .with("control_flow.S")
        .with(&library);
    let mut fixtures = Vec::from(
        [
            "costs.c",
            "counted.c",
            "escapes.c",
            "exceptions.cpp",
            "exits.c",
            "fibers.cpp",
            "guarded.c",
            "hot.c",
            "loader.c",
            "phases.cpp",
            "recursion.c",
            "store.rs",
            "threads.c",
        ]
        .map(Fixture::new),
    );
    fixtures.extend([
        shapes.clone().flags(&["-Wl,-z,lazy"]),
        shapes.clone().flags(&["-Wl,-z,now"]).protect_branches(),
        shapes.clone().flags(&["-fno-pie", "-no-pie"]),
        shapes,
        Fixture::new("fibers.cpp").flags(&["-DBOOST_SWITCH", "-lboost_context"]),
        Fixture::new("fibers.cpp").flags(&["-DBARE_SWITCH"]),
        Fixture::new("hazards.c").with("hazards.S"),
        Fixture::new("loader.c").flags(&["-Wl,--no-as-needed", &library.to_string_lossy()]),
    ]);
    if workshop.architecture == Aarch64.name() {
        fixtures.push(Fixture::new("lengths.c").with("lengths.S"));
    }
    fixtures
        .iter()
        .try_for_each(|it| workshop.build(it).map(drop))
}
