//! The command line.

mod arguments;
mod contention;
mod doctor;
mod list;
mod listener;
mod live;
mod output;
mod replay;
mod reserved;
mod screen;
mod trace;
mod values;

use std::{io::Write, process::ExitCode};

use anyhow::{Result, ensure};
use clap::Parser;

pub use self::arguments::Arguments;
use self::arguments::Command;
use crate::trace::LaunchError;

/// Writes a line to standard error. A closed one is no reason to stop tracing.
fn say(line: impl std::fmt::Display) {
    let _ = writeln!(std::io::stderr(), "{line}");
}

/// A command line that parses, and contradicts itself.
#[derive(Debug)]
struct BadUsage(&'static str);

impl BadUsage {
    /// As for the mistakes that clap finds.
    const STATUS: u8 = 2;

    fn unless(holds: bool, message: &'static str) -> Result<()> {
        ensure!(holds, Self(message));
        Ok(())
    }
}

impl std::fmt::Display for BadUsage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.0)
    }
}

/// The whole program.
pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let level = if arguments.verbose {
        log::LevelFilter::Debug
    } else {
        log::LevelFilter::Warn
    };
    env_logger::Builder::new()
        .filter_level(level)
        .filter_module(
            crate::timing::TARGET,
            if arguments.timings {
                log::LevelFilter::Info
            } else {
                log::LevelFilter::Off
            },
        )
        .filter_module("aya", log::LevelFilter::Warn)
        .format(|out, record| writeln!(out, "tracer: {}", record.args()))
        .init();
    match run(arguments.command) {
        Ok(status) => status.into(),
        Err(error) if error.is::<output::PipeClosed>() => ExitCode::SUCCESS,
        Err(error) => {
            say(format_args!("tracer: {error:#}"));
            if error.is::<BadUsage>() {
                return BadUsage::STATUS.into();
            }
            error.downcast_ref().map_or(1, LaunchError::status).into()
        }
    }
}

fn run(command: Command) -> Result<u8> {
    match command {
        Command::Attach(arguments) => trace::attach(arguments),
        Command::Run(arguments) => trace::run(arguments),
        Command::Report(arguments) => replay::report(arguments).map(|()| 0),
        Command::Diff(arguments) => replay::diff(arguments),
        Command::Contention(arguments) => contention::contention(arguments),
        Command::Doctor(output) => doctor::doctor(&output),
        Command::List(arguments) => list::list(arguments).map(|()| 0),
    }
}
