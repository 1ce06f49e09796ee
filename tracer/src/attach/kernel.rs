//! tracer's part of the kernel: its maps, its programs, and the tracepoints that follow threads.

use std::{
    ffi::CStr,
    os::fd::{AsFd, OwnedFd},
};

use anyhow::{Context, Result, ensure};
use aya::maps::{MapData, RingBuf};

use memmap2::{MmapOptions, MmapRaw};
use rustix::time::{ClockId, clock_gettime};
use tracer_common::{Call, Config, Gate, MAX_COUNTERS, ProcessFlags, Shared, Thread, Truncated};

use super::{
    counters::Counters,
    load::{Loaded, load},
    preflight,
    sys::{self, Map},
};
use crate::target::Namespace;

/// Each program on a tracepoint, and where it goes.
const TRACEPOINTS: [(&str, &CStr); 6] = [
    ("sched_process_exit", c"sched_process_free"),
    ("sched_process_exit", c"sched_process_exit"),
    ("sched_process_exec", c"sched_process_exec"),
    ("task_newtask", c"task_newtask"),
    ("signal_deliver", c"signal_deliver"),
    ("sched_switch", c"sched_switch"),
];

/// A ring's size. It holds about 40 ms of the calls of a CPU that does nothing else.
const RING_BYTES: u32 = 4 << 20;
/// On machines with many CPUs the rings shrink toward this total, down to an eighth of their size.
const ALL_RINGS_BYTES: u32 = 64 << 20;

/// What the programs are loaded for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Settings {
    /// The pid namespace in which the programs give ids, unless it is the initial one.
    pub namespace: Option<Namespace>,
    /// Whether there is an overhead budget.
    pub budgeted: bool,
    /// Whether records carry their thread's name.
    pub thread_names: bool,
    /// The counters that probes add to, which come after the perf events.
    pub tallies: usize,
    /// Whether calls are split into phases.
    pub phases: bool,
}

/// A ring that the kernel writes and user space reads.
pub type Ring = RingBuf<MapData>;

/// The loaded programs and their maps. Dropping it removes them.
pub struct Kernel {
    /// The perf events that the programs read.
    pub counters: Counters,
    pub(super) tallies: usize,
    /// Whether one link holds many probes. Otherwise each is a perf event, and slow to remove.
    pub multi_links: bool,
    loaded: Loaded,
    shared: MmapRaw,

    _tracepoints: Vec<OwnedFd>,
}

impl Kernel {
    /// Loads the programs. They see nothing until a process is registered and probes are attached.
    pub fn load(counters: Counters, settings: Settings) -> Result<Self> {
        let cpus = aya::util::nr_cpus()
            .map_err(|(path, error)| anyhow::Error::new(error).context(path))?
            as u32;
        let ring_bytes =
            (ALL_RINGS_BYTES / cpus.next_power_of_two()).clamp(RING_BYTES / 8, RING_BYTES);
        let all_counters = counters.len() + settings.tallies;
        ensure!(
            all_counters <= MAX_COUNTERS,
            "the events and counts make {all_counters} counters, and a trace takes {MAX_COUNTERS}; split them over two runs"
        );
        let faults = counters
            .events()
            .enumerate()
            .filter(|(_, event)| event.counts_minor_faults());
        let config = Config {
            namespace_device: settings.namespace.map_or(0, |it| it.device),
            namespace_inode: settings.namespace.map_or(0, |it| it.inode),
            counters: all_counters as u32,
            events: counters.len() as u32,
            phases: settings.phases.into(),
            cpus,
            fault_counters: faults.map(|(index, _)| 1 << index).sum(),
            records_per_wakeup: ring_bytes / 8 / Call::size_with(all_counters) as u32,
            thread_names: settings.thread_names.into(),
            budgeted: settings.budgeted.into(),
            switch_states: preflight::tells_preemption().into(),
            padding: 0,
        };
        let multi_links = preflight::has_multi_links();
        let loaded = load(&config, ring_bytes, multi_links)?;
        let shared = MmapOptions::new()
            .len(size_of::<Shared>())
            .map_raw(&loaded.maps["SHARED"].as_fd())?;
        let tracepoints = TRACEPOINTS.iter().map(|(program, name)| {
            sys::link_tracepoint(&loaded.programs[*program], name)
                .with_context(|| format!("cannot attach to the kernel's tracepoint {name:?}"))
        });
        let _tracepoints = tracepoints.collect::<Result<_>>()?;
        let kernel = Self {
            counters,
            tallies: settings.tallies,
            multi_links,
            loaded,
            shared,
            _tracepoints,
        };
        let control = &kernel.shared().control;
        kernel
            .counters
            .hand_over(kernel.map("COUNTERS"), cpus, control)?;
        Ok(kernel)
    }

    /// Keeps the counters running and taking turns. It is due about every 100 ms.
    pub fn tend_counters(&self) {
        self.counters.tick(&self.shared().control);
    }

    pub(super) fn map(&self, name: &str) -> &Map {
        &self.loaded.maps[name]
    }

    pub(super) fn program(&self, name: &str) -> &OwnedFd {
        &self.loaded.programs[name]
    }

    /// The memory that the programs and user space share.
    pub fn shared(&self) -> &Shared {
        // SAFETY: the mapping is page-aligned, has that size and lives as long as `self`. The
        // programs change only its atomics.
        unsafe { &*self.shared.as_ptr().cast() }
    }

    /// The rings of [`Call`]s, one for each CPU. Each can have only one reader at a time.
    pub fn call_rings(&self) -> Result<Vec<Ring>> {
        self.loaded.rings.iter().map(open_ring).collect()
    }

    /// The ring of [`Notice`](tracer_common::Notice)s.
    pub fn notice_ring(&self) -> Result<Ring> {
        open_ring(self.map("NOTICES"))
    }

    /// What the programs log under `-v`. aya-log finds its ring by id, which needs `CAP_SYS_ADMIN`.
    pub fn logger(&self) -> Result<aya_log::EbpfLogger<&'static dyn log::Log>> {
        let program = sys::program_id(self.program("task_newtask"))?;
        Ok(aya_log::EbpfLogger::init_from_id(program)?)
    }

    /// Sets which calls of a function open frames.
    pub fn set_gate(&self, function: u16, gate: Gate) {
        self.shared().functions[usize::from(function)]
            .gate
            .set(gate.0);
    }

    /// Makes a process known by its id in the programs' namespace, or changes its flags.
    /// Allocates nothing, so it may run between `fork` and `exec`.
    pub fn register(&self, pid: u32, flags: ProcessFlags) -> std::io::Result<()> {
        self.shared().processes.count_of(pid.into()).set(1);
        self.map("PROCESSES").set(pid, bytemuck::bytes_of(&flags))
    }

    /// The flags of a registered process.
    pub fn flags_of(&self, pid: u32) -> ProcessFlags {
        self.map("PROCESSES").get(pid).unwrap_or_default()
    }

    /// The registered processes.
    pub fn registered(&self) -> Vec<u32> {
        self.map("PROCESSES").keys()
    }

    /// Forgets a process.
    pub fn unregister(&self, pid: u32) {
        self.map("PROCESSES").remove(pid);
    }

    /// The live threads that the programs follow.
    pub fn threads(&self) -> Vec<Thread> {
        self.map("THREADS").values()
    }
}

fn open_ring(map: &Map) -> Result<Ring> {
    let data = MapData::from_fd(map.as_fd().try_clone_to_owned()?)?;
    Ok(aya::maps::Map::RingBuf(data).try_into()?)
}

/// The time on the programs' clock, in nanoseconds.
pub fn now() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
