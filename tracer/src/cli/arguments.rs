//! The commands and their options.

use std::{collections::BTreeSet, ffi::OsString, net::SocketAddr, path::PathBuf, time::Duration};

use anyhow::Result;
use clap::{
    Args, Parser, Subcommand, ValueEnum,
    builder::{PossibleValuesParser, TypedValueParser},
};

use super::{
    BadUsage,
    values::{self, Budget},
};
use crate::{
    collect::{Split, View},
    metric::EventList,
    report::diff::Rule,
    resolve::{DebugSearch, Pattern},
    target::select,
    trace::{Names, Profiling},
};

/// Per-call distributions of time and hardware counters from a running process.
#[derive(Debug, Parser)]
#[command(name = "tracer", version, max_term_width = 100)]
pub struct Arguments {
    #[command(subcommand)]
    pub(super) command: Command,
    /// Explain each step on standard error
    #[arg(short, long, global = true)]
    pub(super) verbose: bool,
    /// Print how long each phase of set-up and tear-down took
    #[arg(long, global = true)]
    pub(super) timings: bool,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Trace a running process
    #[command(
        after_help = "Example:\n  sudo tracer attach --pid 1234 --func allocate --func queue_transactions"
    )]
    Attach(Attach),
    /// Start a command and trace it
    #[command(after_help = "Example:\n  sudo tracer run --func deflate -- gzip -k data")]
    Run(Run),
    /// Show the functions that can be traced, and at what cost
    #[command(after_help = "Example:\n  tracer list --binary /usr/bin/ceph-osd 'BlueStore::*'")]
    List(List),
    /// Read and merge recordings
    #[command(
        after_help = "Example:\n  tracer report host1.rec host2.rec --func allocate --from 10s"
    )]
    Report(Report),
    /// Compare two recordings
    #[command(
        after_help = "Example:\n  tracer diff base.rec new.rec --fail-if 'wall-time.p99>+10%'"
    )]
    Diff(Diff),
    /// Name the cache lines that threads fight over
    #[command(after_help = "Example:\n  sudo tracer contention --pid 1234 --duration 10")]
    Contention(super::contention::Contention),
    /// Show what this machine supports, and how to mend what it lacks
    Doctor(Output),
}

#[derive(Debug, Args)]
#[group(required = true)]
pub struct Processes {
    /// The process to trace; repeatable, or a comma list
    #[arg(short, long = "pid", value_name = "PID", value_parser = values::pids)]
    pids: Vec<values::Pids>,
    /// Every process with this name; repeatable
    #[arg(long = "comm", value_name = "NAME")]
    names: Vec<String>,
    /// Every process in this cgroup and below it; repeatable
    #[arg(long = "cgroup", value_name = "PATH")]
    cgroups: Vec<PathBuf>,
}

impl Processes {
    /// Their pids, as things stand now.
    pub fn find(&self) -> Result<Vec<u32>> {
        let mut pids: BTreeSet<u32> = self.pids.iter().flat_map(|list| list.0.clone()).collect();
        for name in &self.names {
            pids.extend(select::by_name(name)?);
        }
        for cgroup in &self.cgroups {
            pids.extend(select::by_cgroup(cgroup)?);
        }
        Ok(pids.into_iter().collect())
    }
}

#[derive(Debug, Args)]
pub struct List {
    /// A running process, with its libraries
    #[arg(short, long, required_unless_present_any = ["binary", "events"])]
    pub pid: Option<u32>,
    /// An executable or a library
    #[arg(long, value_name = "FILE", conflicts_with = "pid")]
    pub binary: Option<PathBuf>,
    /// Show the events that count on this machine instead
    #[arg(long, conflicts_with_all = ["pid", "binary", "pattern"])]
    pub events: bool,
    /// A name as for --func
    #[arg(default_value = "*")]
    pub pattern: Pattern,
    #[command(flatten)]
    pub lookup: Lookup,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Debug, Args)]
pub struct Report {
    /// The recordings
    #[arg(required = true, value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// Show this function's instructions with their shares of the profile; repeatable
    #[arg(long, value_name = "NAME")]
    pub annotate: Vec<Pattern>,
    #[command(flatten)]
    pub excerpt: Excerpt,
    #[command(flatten)]
    pub output: Output<{ Format::ALL }>,
}

#[derive(Debug, Args)]
pub struct Diff {
    /// The recording from before the change
    pub base: PathBuf,
    /// The one from after it
    pub new: PathBuf,
    /// Exit with status 3 if this holds for any function, such as 'wall-time.p99>+10%'; repeatable
    #[arg(long = "fail-if", value_name = "RULE")]
    pub rules: Vec<Rule>,
    #[command(flatten)]
    pub excerpt: Excerpt,
    #[command(flatten)]
    pub output: Output<{ Format::WITH_HTML }>,
}

