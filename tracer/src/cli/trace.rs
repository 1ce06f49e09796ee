//! `tracer attach` and `tracer run`.

use std::{
    collections::BTreeSet,
    os::unix::process::ExitStatusExt,
    process::{Child, ExitStatus},
    time::Duration,
};

use anyhow::Result;

use super::{
    arguments::{Attach, Run, Trace},
    output::{Destination, Functions},
    say,
    values::Budget,
};
use crate::{
    collect::{Collector, Ending, Setup, Update, View},
    metric::{Event, Sample},
    report::{self, Report, plan::PlanReport},
    trace::{self, Limits, Observer, Request, Target},
};

pub fn attach(arguments: Attach) -> Result<u8> {
    trace(
        Target::Processes(arguments.processes.find()?),
        arguments.max_overhead,
        arguments.trace,
    )
}

pub fn run(arguments: Run) -> Result<u8> {
    trace(
        Target::Command(arguments.command),
        arguments.max_overhead,
        arguments.trace,
    )
}

fn trace(target: Target, budget: Budget, arguments: Trace) -> Result<u8> {
    let destination = Destination::open(&arguments.output)?;
    let events = arguments.events.map(|lists| {
        let mut events: Vec<Event> = Vec::new();
        for event in lists.into_iter().flat_map(|list| list.0) {
            if !events.contains(&event) {
                events.push(event);
            }
        }
        events
    });
    let limits = Limits {
        duration: arguments.duration,
        budget: budget.0,
    };
    let view = View::from(arguments.rows);
    let request = Request {
        target,
        names: arguments.lookup.of(arguments.functions),
        follow_forks: arguments.follow_forks,
        thread_names: view.needs_thread_names(),
        events,
        limits,
    };
    if arguments.dry_run {
        return dry_run(&request, destination).map(|()| 0);
    }
    let mut live = Live {
        destination,
        collector: Collector::new(Setup::default(), view),
        duration: limits.duration,
        is_attached: false,
    };
    match trace::run(&request, &mut live)? {
        Some(child) => outlive(child, &live.collector.summary.ending),
        None => Ok(0),
    }
}

fn dry_run(request: &Request, mut destination: Destination) -> Result<()> {
    let mut seen = BTreeSet::new();
    let mut functions = Vec::new();
    for layout in trace::plan(request)? {
        let unseen = layout
            .functions
            .into_iter()
            .filter(|(id, ..)| seen.insert(*id));
        functions.extend(unseen.map(|(_, info, plan)| PlanReport::of(&layout.image, info, &plan)));
    }
    destination.write(&Functions::of(functions), |out, plans| {
        report::plan::write(out, &plans.functions)
    })
}

/// Waits for the command of `tracer run`, and returns its status.
fn outlive(mut child: Child, ending: &Ending) -> Result<u8> {
    let code = |status: ExitStatus| {
        status
            .code()
            .or(status.signal().map(|it| 128 + it))
            .unwrap_or(1) as u8
    };
    if *ending != Ending::Signal {
        return Ok(code(child.wait()?));
    }
    // Ctrl-C has reached the command too, and it ends as it sees fit.
    let status = child.try_wait()?;
    if status.is_none() {
        say(format_args!(
            "tracer: the command goes on untraced, as pid {}",
            child.id()
        ));
    }
    Ok(status.map_or(0, code))
}

/// Collects a trace and writes its report.
struct Live {
    destination: Destination,
    collector: Collector,
    duration: Option<Duration>,
    is_attached: bool,
}

impl Observer for Live {
    fn setup(&mut self, setup: Setup) -> Result<()> {
        self.collector.setup = setup;
        Ok(())
    }

    fn attached(&mut self, functions: usize, probes: usize) -> Result<()> {
        self.is_attached = true;
        let until = self
            .duration
            .map_or("Ctrl-C prints the report".into(), |it| {
                format!("tracing for {}", humantime::format_duration(it))
            });
        let (functions, probes) = (
            report::counted(functions as u64, "function"),
            report::counted(probes as u64, "probe"),
        );
        say(format_args!(
            "attached to {functions} with {probes}; {until}"
        ));
        Ok(())
    }

    #[inline]
    fn sample(&mut self, sample: &Sample) -> Result<()> {
        self.collector.add(sample);
        Ok(())
    }

    fn update(&mut self, update: Update) -> Result<()> {
        self.collector.apply(update);
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        if !self.is_attached || self.collector.functions.is_empty() {
            return Ok(());
        }
        self.destination
            .write(&Report::of(&self.collector), report::text::write)
    }
}
