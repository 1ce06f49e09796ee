//! What a trace tells the collector, apart from the calls.

use std::fmt;

use serde::{Deserialize, Serialize};
use tracer_common::Usage;

use super::{contention::Contention, host::Host, profile::ProfileUpdate};
use crate::metric::Metric;

/// What is known before the first call.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Setup {
    /// tracer's version.
    pub tracer: String,
    /// The time of day, as in RFC 3339.
    pub started_at: String,
    /// Where.
    pub machine: Host,
    /// The metrics, in the order of a sample's values.
    pub metrics: Vec<Metric>,
    /// Each default metric that is missing, and why.
    pub unavailable: Vec<(String, String)>,
    /// How much the wall time of an empty call varies, in nanoseconds.
    pub jitter: f64,
    /// The calibrated nanoseconds of each [`HitKind`](tracer_common::HitKind).
    pub hit_times: [u64; 4],
    /// The share of a thread's time that probes may take.
    pub budget: Option<f64>,
}

/// A function that a name led to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct FunctionInfo {
    /// Qualified, without parameters.
    pub name: String,
    /// The parameters, where the symbol tells them.
    pub signature: String,
    /// As in the symbol table.
    pub symbol: String,
    /// The name of its file.
    pub object: String,
    /// That file's build-id.
    pub build_id: Option<String>,
    /// Its place in that file.
    pub offset: u64,
    /// Why it has no probes.
    pub refused: Option<String>,
    /// Callers that hold a copy of it, whose calls no probe sees. Empty also where that is unknown.
    pub inlined_into: Vec<String>,
    /// The library whose function of the same name this process uses.
    pub interposed_by: Option<String>,
    /// What a reader of its figures should know.
    pub notes: Vec<String>,
}

/// A thread that was inside a function from before a trace to its end, and its totals over the trace.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Resident {
    /// Its id.
    pub tid: u32,
    /// Its name.
    pub thread: String,
    /// Its time on a CPU, where the kernel tells it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_time_ns: Option<u64>,
    /// Times that it left a CPU.
    pub context_switches: u64,
}

/// A stretch of time in which one set of functions was traced only in windows.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Period {
    /// As in [`Sample::period`](crate::metric::Sample::period).
    pub id: u16,
    /// Its start, in nanoseconds since the start of the trace.
    pub began: u64,
    /// Its length.
    pub duration: u64,
    /// The length of its windows together.
    pub window_time: u64,
    /// When each of them opened.
    pub windows: Vec<u64>,
    /// The sampled functions.
    pub functions: Vec<u16>,
    /// The threads that ran through much of the windows, by id.
    pub busy_threads: Vec<(u32, Usage)>,
    /// All other threads together.
    pub other_threads: Usage,
}

/// Why a trace ended.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", tag = "cause", content = "detail")]
pub enum Ending {
    /// It has not.
    #[default]
    Running,
    /// `--duration` was up.
    Duration,
    /// tracer was told to stop.
    Signal,
    /// The target exited.
    Exit,
    /// A signal of this name killed the target.
    Crash(String),
    /// The target began another program.
    Exec,
    /// The debugger with this pid took hold of the target.
    Debugger(u32),
    /// Its recording was cut short or damaged at this point.
    Cut,
    /// tracer could not go on, for this reason.
    Failure(String),
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Running => write!(f, "in one interval"),
            Self::Duration => write!(f, "as asked"),
            Self::Signal => write!(f, "until interrupted"),
            Self::Exit => write!(f, "until the target exited"),
            Self::Crash(signal) => write!(f, "until the target crashed with {signal}"),
            Self::Exec => write!(f, "until the target began another program (exec)"),
            Self::Debugger(pid) => write!(f, "until a debugger (pid {pid}) attached to the target"),
            Self::Cut => write!(f, "as far as the recording is whole"),
            Self::Failure(reason) => write!(f, "until tracer failed: {reason}"),
        }
    }
}

/// The state of a whole trace. One comes about each second, and the last has an ending.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Summary {
    /// Nanoseconds of tracing.
    pub duration: u64,
    /// Why it ended.
    pub ending: Ending,
    /// Nanoseconds that probes took from the thread that paid most.
    pub most_probe_time: u64,
    /// Context switches that the kernel did not tell of. The calls around one keep only their wall time.
    pub missed_switches: u64,
    /// By function, the calls that found a ring or a table full.
    pub lost: Vec<(u16, u64)>,
}

impl Summary {
    /// One function's entry in `lost`.
    pub fn lost_calls(&self, function: u16) -> u64 {
        let entry = self.lost.iter().find(|(id, _)| *id == function);
        entry.map_or(0, |(_, calls)| *calls)
    }

    /// The part of it that came after an `earlier` one. An interval has no ending of its own.
    pub fn since(&self, earlier: &Self) -> Self {
        Self {
            duration: self.duration.saturating_sub(earlier.duration),
            ending: Ending::Running,
            most_probe_time: self.most_probe_time.saturating_sub(earlier.most_probe_time),
            missed_switches: self.missed_switches - earlier.missed_switches,
            lost: self
                .lost
                .iter()
                .map(|&(id, lost)| (id, lost - earlier.lost_calls(id)))
                .collect(),
        }
    }
}

/// News from a trace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Update {
    /// A process is being traced: its pid and its name.
    Process(u32, String),
    /// A function has an id, or more is known of it.
    Function(u16, FunctionInfo),
    /// These callers hold a copy of the function with this id.
    Inlined(u16, Vec<String>),
    /// The function that samples mean by this id as a caller.
    Place(u32, String),
    /// These threads were in the function with this id all along.
    Residents(u16, Vec<Resident>),
    /// News of the profile.
    Profile(ProfileUpdate),
    /// A sampling period is over.
    Period(Period),
    /// What a search for contention found.
    Contention(Contention),
    /// Something that a reader of the report should know.
    Note(String),
    /// The state of the whole trace.
    Summary(Summary),
}

impl From<ProfileUpdate> for Update {
    fn from(update: ProfileUpdate) -> Self {
        Self::Profile(update)
    }
}