/// Which calls of a recording count.
#[derive(Debug, Args)]
pub struct Excerpt {
    /// Only this function; repeatable
    #[arg(short, long = "func", value_name = "NAME")]
    functions: Vec<Pattern>,
    /// Only the calls that began this long after the start, or later
    #[arg(long, value_name = "TIME", value_parser = values::moment)]
    from: Option<Duration>,
    /// Only the calls that began before this
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    until: Option<Duration>,
    #[command(flatten)]
    rows: Rows,
}

impl Excerpt {
    pub fn view(self) -> Result<View> {
        let nanoseconds = |time: Duration| time.as_nanos().try_into().unwrap_or(u64::MAX);
        let span = self.from.map_or(0, nanoseconds)..self.until.map_or(u64::MAX, nanoseconds);
        BadUsage::unless(!span.is_empty(), "--from is not before --until; swap them")?;
        Ok(View {
            functions: self.functions,
            span: self.from.or(self.until).map(|_| span),
            ..self.rows.into()
        })
    }
}

/// How names lead to functions.
#[derive(Clone, Debug, Default, Args)]
pub struct Lookup {
    /// Leave out the functions with this name; repeatable
    #[arg(long = "exclude", value_name = "NAME")]
    excluded: Vec<Pattern>,
    /// Look for debug files in this folder too; repeatable
    #[arg(long = "debug-dir", value_name = "DIR", value_parser = values::folder)]
    debug_folders: Vec<PathBuf>,
}

impl Lookup {
    pub fn of(self, wanted: Vec<Pattern>) -> Names {
        Names {
            wanted,
            excluded: self.excluded,
            debug: DebugSearch::new(self.debug_folders),
            ..Names::default()
        }
    }
}

/// Which calls count, and in which rows.
#[derive(Clone, Debug, Default, Args)]
pub struct Rows {
    /// Only the calls of this thread; repeatable, or a comma list
    #[arg(long = "tid", value_name = "TID", value_parser = values::pids)]
    tids: Vec<values::Pids>,
    /// Only the calls of threads with such a name; repeatable
    #[arg(long = "thread", value_name = "GLOB")]
    threads: Vec<String>,
    /// Split each function's calls into rows
    #[arg(long, value_enum, ignore_case = true)]
    by: Option<Split>,
}

impl From<Rows> for View {
    fn from(rows: Rows) -> Self {
        let thread_globs = rows.threads.iter().map(|glob| glob.trim().into()).collect();
        Self {
            tids: rows.tids.into_iter().flat_map(|list| list.0).collect(),
            thread_globs,
            split: rows.by,
            ..Self::default()
        }
    }
}

#[derive(Debug, Args)]
pub struct Attach {
    #[command(flatten)]
    pub processes: Processes,
    /// The share of any thread's time that probes may take, or `off`
    #[arg(long, value_name = "PERCENT", default_value = "2%")]
    pub max_overhead: Budget,
    #[command(flatten)]
    pub trace: Trace,
}

#[derive(Debug, Args)]
pub struct Run {
    /// The share of any thread's time that probes may take, or `off`
    #[arg(long, value_name = "PERCENT", default_value = "off")]
    pub max_overhead: Budget,
    #[command(flatten)]
    pub trace: Trace,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
}

