//! What a search for contention found, with names in place of the target's addresses.

use serde::{Deserialize, Serialize};

/// The findings of one trace.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Contention {
    /// The hardware that sampled the accesses, or else the CPU clock did.
    pub hardware: Option<String>,
    /// What became of the samples.
    pub samples: Census,
    /// The worst first.
    pub lines: Vec<CacheLine>,
}

/// Each sample is in `total`, and in at most one of the others. `lost` ones are not.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Census {
    /// All of the target's, or with `--func` those inside its calls.
    pub total: u64,
    /// Those with a data address.
    pub located: u64,
    /// Those whose address could not be recovered.
    pub dropped: u64,
    /// Clock samples in the kernel, whose code tracer does not read.
    pub in_kernel: u64,
    /// Those that found their ring full.
    pub lost: u64,
}

/// Whether threads want the same bytes, or only the same line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SharingKind {
    /// Each has bytes of its own.
    #[default]
    FalseSharing,
    /// They use the same bytes.
    TrueSharing,
}

/// A line that threads fight over.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct CacheLine {
    /// How.
    pub kind: SharingKind,
    /// That of its first offset.
    pub data: String,
    /// Where it starts, in one of the processes.
    pub address: String,
    /// Where it starts in physical memory, if the hardware tells.
    pub physical_address: Option<String>,
    /// Its samples while it was fought over.
    pub samples: u64,
    /// The times that two threads' samples on it followed each other closely.
    pub clashes: u64,
    /// In cycles, if the hardware tells.
    pub mean_latency: Option<u64>,
    /// The samples that got it from another core's cache, if the hardware tells.
    pub transfers: Option<u64>,
    /// The parts in use, in order.
    pub offsets: Vec<Offset>,
}

/// One place in a line.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Offset {
    /// From the line's start.
    pub offset: u64,
    /// The bytes of its widest access.
    pub size: u8,
    /// A symbol or a mapping, and the offset in that.
    pub data: String,
    /// Samples that only read.
    pub reads: u64,
    /// Samples that wrote or updated.
    pub writes: u64,
    /// The busiest first.
    pub threads: Vec<Contender>,
    /// The busiest first.
    pub code: Vec<Accessor>,
}

/// A thread that uses an offset.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Contender {
    /// Its process.
    pub pid: u32,
    /// Its id.
    pub tid: u32,
    /// Its name.
    pub name: String,
    /// Its samples there.
    pub samples: u64,
}

/// Code that uses an offset.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Accessor {
    /// The function that holds it.
    pub function: String,
    /// Its file and line.
    pub source: Option<String>,
    /// The nearest first.
    pub callers: Vec<String>,
    /// Its samples there.
    pub samples: u64,
}
