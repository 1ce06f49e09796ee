//! Counters, spelled as perf spells them.

mod generic;
mod machine;
mod memory;
mod parse;
#[cfg(test)]
mod tests;

use std::str::FromStr;

use anyhow::Result;
use perf_event_open_sys::bindings as perf;

pub use self::machine::Machine;
pub use self::memory::{DataSource, MemoryEvents};
use super::Unit;

/// What counts an event. Events of one source compete for its registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// The CPU's performance monitoring unit.
    Core,
    /// The kernel, which has room for any number.
    Kernel,
    /// A debug register.
    Breakpoint,
    /// Another unit, by its type.
    Other(u32),
}

/// An event in the terms of `perf_event_open`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Encoding {
    /// `type`.
    pub kind: u32,
    /// `config`, `config1` and `config2`. A breakpoint's address and length are the last two.
    pub config: [u64; 3],
    /// A breakpoint's `HW_BREAKPOINT_*` bits.
    pub access: u32,
    /// The CPUs that it is for, unless it is for all.
    pub cpus: Option<Vec<u32>>,
}

impl Encoding {
    fn new(kind: u32, config: u64) -> Self {
        Self {
            kind,
            config: [config, 0, 0],
            ..Self::default()
        }
    }
}

/// An event that means the same on every machine: its `type` and `config`.
type Generic = (u32, u64);

const fn hardware(config: u32) -> Generic {
    (perf::PERF_TYPE_HARDWARE, config as u64)
}

const fn software(config: u32) -> Generic {
    (perf::PERF_TYPE_SOFTWARE, config as u64)
}

/// One perf event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    /// As the user spelled or named it.
    pub name: String,
    /// What counts it.
    pub source: Source,
    /// Whether it counts in user mode.
    pub user: bool,
    /// Whether it counts in kernel mode.
    pub kernel: bool,
    /// The `{}` group that it was written in.
    pub group: Option<String>,
    encodings: Vec<Encoding>,
    /// The generic event that it is, under whatever spelling.
    meaning: Option<Generic>,
}

impl Event {
    /// The counters of a trace without `-e`.
    pub fn defaults() -> Vec<Self> {
        Machine::this()
            .events("cycles:u,instructions:u,cache-misses:u,branch-misses:u,page-faults")
            .expect("the defaults are spelled right")
    }

    /// The CPU's cycles, in both modes.
    pub fn cycles() -> Self {
        Self::in_both_modes("cycles")
    }

    /// Time on a CPU, which every machine can sample.
    pub fn clock() -> Self {
        Self::in_both_modes("cpu-clock")
    }

    fn in_both_modes(name: &str) -> Self {
        let mut events = Machine::this().events(name).expect("it is spelled right");
        Self {
            user: true,
            kernel: true,
            ..events.remove(0)
        }
    }

    /// The ways to open it on one CPU, the best first.
    pub fn encodings_on(&self, cpu: u32) -> impl Iterator<Item = &Encoding> {
        let covers = move |it: &&Encoding| it.cpus.as_ref().is_none_or(|all| all.contains(&cpu));
        self.encodings.iter().filter(covers)
    }

    fn is_any_of(&self, meanings: &[Generic]) -> bool {
        self.meaning.is_some_and(|it| meanings.contains(&it))
    }

    /// What its numbers stand for.
    pub fn unit(&self) -> Unit {
        if self.is_any_of(&[software(perf::PERF_COUNT_SW_CPU_CLOCK)]) {
            Unit::Nanoseconds
        } else {
            Unit::Count
        }
    }

    /// Whether it counts each instruction of the target's own code.
    pub fn counts_instructions(&self) -> bool {
        self.user && self.is_any_of(&[hardware(perf::PERF_COUNT_HW_INSTRUCTIONS)])
    }

    /// Whether it counts a minor page fault in user mode.
    pub fn counts_minor_faults(&self) -> bool {
        let faults = [
            perf::PERF_COUNT_SW_PAGE_FAULTS,
            perf::PERF_COUNT_SW_PAGE_FAULTS_MIN,
        ];
        self.user && self.is_any_of(&faults.map(software))
    }

    /// Whether any running code moves it, so that a zero shows a broken counter.
    pub fn always_moves(&self) -> bool {
        let moving = [
            perf::PERF_COUNT_HW_CPU_CYCLES,
            perf::PERF_COUNT_HW_REF_CPU_CYCLES,
            perf::PERF_COUNT_HW_INSTRUCTIONS,
            perf::PERF_COUNT_HW_BRANCH_INSTRUCTIONS,
        ];
        self.is_any_of(&moving.map(hardware))
    }
}

/// The value of one `-e`. The built-in metrics may be named, and add nothing.
#[derive(Clone, Debug)]
pub struct EventList(pub Vec<Event>);

impl FromStr for EventList {
    type Err = anyhow::Error;

    fn from_str(list: &str) -> Result<Self> {
        // clap shows only an error's outermost message.
        let events = Machine::this().events(list);
        events.map(Self).map_err(|why| anyhow::anyhow!("{why:#}"))
    }
}
