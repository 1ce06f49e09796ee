//! The maps, and thin wrappers around the helpers that aya leaves raw.
//!
//! User space gives the sizes that depend on the machine or on the number of counters.

use core::cell::UnsafeCell;

use aya_ebpf::{
    Global,
    bindings::{BPF_F_MMAPABLE, bpf_map_def, bpf_map_type},
    cty::c_void,
    helpers::generated,
    macros::map,
    maps::{Array, HashMap, PerCpuArray, RingBuf},
};
use tracer_common::{
    BUCKETS, Config, Debt, Frame, MAX_COUNTERS, MAX_PROCESSES, MAX_SITES, MAX_THREADS,
    ProcessFlags, Shared, Site, Thread, WAYS,
};

/// What is kept for each CPU.
#[repr(C)]
pub struct Cpu {
    /// What the probes have taken from its budget.
    pub debt: Debt,
    /// Records written since the collector was last woken.
    pub unannounced: u64,
}

/// A map of a kind for which aya has no type that works without BTF.
#[repr(transparent)]
struct DescriptorArray(UnsafeCell<bpf_map_def>);

// SAFETY: programs only pass its address to helpers.
unsafe impl Sync for DescriptorArray {}

impl DescriptorArray {
    const fn new(type_: u32) -> Self {
        Self(UnsafeCell::new(bpf_map_def {
            type_,
            key_size: 4,
            value_size: 4,
            max_entries: 0,
            map_flags: 0,
            id: 0,
            pinning: 0,
        }))
    }
}

#[unsafe(no_mangle)]
static CONFIG: Global<Config> = Global::new(
    // SAFETY: the type is plain integers.
    unsafe { core::mem::zeroed() },
);

#[map]
static SHARED: Array<Shared> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
pub static SITES: Array<Site> = Array::with_max_entries(MAX_SITES as u32, 0);
#[map]
pub static FRAMES: Array<Frame> = Array::with_max_entries((BUCKETS * WAYS) as u32, 0);
/// By the address of the kernel's task, which the scheduler's tracepoints pass.
#[map]
pub static THREADS: HashMap<u64, Thread> = HashMap::with_max_entries(MAX_THREADS as u32, 0);
#[map]
pub static PROCESSES: HashMap<u32, ProcessFlags> =
    HashMap::with_max_entries(MAX_PROCESSES as u32, 0);
#[map]
static CPUS: PerCpuArray<Cpu> = PerCpuArray::with_max_entries(1, 0);
#[map]
pub static NOTICES: RingBuf = RingBuf::with_byte_size(1 << 17, 0);
/// A ring for each CPU.
#[map]
static RINGS: DescriptorArray = DescriptorArray::new(bpf_map_type::BPF_MAP_TYPE_ARRAY_OF_MAPS);
/// By counter, then by CPU.
#[map]
static COUNTERS: DescriptorArray =
    DescriptorArray::new(bpf_map_type::BPF_MAP_TYPE_PERF_EVENT_ARRAY);

/// Reads one field of the [`Config`]. The verifier knows its value.
macro_rules! config {
    ($field:ident) => {{
        let config = $crate::maps::config_address();
        // SAFETY: the loader filled it in before it froze the map.
        unsafe { (&raw const (*config).$field).read_volatile() }
    }};
}
pub(crate) use config;

#[inline(always)]
pub fn config_address() -> *const Config {
    (&raw const CONFIG).cast()
}

/// The indices of the perf events in use.
#[inline(always)]
pub fn events() -> impl Iterator<Item = usize> {
    (0..config!(events) as usize).map(|index| index % MAX_COUNTERS)
}

/// Those of the tallies, which come after them.
#[inline(always)]
pub fn tallies() -> impl Iterator<Item = usize> {
    (config!(events) as usize..config!(counters) as usize).map(|index| index % MAX_COUNTERS)
}

#[inline(always)]
pub fn shared() -> Option<&'static Shared> {
    SHARED.get(0)
}

/// This CPU's state. A uprobe program can be preempted by another, which costs at most one
/// update of figures that need not be exact.
#[inline(always)]
pub fn this_cpu() -> Option<&'static mut Cpu> {
    // SAFETY: the program cannot migrate, and map values outlive it.
    CPUS.get_ptr_mut(0).map(|cpu| unsafe { &mut *cpu })
}

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper takes no arguments.
    unsafe { generated::bpf_ktime_get_ns() }
}

#[inline(always)]
pub fn cpu_number() -> u32 {
    // SAFETY: the helper takes no arguments.
    unsafe { generated::bpf_get_smp_processor_id() }
}

#[inline(always)]
pub fn ring_of(cpu: u32) -> Option<*mut c_void> {
    // SAFETY: the key is a `u32`, as declared.
    let ring =
        unsafe { generated::bpf_map_lookup_elem(RINGS.0.get().cast(), (&raw const cpu).cast()) };
    (!ring.is_null()).then_some(ring)
}

/// A counter's value on this CPU. The events are pinned, so one that is not running fails with
/// `EBUSY` instead of giving a frozen value. `bpf_perf_event_read_value` would add nothing, and
/// some kernels refuse it here.
#[inline(always)]
pub fn read_counter(counter: usize, cpu: u32) -> Option<u64> {
    let index = counter as u32 * config!(cpus) + cpu;
    // SAFETY: the map is a perf event array, and the helper checks the index.
    let value = unsafe { generated::bpf_perf_event_read(COUNTERS.0.get().cast(), index.into()) };
    (value < -4095i64 as u64).then_some(value)
}
