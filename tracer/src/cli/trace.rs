//! `tracer attach` and `tracer run`.

use std::{
    collections::BTreeSet,
    os::unix::process::ExitStatusExt,
    process::{Child, ExitStatus},
};

use anyhow::Result;

use super::{
    arguments::{Attach, Run, Trace},
    live::Live,
    output::{Destination, Functions},
    say,
    values::Budget,
};
use crate::{
    collect::{Ending, View},
    metric::Event,
    report::{self, plan::PlanReport},
    trace::{self, Inside, Limits, Names, Request, Search, Target},
};

pub fn attach(arguments: Attach) -> Result<u8> {
    trace(
        Target::Processes(arguments.processes.find()?),
        arguments.max_overhead,
        arguments.trace,
        None,
    )
}

pub fn run(arguments: Run) -> Result<u8> {
    trace(
        Target::Command(arguments.command),
        arguments.max_overhead,
        arguments.trace,
        None,
    )
}

pub fn trace(
    target: Target,
    budget: Budget,
    arguments: Trace,
    contention: Option<Search>,
) -> Result<u8> {
    let (view, profiling) = (View::from(arguments.rows.clone()), arguments.profiling()?);
    let thread_names = view.needs_thread_names() || arguments.record.is_some();
    let mut live = Live::open(&arguments, view, matches!(target, Target::Processes(_)))?;
    let interval = arguments.beat();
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
        interval,
    };
    let request = Request {
        target,
        names: Names {
            inside: Inside {
                callees: arguments.callees,
                counts: arguments.counts,
                allocations: arguments.allocs,
            },
            unwinds: profiling.is_some(),
            ..arguments.lookup.of(arguments.functions)
        },
        follow_forks: arguments.follow_forks,
        thread_names,
        profiling,
        events,
        limits,
        contention,
    };
    if arguments.dry_run {
        drop(live);
        return dry_run(&request, Destination::open(&arguments.output, &[])?).map(|()| 0);
    }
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
