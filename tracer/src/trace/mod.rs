//! Runs one trace: from names, through plans and probes, to samples.

mod absence;
mod budget;
mod catalog;
mod children;
mod contention;
mod deadman;
mod family;
mod fibers;
mod inside;
mod inventory;
mod launch;
mod outbox;
mod places;
mod probes;
mod profile;
mod reader;
mod residents;
mod roster;
mod settle;
mod signals;
mod supervisor;

use std::{ffi::OsString, path::Path, process::Child, sync::Arc, thread, time::SystemTime};

use anyhow::{Result, ensure};
use tracer_common::{MAX_PROCESSES, ProcessFlags};

use self::{
    catalog::{Catalog, require_probes},
    contention::Watcher,
    family::{Family, Origin, refuse_debugged},
    outbox::Outbox,
    probes::Probes,
    profile::Profiler,
    reader::Reader,
    supervisor::Supervisor,
};
pub use self::{
    catalog::{Layout, Names},
    contention::Search,
    inside::Inside,
    inventory::{Source, list},
    launch::LaunchError,
    profile::Profiling,
    supervisor::Limits,
};
use crate::{
    attach::{self, Closer, Counters, Kernel, Settings, SiteTable, preflight},
    collect::{Machine, Setup, Sink},
    metric::{Event, Metric},
    target::{Namespace, Process},
    timing::timed,
};

/// What to trace.
#[derive(Clone, Debug)]
pub enum Target {
    /// Running processes.
    Processes(Vec<u32>),
    /// A command to start, with its arguments.
    Command(Vec<OsString>),
}

/// One trace.
#[derive(Clone, Debug)]
pub struct Request {
    /// Where.
    pub target: Target,
    /// Which functions.
    pub names: Names,
    /// Whether children are traced too.
    pub follow_forks: bool,
    /// Whether samples carry their thread's name.
    pub thread_names: bool,
    /// Which counters, unless the default ones.
    pub events: Option<Vec<Event>>,
    /// How to profile, if at all.
    pub profiling: Option<Profiling>,
    /// For how long and how heavily.
    pub limits: Limits,
    /// Whether to look for contended cache lines, and how.
    pub contention: Option<Search>,
}

impl Request {
    fn flags(&self) -> ProcessFlags {
        let only_if = |condition: bool, flag| {
            if condition {
                flag
            } else {
                ProcessFlags::default()
            }
        };
        only_if(
            matches!(self.target, Target::Command(_)),
            ProcessFlags::HOLD,
        ) | only_if(self.follow_forks, ProcessFlags::FOLLOW)
    }
}

/// Takes what a live trace yields.
pub trait Observer: Sink {
    /// The probes are live.
    fn attached(&mut self, functions: usize, probes: usize) -> Result<()>;
    /// Comes last, while the kernel is still letting go of the probes.
    fn finish(&mut self) -> Result<()>;
}

/// Plans a trace, and attaches nothing. A command is started only as far as its loader goes.
pub fn plan(request: &Request) -> Result<Vec<Layout>> {
    let mut catalog = Catalog::new(&request.names);
    let planned = match &request.target {
        Target::Processes(pids) => plan_processes(&mut catalog, open_processes(pids)?, false)?,
        Target::Command(command) => {
            let loaded = launch::Loaded::start(command)?;
            plan_processes(&mut catalog, vec![Arc::clone(&loaded.process)], true)?
        }
    };
    Ok(planned.into_iter().map(|(_, layout)| layout).collect())
}

