//! What to look at inside the traced calls, and the sites that count calls and allocations there.

use std::collections::BTreeSet;

use anyhow::{Result, anyhow, ensure};
use tracer_common::MAX_COUNTERS;

use super::absence;
use crate::{
    plan::{Planner, Probe, Refusal, Tally},
    report::printable,
    resolve::{Entry, EntryKind, Image, Pattern},
};

/// Each allocating function, and the arguments whose product is the size.
const ALLOCATORS: &[(&str, &[usize])] = &[
    ("malloc", &[0]),
    ("calloc", &[0, 1]),
    ("realloc", &[1]),
    ("memalign", &[1]),
    ("aligned_alloc", &[1]),
    ("posix_memalign", &[2]),
    ("valloc", &[0]),
    ("pvalloc", &[0]),
    ("mallocx", &[0]),
    ("rallocx", &[1]),
    ("_rjem_malloc", &[0]),
    ("_rjem_calloc", &[0, 1]),
    ("_rjem_realloc", &[1]),
    ("_rjem_mallocx", &[0]),
    ("_rjem_rallocx", &[1]),
];

/// The same for those that a language puts on top, which often just pass the request on.
const FRONTS: &[(&str, &[usize])] = &[
    ("_Znwm", &[0]),
    ("_Znam", &[0]),
    ("_ZnwmRKSt9nothrow_t", &[0]),
    ("_ZnamRKSt9nothrow_t", &[0]),
    ("_ZnwmSt11align_val_t", &[0]),
    ("_ZnamSt11align_val_t", &[0]),
    ("__rust_alloc", &[0]),
    ("__rust_alloc_zeroed", &[0]),
    ("__rust_realloc", &[3]),
];

/// What to look at inside the traced calls.
#[derive(Clone, Debug, Default)]
pub struct Inside {
    /// Their direct callees.
    pub callees: bool,
    /// How often they call these.
    pub counts: Vec<Pattern>,
    /// What they allocate.
    pub allocations: bool,
}

impl Inside {
    /// The names of its metrics, in the order of their counters.
    pub fn tallies(&self) -> Vec<String> {
        let allocations = ["allocations", "allocated-bytes"]
            .into_iter()
            .filter(|_| self.allocations);
        self.counts
            .iter()
            .map(|it| format!("count:{it}"))
            .chain(allocations.map(Into::into))
            .collect()
    }

    /// Whether a call's figures need more probes than its own to stay on until it ends.
    pub fn needs_probes(&self) -> bool {
        self.callees || self.allocations || !self.counts.is_empty()
    }

    /// The sites of all tallies. A name that matches nothing is an error, since it would count zero.
    pub(super) fn plan_tallies(&self, image: &Image, planner: &mut Planner) -> Result<Vec<Probe>> {
        // A site has one bit for each.
        let tallies = self.tallies().len();
        ensure!(
            tallies <= MAX_COUNTERS,
            "the counts make {tallies} counters, and a trace takes {MAX_COUNTERS}; split them over two runs"
        );
        let refused = |what: &str, why| {
            anyhow!(
                "{} cannot be counted safely: {why}; count a caller instead",
                printable(what)
            )
        };
        let mut probes = Vec::new();
        for (pattern, index) in self.counts.iter().zip(0..) {
            let functions = image.find(pattern);
            if functions.is_empty() {
                return Err(absence::explain(image, pattern));
            }
            for function in functions {
                let tally = Tally {
                    calls: 1 << index,
                    ..Tally::default()
                };
                probes.extend(
                    planner
                        .count(&function.entries, tally)
                        .map_err(|why| refused(&function.name, why))?,
                );
            }
        }
        if self.allocations {
            let sites = allocations(image, planner, 1 << self.counts.len())
                .map_err(|why| refused("the allocator", why))?;
            ensure!(
                !sites.is_empty(),
                "--allocs found no malloc, operator new or Rust allocator; name its function with --count"
            );
            probes.extend(sites);
        }
        Ok(probes)
    }
}

/// The definitions that this process uses.
fn in_use(image: &Image, names: &[(&str, &'static [usize])]) -> Vec<(u64, &'static [usize])> {
    // The symbols of Rust's allocator may be mangled, so those are searched for as names.
    let mangled = |name: &str| {
        let pattern = Some(name)
            .filter(|it| it.starts_with("__rust"))?
            .parse()
            .ok()?;
        Some(image.find(&pattern).first()?.entries[0].address)
    };
    let address = |name: &str| {
        let defined = image.definitions(name).first().copied();
        defined.or_else(|| mangled(name))
    };
    names
        .iter()
        .filter_map(|&(name, size)| Some((address(name)?, size)))
        .collect()
}

/// Whether the function at `address` passes its requests on to one of `others`.
fn forwards(planner: &mut Planner, address: u64, others: &[u64], jumps_left: usize) -> bool {
    let [calls, jumps] = planner.callees(address);
    let is_other = |it: &u64| *it != address && others.contains(it);
    if calls.iter().chain(&jumps).any(is_other) {
        return true;
    }
    jumps_left > 0
        && jumps
            .iter()
            .any(|&it| forwards(planner, it, others, jumps_left - 1))
}

fn allocations(image: &Image, planner: &mut Planner, bit: u16) -> Result<Vec<Probe>, Refusal> {
    let (mut counted, mut fronts) = (in_use(image, ALLOCATORS), in_use(image, FRONTS));
    let all = Vec::from_iter(counted.iter().chain(&fronts).map(|(address, _)| *address));
    let owner = |address| image.locate(address).map(|(object, _)| object.id());
    // An allocator's own fronts have a fast path, and reach its `malloc` only when that fails.
    let is_own = |front| {
        counted
            .iter()
            .any(|&(address, _)| owner(address) == owner(front))
    };
    fronts.retain(|&(address, _)| is_own(address) || !forwards(planner, address, &all, 2));
    counted.extend(fronts);
    counted.sort_by_key(|(address, _)| *address);
    counted.dedup_by_key(|(address, _)| *address);
    let addresses = Vec::from_iter(counted.iter().map(|(address, _)| *address));
    let (mut probes, mut internals) = (Vec::new(), BTreeSet::from_iter(addresses.clone()));
    for (address, size) in counted {
        let entry = Entry {
            address,
            kind: EntryKind::Main,
        };
        let tally = Tally {
            calls: bit,
            bytes: bit << 1,
            size,
        };
        probes.extend(planner.count(&[entry], tally)?);
        // Its helpers can call back too, as glibc's `memalign` reaches `malloc`.
        let callees = planner.callees(address).concat().into_iter();
        internals.extend(callees.filter(|&it| owner(it) == owner(address)));
    }
    for address in internals {
        probes.extend(planner.uncount(address, &addresses).unwrap_or_default());
    }
    Ok(probes)
}
