//! `tracer contention`.

use std::{ffi::OsString, path::PathBuf, time::Duration};

use anyhow::Result;
use clap::{Args, value_parser};

use super::{
    arguments::{Format, Lookup, Output, Trace},
    trace::trace,
    values::{self, Budget},
};
use crate::{
    resolve::Pattern,
    trace::{Search, Target},
};

#[derive(Debug, Args)]
pub struct Contention {
    /// The process to sample; repeatable, or a comma list
    #[arg(short, long = "pid", value_name = "PID", value_parser = values::pids)]
    #[arg(required_unless_present = "command", conflicts_with = "command")]
    pids: Vec<values::Pids>,
    /// Only the samples inside calls of this function; repeatable
    #[arg(short, long = "func", value_name = "NAME")]
    functions: Vec<Pattern>,
    #[command(flatten)]
    lookup: Lookup,
    /// Sample child processes too
    #[arg(long)]
    follow_forks: bool,
    /// How long to sample, such as 10, 500ms or 2m [default: until Ctrl-C or the target's exit]
    #[arg(short, long, value_name = "TIME", value_parser = values::duration)]
    duration: Option<Duration>,
    /// Samples in a second, on each CPU
    #[arg(long, value_name = "HZ", default_value = "997", value_parser = value_parser!(u32).range(200..=20_000))]
    rate: u32,
    /// With PEBS, sample only the loads that take this many cycles or more
    #[arg(long, value_name = "CYCLES", default_value = "30", value_parser = value_parser!(u16).range(3..))]
    ldlat: u16,
    /// Sample on the CPU clock even where the hardware can sample memory accesses
    #[arg(long, conflicts_with = "ldlat")]
    clock: bool,
    /// Keep the findings in this file, for `report`
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    #[command(flatten)]
    output: Output<{ Format::WITH_HTML }>,
    /// A command to start, and its arguments
    #[arg(trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub fn contention(arguments: Contention) -> Result<u8> {
    let mut pids = Vec::from_iter(arguments.pids.into_iter().flat_map(|list| list.0));
    pids.sort_unstable();
    pids.dedup();
    let target = if pids.is_empty() {
        Target::Command(arguments.command)
    } else {
        Target::Processes(pids)
    };
    let search = Search {
        names: arguments.lookup.clone().of(arguments.functions),
        rate: arguments.rate,
        least_latency: (!arguments.clock).then_some(arguments.ldlat),
    };
    let without_functions = Trace {
        lookup: arguments.lookup,
        follow_forks: arguments.follow_forks,
        events: Some(Vec::new()),
        duration: arguments.duration,
        record: arguments.record,
        output: arguments.output.widen(),
        ..Trace::default()
    };
    trace(target, Budget(None), without_functions, Some(search))
}
