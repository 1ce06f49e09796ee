//! The commands and their options.

use std::{ffi::OsString, path::PathBuf, time::Duration};

use clap::{Args, Parser, Subcommand, ValueEnum};

use super::values::{self, Budget};
use crate::{metric::EventList, resolve::Pattern};

/// Per-call distributions of time and hardware counters from a running process.
#[derive(Debug, Parser)]
#[command(name = "tracer", version, max_term_width = 100)]
pub struct Arguments {
    #[command(subcommand)]
    pub(super) command: Command,
    /// Explain each step on standard error
    #[arg(short, long, global = true)]
    pub(super) verbose: bool,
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
}

#[derive(Debug, Args)]
pub struct Attach {
    /// The process to trace; repeatable, or a comma list
    #[arg(short, long = "pid", value_name = "PID", required = true, value_parser = values::pids)]
    pub pids: Vec<values::Pids>,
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
#[derive(Debug, Args)]
pub struct Trace {
    /// A function: bare, qualified, mangled or a glob, with an optional `OBJECT:` in front; repeatable
    #[arg(short, long = "func", value_name = "NAME", required = true)]
    pub functions: Vec<Pattern>,
    /// Counters in perf's spelling, in place of the default ones
    #[arg(short, long, value_name = "LIST")]
    pub events: Option<Vec<EventList>>,
    /// How long to trace, such as 10, 500ms or 2m [default: until Ctrl-C or the target's exit]
    #[arg(short, long, value_name = "TIME", value_parser = values::duration)]
    pub duration: Option<Duration>,
    /// Print the probe plan and attach nothing
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Debug, Args)]
pub struct Output {
    /// The report's form
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub format: Format,
    /// Write the report to this file
    #[arg(short = 'o', long = "output", value_name = "FILE")]
    pub path: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}
