//! Sets a trace up, and runs its threads to their end.

use std::{path::Path, process::Child, sync::Arc, thread, time::SystemTime};

use anyhow::{Result, ensure};
use tracer_common::MAX_PROCESSES;

use super::{
    Layout, Request, Search, Target,
    catalog::{Catalog, require_probes},
    contention::Watcher,
    family::{Family, Origin, refuse_debugged},
    launch,
    outbox::Outbox,
    probes::Probes,
    profile::Profiler,
    reader::Reader,
    signals,
    supervisor::Supervisor,
};
use crate::{
    attach::{self, Calibration, Closer, Counters, Kernel, SiteTable, preflight},
    collect::{Host, Setup, Sink},
    metric::Metric,
    target::{Namespace, Process},
    timing::timed,
};

/// Processes, each with its probes.
type Planned = Vec<(Arc<Process>, Layout)>;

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
    let descriptors = preflight::raise_descriptor_limit();
    let processes = open_traceable(request.pids())?;
    let namespace = common_namespace(request.pids())?;
    let mut catalog = Catalog::new(&request.names);
    let (planned, kernel) = plan_and_load(request, &mut catalog, processes, namespace)?;
    let (mut table, mut closer) = (SiteTable::default(), Closer::default());
    let calibration = timed("calibrate", || {
        attach::calibrate(&kernel, &mut table, &mut closer)
    })?;

    let limits = request.shared_limits();
    let profiler = request.profiling.as_ref().map(|profiling| {
        timed("open the sampler", || {
            Profiler::open(&kernel, profiling, limits.budget, request.is_whole())
        })
    });
    let profiler = profiler.transpose()?;
    observer.setup(&setup(request, &kernel, &calibration))?;
    let watcher =
        (request.contention.as_ref()).map(|search| open_watcher(&kernel, search, &planned));
    let watcher = watcher.transpose()?;

    let (origin, child) = match &request.target {
        Target::Processes(_) => (Origin::attached(planned, namespace.is_some())?, None),
        Target::Command(command) => {
            let child = launch::launch(&kernel, command, descriptors, request.flags())?;
            (
                Origin::Launched(Arc::new(Process::open(child.id())?)),
                Some(child),
            )
        }
    };
    let mut reader = Reader::new(&kernel, calibration, profiler, child.is_none(), observer)?;
    reader.watcher = watcher;
    let (outbox, inbox) = Outbox::new();
    for note in kernel.counters.notes() {
        outbox.note(note);
    }
    if origin.ids_differ() {
        outbox.note("Thread ids are those of the target's own pid namespace.");
    }
    let mut probes = Probes::new(kernel, outbox, table, closer, origin.ids_differ());
    probes.look_inside = request.names.inside.needs_probes();
    let family = Family::new(catalog, origin, request.flags());
    let (supervisor, remote) = Supervisor::new(probes, family, limits)?;

    let mut thread = None;
    let read = reader.run(remote, inbox, || {
        thread = Some(thread::spawn(|| supervisor.run()))
    });
    let read = read.and_then(|()| timed("write the report", || observer.finish()));
    if let Some(thread) = thread {
        timed("wait for the kernel to let go", || thread.join())
            .expect("the thread does not panic")?;
    }
    read?;
    if child.is_some() {
        signals::restore_signals();
    }
    Ok(child)
}

/// Opens processes that tracer has the right to trace, and that no debugger holds.
fn open_traceable(pids: &[u32]) -> Result<Vec<Arc<Process>>> {
    // A mistyped pid is worth hearing of before a missing privilege is.
    if (pids.iter()).all(|pid| Path::new(&format!("/proc/{pid}")).exists()) {
        preflight::check()?;
    }
    let processes = open_processes(pids)?;
    processes.iter().try_for_each(|it| refuse_debugged(it))?;
    Ok(processes)
}

/// The two take about as long, and so run side by side.
fn plan_and_load(
    request: &Request,
    catalog: &mut Catalog,
    processes: Vec<Arc<Process>>,
    namespace: Option<Namespace>,
) -> Result<(Planned, Arc<Kernel>)> {
    let load = || {
        let counters = timed("open the counters", || {
            Counters::open(request.events.as_deref())
        })?;
        timed("load the BPF programs", || {
            Kernel::load(counters, request.settings(namespace))
        })
    };
    let (planned, kernel) = thread::scope(|scope| {
        let kernel = scope.spawn(load);
        let planned = timed("find and plan the functions, meanwhile", || {
            plan_processes(catalog, processes, false)
        });
        (planned, kernel.join().expect("the thread does not panic"))
    });
    let planned = planned?;
    require_probes(planned.iter().map(|(_, layout)| layout))?;
    Ok((planned, Arc::new(kernel?)))
}

fn setup(request: &Request, kernel: &Kernel, calibration: &Calibration) -> Setup {
    let mut metrics = Metric::all(kernel.counters.events());
    metrics.extend(
        request
            .names
            .inside
            .tallies()
            .into_iter()
            .map(Metric::tally),
    );
    Setup {
        tracer: env!("CARGO_PKG_VERSION").into(),
        machine: Host::this(),
        started_at: humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
        metrics,
        unavailable: kernel.counters.unavailable.clone(),
        jitter: calibration.jitter,
        hit_times: calibration.hit_times(),
        budget: request.limits.budget,
    }
}

fn open_watcher(kernel: &Kernel, search: &Search, planned: &Planned) -> Result<Watcher> {
    let mut watcher = Watcher::open(kernel, search)?;
    for (_, layout) in planned {
        watcher.find(&layout.image);
    }
    watcher.require_matches()?;
    Ok(watcher)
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
) -> Result<Planned> {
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
