//! Tells what holds code that has no file.

use std::ops::Range;

use procfs::process::MMapPath;

use crate::{attach::now, resolve::value_at, target::Process};

/// Reading a process's mappings takes a lock that it needs too, so that is done this rarely.
const SPACING_NS: u64 = 100_000_000;

/// A kind of mapping.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Region {
    /// The kernel's code for clocks.
    Vdso {
        /// Its first address.
        start: u64,
    },
    /// The page in which the kernel single-steps probed instructions.
    Probes,
    /// Any other, such as that of a compiler inside the process.
    Unknown,
}

/// A process's mappings when they were last read.
#[derive(Default)]
pub struct Regions {
    known: Vec<(Range<u64>, Region)>,
    next_look: u64,
}

impl Regions {
    pub fn at(&mut self, process: &Process, address: u64) -> Region {
        if self.find(address).is_none() && now() >= self.next_look {
            self.next_look = now() + SPACING_NS;
            let mappings = process.mappings().unwrap_or_default().into_iter();
            let known = Vec::from_iter(mappings.map(|mapping| {
                let (start, end) = mapping.address;
                let region = match mapping.pathname {
                    MMapPath::Vdso => Region::Vdso { start },
                    MMapPath::Other(name) if name.starts_with("uprobes") => Region::Probes,
                    _ => Region::Unknown,
                };
                (start..end, region)
            }));
            // A process that has just exited has none, and its last samples are still to come.
            if !known.is_empty() {
                self.known = known;
            }
        }
        self.find(address).unwrap_or(Region::Unknown)
    }

    fn find(&self, address: u64) -> Option<Region> {
        value_at(&self.known, address).copied()
    }
}