/// Runs a trace to its end. Returns the command that it started, which may still be running.
pub fn run(request: &Request, observer: &mut impl Observer) -> Result<Option<Child>> {
    let pids = match &request.target {
        Target::Processes(pids) => &pids[..],
        Target::Command(_) => &[],
    };
    // A mistyped pid is worth hearing of before a missing privilege is.
    if pids
        .iter()
        .all(|pid| Path::new(&format!("/proc/{pid}")).exists())
    {
        preflight::check()?;
    }
    let descriptors = preflight::raise_descriptor_limit();
    let processes = open_processes(pids)?;
    processes
        .iter()
        .try_for_each(|process| refuse_debugged(process))?;
    let namespace = common_namespace(pids)?;
    let inside = &request.names.inside;
    let settings = Settings {
        namespace,
        budgeted: request.limits.budget.is_some(),
        thread_names: request.thread_names,
        tallies: inside.tallies().len(),
        phases: inside.callees,
    };

    let mut catalog = Catalog::new(&request.names);
    let (planned, kernel) = thread::scope(|scope| {
        let kernel = scope.spawn(|| {
            let counters = timed("open the counters", || {
                Counters::open(request.events.as_deref())
            })?;
            timed("load the BPF programs", || Kernel::load(counters, settings))
        });
        (
            timed("find and plan the functions, meanwhile", || {
                plan_processes(&mut catalog, processes, false)
            }),
            kernel.join().expect("the thread does not panic"),
        )
    });
    let planned = planned?;
    require_probes(planned.iter().map(|(_, layout)| layout))?;
    let kernel = Arc::new(kernel?);
    let (mut table, mut closer) = (SiteTable::default(), Closer::default());
    let calibration = timed("calibrate", || {
        attach::calibrate(&kernel, &mut table, &mut closer)
    })?;
    log::info!(
        "nanoseconds for each kind of hit: {:?}",
        calibration.hit_times()
    );
    // Samples and probes each get half of the budget, if there are both.
    let is_whole = request.names.wanted.is_empty();
    let parts = if request.profiling.is_some() && !is_whole {
        2.0
    } else {
        1.0
    };
    let limits = Limits {
        budget: request.limits.budget.map(|it| it / parts),
        ..request.limits
    };
    let profiler = request.profiling.as_ref().map(|it| {
        timed("open the sampler", || {
            Profiler::open(&kernel, it, limits.budget, is_whole)
        })
    });
    let profiler = profiler.transpose()?;
    observer.setup(&Setup {
        tracer: env!("CARGO_PKG_VERSION").into(),
        machine: Machine::this(),
        started_at: humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
        metrics: Metric::all(kernel.counters.events())
            .into_iter()
            .chain(inside.tallies().into_iter().map(Metric::tally))
            .collect(),
        unavailable: kernel.counters.unavailable.clone(),
        jitter: calibration.jitter,
        hit_times: calibration.hit_times(),
        budget: request.limits.budget,
    })?;

    let watcher = request
        .contention
        .as_ref()
        .map(|search| Watcher::open(&kernel, search));
    let mut watcher = watcher.transpose()?;
    if let Some(watcher) = &mut watcher {
        planned
            .iter()
            .for_each(|(_, layout)| drop(watcher.find(&layout.image)));
        watcher.require_matches()?;
    }

    let mut ids_differ = false;
    let (origin, child) = match &request.target {
        Target::Command(command) => {
            let child = launch::launch(&kernel, command, descriptors, request.flags())?;
            (
                Origin::Launched(Arc::new(Process::open(child.id())?)),
                Some(child),
            )
        }
        Target::Processes(_) => {
            let keyed = planned.into_iter().map(|(process, layout)| {
                let key = if namespace.is_some() {
                    process.inner_pid()?
                } else {
                    process.pid()
                };
                ids_differ |= key != process.pid();
                Ok((key, process, layout))
            });
            (Origin::Attached(keyed.collect::<Result<_>>()?), None)
        }
    };
    let mut reader = Reader::new(&kernel, calibration, profiler, child.is_none(), observer)?;
    reader.watcher = watcher;
    let (outbox, inbox) = Outbox::new();
    kernel
        .counters
        .notes()
        .into_iter()
        .for_each(|note| outbox.note(note));
    if ids_differ {
        outbox.note("Thread ids are those of the target's own pid namespace.");
    }
    let mut probes = Probes::new(kernel, outbox, table, closer, ids_differ);
    probes.look_inside = inside.needs_probes();
    let (supervisor, remote) = Supervisor::new(
        probes,
        Family::new(catalog, origin, request.flags()),
        limits,
    )?;
    let mut thread = None;
    let read = reader.run(remote, inbox, || {
        thread = Some(thread::spawn(|| supervisor.run()))
    });
    let read = read.and_then(|()| timed("write the report", || observer.finish()));
    thread
        .map_or(Ok(()), |thread| {
            timed("wait for the kernel to let go", || {
                thread.join().expect("the thread does not panic")
            })
        })
        .and(read)?;
    if child.is_some() {
        signals::restore_signals();
    }
    Ok(child)
}

fn open_processes(pids: &[u32]) -> Result<Vec<Arc<Process>>> {
    ensure!(
        pids.len() <= MAX_PROCESSES,
        "{} processes were named, and a trace takes {MAX_PROCESSES}",
        pids.len()
    );
    ensure!(
        !pids.contains(&std::process::id()),
        "that pid is tracer's own; choose another process"
    );
    pids.iter()
        .map(|&pid| Process::open(pid).map(Arc::new))
        .collect()
}

fn common_namespace(pids: &[u32]) -> Result<Option<Namespace>> {
    let first = Namespace::for_tracing(pids.first().copied().unwrap_or(std::process::id()))?;
    for &pid in pids {
        ensure!(
            Namespace::for_tracing(pid)? == first,
            "the processes are in different pid namespaces; trace them one at a time, or from the host",
        );
    }
    Ok(first)
}

fn plan_processes(
    catalog: &mut Catalog,
    processes: Vec<Arc<Process>>,
    starting: bool,
) -> Result<Vec<(Arc<Process>, Layout)>> {
    let mut planned = Vec::new();
    for process in processes {
        let image = catalog.image(&process)?;
        let layout = catalog.lay_out(&process, image, starting)?;
        planned.push((process, layout));
    }
    if let Some((_, layout)) = planned.first() {
        catalog.require_matches_or_wait(&layout.image)?;
    }
    Ok(planned)
}
