//! Finds where a process switches fibers. A call that spans a switch keeps only its wall time,
//! since its thread's counters then hold another fiber's work.

use std::collections::BTreeSet;

use crate::{plan::Planner, resolve::Image};

/// Boost.Context's.
const ALWAYS: [&str; 2] = ["jump_fcontext", "ontop_fcontext"];
/// Where Go's scheduler and its coroutines give a thread to another goroutine.
const GO: [&str; 2] = ["runtime.execute", "runtime.coroswitch_m"];
/// The C library's. Each is watched if the program uses the first name of its pair. Seastar and
/// others switch by `longjmp` once `makecontext` has started a fiber.
const IF_USED: [(&str, &str); 4] = [
    ("swapcontext", "swapcontext"),
    ("setcontext", "setcontext"),
    ("makecontext", "_longjmp"),
    ("makecontext", "__longjmp_chk"),
];

/// The functions that switch fibers, for a trace of the functions at `entries`.
pub fn switchers(image: &Image, planner: &mut Planner, entries: Vec<u64>) -> BTreeSet<u64> {
    if entries.is_empty() {
        return BTreeSet::new();
    }
    let used = IF_USED
        .iter()
        .filter(|(sign, _)| image.uses(sign))
        .map(|(_, name)| name);
    let (go, entries): (Vec<_>, Vec<_>) = entries.into_iter().partition(|&it| image.is_go_code(it));
    let named = ALWAYS
        .iter()
        .chain(used)
        .chain(GO.iter().filter(|_| !go.is_empty()))
        .flat_map(|name| image.definitions(name));
    named.chain(planner.stack_switchers(entries)).collect()
}
