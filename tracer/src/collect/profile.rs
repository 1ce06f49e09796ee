//! The stacks of a profile, and how often each was met.
//!
//! Symbols, locations, stacks and threads are numbered from zero in the order in which they come.
//! A recording may hold any number in their place, so each is checked when it is used.

use std::{collections::BTreeMap, iter::successors, ops::AddAssign};

use serde::{Deserialize, Serialize};

use super::view::View;
use crate::{resolve::SourceLine, unwind::MAX_DEPTH};

/// What a sample is taken to cost its thread, in nanoseconds: an interrupt in a virtual machine and a
/// copy of a full stack. `docs/profiles.md` has the measured figure.
pub const SAMPLE_NS: f64 = 20_000.0;
/// Stands first in a stack whose outer frames are unknown.
pub const INCOMPLETE: &str = "[incomplete]";
/// Stands last in the stack of a thread that was in the kernel.
pub const KERNEL: &str = "[kernel]";

/// What is sampled.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sampled {
    /// The event's name.
    pub event: String,
    /// Whether the event is a clock, which counts nanoseconds.
    pub is_clock: bool,
    /// The most samples in a second of one thread's running.
    pub rate: u64,
    /// Whether all of the processes is, because no function was named.
    pub is_whole: bool,
}

/// One contiguous piece of a function, or a stand-in such as [`KERNEL`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Symbol {
    /// Qualified, without parameters.
    pub name: String,
    /// As in the symbol table, without a clone's suffix.
    pub symbol: String,
    /// The name of its file.
    pub object: String,
    /// Its place in that file.
    pub offset: u64,
    /// Its id as a traced function, or zero.
    pub function: u16,
}

/// An instruction: its symbol, and an offset from that symbol's start that lies in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Location(pub u32, pub u32);

/// A stack: that of its caller, if it has one, and its innermost location.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stack(pub Option<u32>, pub u32);

/// A traced call around a sample: its function, and the band of its wall time.
pub type Within = (u16, u16);

/// A sample: its microsecond of the trace, its thread, its stack and the events that it stands for.
/// It comes once by itself, and once more for each traced function with a call around it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tick(pub u64, pub u32, pub u32, pub u64, pub Option<Within>);

/// The samples since the last batch, and what they are the first to refer to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[expect(
    missing_docs,
    reason = "each list continues the earlier ones of its type"
)]
pub struct Batch {
    pub symbols: Vec<Symbol>,
    pub locations: Vec<Location>,
    pub stacks: Vec<Stack>,
    /// Each one's id and name.
    pub threads: Vec<(u32, String)>,
    pub ticks: Vec<Tick>,
    /// The samples that found a ring or a table full.
    pub lost: u64,
}

/// A source function at a location: its name and its file as places among the texts, and its line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceFrame(pub u32, pub u32, pub u64);

/// What debug information says of the locations.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sources {
    /// The names of functions and files.
    pub texts: Vec<String>,
    /// By location, from the function that holds the code to the innermost inlined one.
    pub frames: BTreeMap<u32, Vec<SourceFrame>>,
}

/// One instruction of a symbol.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Instruction {
    /// From the symbol's start.
    pub offset: u32,
    /// As assembly.
    pub text: String,
    /// The line of the symbol's own function.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub line: Option<SourceLine>,
    /// That of the innermost function that was inlined there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inlined_line: Option<SourceLine>,
}

/// News of a profile.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProfileUpdate {
    /// Comes first.
    Sampled(Sampled),
    /// Comes before each summary.
    Batch(Batch),
    /// Comes once, at the end.
    Sources(Sources),
    /// The instructions of a symbol, at the end.
    Code(u32, Vec<Instruction>),
}

/// An amount of samples.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Weight {
    /// Their number.
    pub samples: f64,
    /// The events that they stand for. Shares are of these.
    pub events: f64,
}

impl AddAssign for Weight {
    fn add_assign(&mut self, other: Self) {
        self.samples += other.samples;
        self.events += other.events;
    }
}

