//! The names that perf gives to the events of every machine.

use perf_event_open_sys::bindings as perf;

use super::{Generic, hardware, software};

#[rustfmt::skip]
const NAMED: &[(&[&str], Generic)] = &[
    (&["cycles", "cpu-cycles"], hardware(perf::PERF_COUNT_HW_CPU_CYCLES)),
    (&["instructions"], hardware(perf::PERF_COUNT_HW_INSTRUCTIONS)),
    (&["cache-references"], hardware(perf::PERF_COUNT_HW_CACHE_REFERENCES)),
    (&["cache-misses"], hardware(perf::PERF_COUNT_HW_CACHE_MISSES)),
    (&["branches", "branch-instructions"], hardware(perf::PERF_COUNT_HW_BRANCH_INSTRUCTIONS)),
    (&["branch-misses"], hardware(perf::PERF_COUNT_HW_BRANCH_MISSES)),
    (&["bus-cycles"], hardware(perf::PERF_COUNT_HW_BUS_CYCLES)),
    (&["stalled-cycles-frontend", "idle-cycles-frontend"], hardware(perf::PERF_COUNT_HW_STALLED_CYCLES_FRONTEND)),
    (&["stalled-cycles-backend", "idle-cycles-backend"], hardware(perf::PERF_COUNT_HW_STALLED_CYCLES_BACKEND)),
    (&["ref-cycles"], hardware(perf::PERF_COUNT_HW_REF_CPU_CYCLES)),
    // A CPU's clock becomes a task's once each thread's share is kept apart.
    (&["cpu-clock", "task-clock"], software(perf::PERF_COUNT_SW_CPU_CLOCK)),
    (&["page-faults", "faults"], software(perf::PERF_COUNT_SW_PAGE_FAULTS)),
    (&["minor-faults"], software(perf::PERF_COUNT_SW_PAGE_FAULTS_MIN)),
    (&["major-faults"], software(perf::PERF_COUNT_SW_PAGE_FAULTS_MAJ)),
    (&["context-switches", "cs"], software(perf::PERF_COUNT_SW_CONTEXT_SWITCHES)),
    (&["cpu-migrations", "migrations"], software(perf::PERF_COUNT_SW_CPU_MIGRATIONS)),
    (&["alignment-faults"], software(perf::PERF_COUNT_SW_ALIGNMENT_FAULTS)),
    (&["emulation-faults"], software(perf::PERF_COUNT_SW_EMULATION_FAULTS)),
    (&["cgroup-switches"], software(perf::PERF_COUNT_SW_CGROUP_SWITCHES)),
];

// The parts of a cache event's name, each in the order of the kernel's numbers.
const CACHES: [&[&str]; 7] = [
    &["L1-dcache", "l1-d", "l1d", "L1-data"],
    &["L1-icache", "l1-i", "l1i", "L1-instruction"],
    &["LLC", "L2"],
    &["dTLB", "d-tlb", "Data-TLB"],
    &["iTLB", "i-tlb", "Instruction-TLB"],
    &["branch", "bpu", "btb", "bpc"],
    &["node"],
];
const OPERATIONS: [&[&str]; 3] = [
    &["loads", "load", "read"],
    &["stores", "store", "write"],
    &[
        "prefetches",
        "prefetch",
        "speculative-read",
        "speculative-load",
    ],
];
const RESULTS: [&[&str]; 2] = [&["refs", "Reference", "ops", "access"], &["misses", "miss"]];

/// The event of that name, in any letter case.
pub fn find(name: &str) -> Option<Generic> {
    let is_it = |names: &[&str]| names.iter().any(|it| it.eq_ignore_ascii_case(name));
    let named = NAMED.iter().find(|(names, _)| is_it(names));
    named.map(|(_, event)| *event).or_else(|| cache(name))
}

/// Reads `CACHE[-OPERATION][-RESULT]`.
fn cache(name: &str) -> Option<Generic> {
    let name = format!("{name}-").to_lowercase();
    let mut rest = name.as_str();
    let mut take = |parts: &[&[&str]]| {
        (0u64..).zip(parts).find_map(|(number, names)| {
            let after = |it: &&str| rest.strip_prefix(&it.to_lowercase())?.strip_prefix('-');
            rest = names.iter().find_map(after)?;
            Some(number)
        })
    };
    let cache = take(&CACHES)?;
    let (operation, result) = (take(&OPERATIONS).unwrap_or(0), take(&RESULTS).unwrap_or(0));
    rest.is_empty().then_some((
        perf::PERF_TYPE_HW_CACHE,
        cache | operation << 8 | result << 16,
    ))
}

/// The usual name of each event.
pub fn names() -> impl Iterator<Item = String> {
    let caches = CACHES.iter().flat_map(|cache| {
        OPERATIONS.iter().flat_map(|operation| {
            [
                format!("{}-{}", cache[0], operation[0]),
                format!("{}-{}-misses", cache[0], operation[1]),
            ]
        })
    });
    NAMED.iter().map(|(names, _)| names[0].into()).chain(caches)
}