/// What `attach` and `run` have in common.
#[derive(Debug, Default, Args)]
pub struct Trace {
    /// A function: bare, qualified, mangled, a glob, FILE:LINE or an address, with an optional `OBJECT:` in front; repeatable
    #[arg(short, long = "func", value_name = "NAME", required_unless_present_any = ["profile", "profile_event", "annotate"])]
    pub functions: Vec<Pattern>,
    #[command(flatten)]
    pub lookup: Lookup,
    /// Break each function's cost down by its direct callees
    #[arg(long, requires = "functions")]
    pub callees: bool,
    /// Count the calls of this function inside each traced call; repeatable
    #[arg(long = "count", value_name = "NAME", requires = "functions")]
    pub counts: Vec<Pattern>,
    /// Count the allocations inside each traced call, and their bytes
    #[arg(long, requires = "functions")]
    pub allocs: bool,
    /// Sample the stacks inside the traced calls or, without --func, in the whole process
    #[arg(long)]
    pub profile: bool,
    /// Profile by this event [default: cycles, or else cpu-clock]
    #[arg(long, value_name = "EVENT")]
    pub profile_event: Option<EventList>,
    /// Profile, and show this function's instructions with their shares; repeatable
    #[arg(long, value_name = "NAME")]
    pub annotate: Vec<Pattern>,
    /// Trace child processes too
    #[arg(long)]
    pub follow_forks: bool,
    /// Counters in perf's spelling, in place of the default ones
    #[arg(short, long, value_name = "LIST")]
    pub events: Option<Vec<EventList>>,
    /// How long to trace, such as 10, 500ms or 2m [default: until Ctrl-C or the target's exit]
    #[arg(short, long, value_name = "TIME", value_parser = values::duration)]
    pub duration: Option<Duration>,
    /// Also report on each interval; with --format json, every report is one line
    #[arg(short, long, value_name = "TIME", value_parser = values::interval)]
    pub interval: Option<Duration>,
    /// Keep every measured call in this file, for `report` and `diff`
    #[arg(long, value_name = "FILE")]
    pub record: Option<PathBuf>,
    /// Print each call that takes longer, as it ends, on standard error
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    pub slower_than: Option<Duration>,
    /// Serve histograms to Prometheus on this port of the loopback interface, or on HOST:PORT
    #[arg(long, value_name = "ADDR", value_parser = values::address)]
    pub listen: Option<SocketAddr>,
    /// Print the probe plan and attach nothing
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub rows: Rows,
    #[command(flatten)]
    pub output: Output<{ Format::WITH_STACKS }>,
}

impl Trace {
    /// What to profile by, if anything asks for a profile.
    pub fn profiling(&self) -> Result<Option<Profiling>> {
        let events = self.profile_event.as_ref().map(|it| &it.0);
        BadUsage::unless(
            events.is_none_or(|it| it.len() == 1),
            "--profile-event takes one event, such as cpu-clock or cache-misses; `tracer list --events` shows them",
        )?;
        let is_wanted = self.profile || events.is_some() || !self.annotate.is_empty();
        BadUsage::unless(
            is_wanted || !matches!(self.output.format(), Format::Folded | Format::Pprof),
            "this format is for profiles; add --profile",
        )?;
        Ok(is_wanted.then(|| Profiling {
            event: events.map(|it| it[0].clone()),
            annotate: self.annotate.clone(),
        }))
    }

    /// The length of the intervals whose calls are summed up by themselves.
    pub fn beat(&self) -> Option<Duration> {
        self.interval
            .or(self.listen.map(|_| Duration::from_secs(1)))
    }
}

/// `FORMS` is how many of the [`Format`]s the command has.
#[derive(Debug, Default, Args)]
pub struct Output<const FORMS: usize = 2> {
    /// The report's form [default: by the extension of FILE, or else text]
    #[arg(long, value_parser = Format::first(FORMS), ignore_case = true)]
    format: Option<Format>,
    /// Write the report to this file
    #[arg(short = 'o', long = "output", value_name = "FILE")]
    pub path: Option<PathBuf>,
}

impl<const FORMS: usize> Output<FORMS> {
    /// The same choice, for a command with more forms.
    pub fn widen<const MORE: usize>(self) -> Output<MORE> {
        Output {
            format: Some(self.format()),
            path: self.path,
        }
    }

    pub fn format(&self) -> Format {
        let by_extension = self
            .path
            .as_ref()
            .and_then(|it| Format::from_str(it.extension()?.to_str()?, true).ok());
        self.format
            .or(by_extension.filter(|&it| (it as usize) < FORMS))
            .unwrap_or(Format::Text)
    }
}

/// The forms that fewer commands have come later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    /// For a terminal
    Text,
    /// For programs
    Json,
    /// One page with charts
    Html,
    /// A profile's stacks, a line for each
    Folded,
    /// A profile for `go tool pprof`
    Pprof,
    /// A row for each call
    Csv,
    /// A line of JSON for each call
    Jsonl,
    /// Each call on a timeline, for Perfetto
    Chrome,
    /// An HdrHistogram log
    Hdr,
}

impl Format {
    pub const WITH_HTML: usize = Self::Html as usize + 1;
    const WITH_STACKS: usize = Self::Pprof as usize + 1;
    const ALL: usize = Self::Hdr as usize + 1;

    fn first(count: usize) -> impl TypedValueParser<Value = Self> {
        let names = Self::value_variants()[..count]
            .iter()
            .filter_map(Self::to_possible_value);
        PossibleValuesParser::new(names).try_map(|name| Self::from_str(&name, true))
    }
}