/// One source function in a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Frame<'a> {
    /// Qualified, without parameters.
    pub name: &'a str,
    /// Whether the compiler copied it into the frame before.
    pub is_inlined: bool,
    /// Its source file, or nothing.
    pub file: &'a str,
    /// Its current line there, or zero.
    pub line: u64,
}

/// The profile of one trace.
#[derive(Debug, Default)]
pub struct Profile {
    /// `None` for a trace without one.
    pub sampled: Option<Sampled>,
    /// By stack, and by the call around it.
    pub weights: BTreeMap<(Option<Within>, u32), Weight>,
    /// The instructions of some symbols.
    pub code: BTreeMap<u32, Vec<Instruction>>,
    /// All batches so far together, without their ticks.
    pub known: Batch,
    sources: Sources,
}

impl Profile {
    pub(super) fn apply(&mut self, update: ProfileUpdate, view: &View) {
        match update {
            ProfileUpdate::Sampled(sampled) => self.sampled = Some(sampled),
            ProfileUpdate::Sources(sources) => self.sources = sources,
            ProfileUpdate::Code(symbol, code) => drop(self.code.insert(symbol, code)),
            ProfileUpdate::Batch(batch) => {
                let known = &mut self.known;
                known.symbols.extend(batch.symbols);
                known.locations.extend(batch.locations);
                known.stacks.extend(batch.stacks);
                known.threads.extend(batch.threads);
                known.lost = known.lost.saturating_add(batch.lost);
                for Tick(microsecond, thread, stack, events, within) in batch.ticks {
                    let thread = known.threads.get(thread as usize);
                    if view.admits_time(microsecond.saturating_mul(1000))
                        && thread
                            .is_some_and(|(tid, name)| view.admits_thread(*tid, || name.into()))
                    {
                        let (samples, events) = (1.0, events as f64);
                        *self.weights.entry((within, stack)).or_default() +=
                            Weight { samples, events };
                    }
                }
            }
        }
    }

    pub(super) fn forget_samples(&mut self) {
        self.weights.clear();
        self.known.lost = 0;
    }

    /// Each stack with all of its samples, whatever calls were around them.
    pub fn samples(&self) -> impl Iterator<Item = (u32, Weight)> {
        let plain = self
            .weights
            .iter()
            .take_while(|((within, _), _)| within.is_none());
        plain.map(|(&(_, stack), &weight)| (stack, weight))
    }

    /// A stack's locations, the outermost first, each with its id and its symbol.
    pub fn locations(&self, stack: u32) -> Vec<(u32, Location, &Symbol)> {
        let get = |id: u32| self.known.stacks.get(id as usize);
        let stacks = successors(get(stack), |stack| get(stack.0?)).take(2 * MAX_DEPTH);
        let mut locations = Vec::from_iter(stacks.filter_map(|&Stack(_, id)| {
            let location = *self.known.locations.get(id as usize)?;
            Some((id, location, self.known.symbols.get(location.0 as usize)?))
        }));
        locations.reverse();
        locations
    }

    /// The source functions at a location: its symbol, and then those that were inlined there.
    pub fn frames<'a>(
        &'a self,
        location: u32,
        symbol: &'a Symbol,
    ) -> impl Iterator<Item = Frame<'a>> {
        let text = |id: u32| {
            self.sources
                .texts
                .get(id as usize)
                .map_or("", String::as_str)
        };
        let known = self
            .sources
            .frames
            .get(&location)
            .filter(|it| !it.is_empty());
        let frames = known.map_or(&[SourceFrame(u32::MAX, u32::MAX, 0)][..], Vec::as_slice);
        let frames = frames.iter().take(MAX_DEPTH).enumerate();
        frames.map(move |(depth, &SourceFrame(name, file, line))| Frame {
            name: if depth == 0 { &symbol.name } else { text(name) },
            is_inlined: depth > 0,
            file: text(file),
            line,
        })
    }
}
