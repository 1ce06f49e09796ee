//! Loads the embedded BPF object.
//!
//! aya-obj parses and relocates it. The maps and programs are created here, because aya's loader
//! cannot ask for `uprobe_multi`, and spends longer on the kernel's BTF than tracer does on all else.

use std::{
    collections::HashMap,
    io,
    os::fd::{AsFd, AsRawFd, OwnedFd},
    thread,
};

use anyhow::{Context, Result, anyhow};
use aya_obj::{
    EbpfSectionKind, Object, ProgramSection,
    generated::{bpf_attach_type, bpf_map_type, bpf_prog_type},
};
use procfs::KernelVersion;
use tracer_common::{Config, Frame, Site, Thread, Truncated};

use super::sys::{self, Map, MapShape};

const BPF_F_NO_PREALLOC: u32 = 1;

/// The ELF parser needs its input aligned.
#[cfg(target_arch = "x86_64")]
static OBJECT: &[u8] = aya::include_bytes_aligned!("../../bpf/probes-x86_64.o");
#[cfg(target_arch = "aarch64")]
static OBJECT: &[u8] = aya::include_bytes_aligned!("../../bpf/probes-aarch64.o");

/// The maps and the programs, by their names in the BPF source.
pub struct Loaded {
    pub maps: HashMap<String, Map>,
    pub programs: HashMap<String, OwnedFd>,
    /// The rings of calls, by CPU.
    pub rings: Vec<Map>,
}

/// With `multi`, the program for sites takes `uprobe_multi` links.
pub fn load(config: &Config, ring_bytes: u32, multi: bool) -> Result<Loaded> {
    let mut object = Object::parse(OBJECT)?;
    // Only `-v` reads the programs' log. Without it, the verifier skips the code that writes it.
    let is_verbose = log::log_enabled!(log::Level::Debug);
    let log_level = [if is_verbose {
        log::max_level()
    } else {
        log::LevelFilter::Off
    } as u8];
    object.patch_map_data(HashMap::from([
        ("CONFIG", (bytemuck::bytes_of(config), true)),
        (aya_log::LEVEL, (&log_level[..], true)),
    ]))?;

    let definitions = std::mem::take(&mut object.maps);
    let mut maps = HashMap::new();
    for (name, definition) in &definitions {
        let map = create_map(name, definition, config);
        maps.insert(
            name.clone(),
            map.with_context(|| format!("cannot create the BPF map {name}"))?,
        );
    }
    let text = object
        .functions
        .keys()
        .map(|&(section, _)| section)
        .collect();
    let descriptors = (definitions.iter())
        .map(|(name, definition)| (name.as_str(), maps[name].as_fd().as_raw_fd(), definition));
    object.relocate_maps(descriptors, &text)?;
    object.relocate_calls(&text)?;

    // The verifier works while the kernel clears the rings, and waits out a grace period for them.
    let (programs, rings) = thread::scope(|scope| {
        let rings = scope.spawn(|| {
            let rings = (0..config.cpus).map(|_| create_ring(ring_bytes));
            let rings = rings.collect::<io::Result<Vec<_>>>()?;
            maps["RINGS"].set_descriptors(&rings).map(|()| rings)
        });
        let programs = load_programs(&object, config, multi);
        (programs, rings.join().expect("the thread does not panic"))
    });
    Ok(Loaded {
        maps,
        programs: programs?,
        rings: rings.context("cannot create the BPF ring buffers")?,
    })
}

/// Loads them all at once, and of the two programs for sites only the one that is needed.
fn load_programs(
    object: &Object,
    config: &Config,
    multi: bool,
) -> Result<HashMap<String, OwnedFd>> {
    let unused = if config.looks_inside() {
        "on_site"
    } else {
        "on_site_inside"
    };
    thread::scope(|scope| {
        let names = object.programs.keys().filter(|name| *name != unused);
        let loading = Vec::from_iter(names.map(|name| {
            scope.spawn(move || {
                Ok((
                    name.replace("_inside", ""),
                    load_program(object, name, multi)?,
                ))
            })
        }));
        (loading.into_iter())
            .map(|thread| thread.join().expect("the thread does not panic"))
            .collect()
    })
}

fn create_ring(bytes: u32) -> io::Result<Map> {
    let shape = MapShape {
        kind: bpf_map_type::BPF_MAP_TYPE_RINGBUF as u32,
        entries: bytes,
        ..MapShape::default()
    };
    Map::create("CALLS", shape, None)
}

fn create_map(name: &str, definition: &aya_obj::Map, config: &Config) -> Result<Map> {
    let mut shape = MapShape {
        kind: definition.map_type(),
        key_size: definition.key_size(),
        value_size: definition.value_size(),
        entries: definition.max_entries(),
        flags: definition.map_flags(),
    };
    let counters = config.counters as usize;
    let mut model = None;
    match name {
        "FRAMES" => shape.value_size = Frame::size_with(counters) as u32,
        "THREADS" => {
            shape.value_size = Thread::size_with(counters) as u32;
            // Filling it in advance takes a tenth of the start-up. Since 6.1 any program may allocate.
            let allocates = KernelVersion::current()? >= KernelVersion::new(6, 1, 0);
            shape.flags = if allocates { BPF_F_NO_PREALLOC } else { 0 };
        }
        "SITES" if !config.looks_inside() => shape.value_size = Site::PLAIN_SIZE as u32,
        "RINGS" => {
            shape.entries = config.cpus;
            model = Some(create_ring(rustix::param::page_size() as u32)?);
        }
        "COUNTERS" => shape.entries = (config.counters * config.cpus).max(1),
        _ => {}
    }

    let map = Map::create(name, shape, model.as_ref())?;
    if definition.section_kind() == EbpfSectionKind::Rodata {
        map.set(0u32, definition.data())?;
        map.freeze()?;
    }
    Ok(map)
}

fn load_program(object: &Object, name: &str, multi: bool) -> Result<OwnedFd> {
    let program = &object.programs[name];
    let kind = match program.section {
        ProgramSection::RawTracePoint => (bpf_prog_type::BPF_PROG_TYPE_RAW_TRACEPOINT, 0),
        ProgramSection::PerfEvent => (bpf_prog_type::BPF_PROG_TYPE_PERF_EVENT, 0),
        _ if multi => (
            bpf_prog_type::BPF_PROG_TYPE_KPROBE,
            bpf_attach_type::BPF_TRACE_UPROBE_MULTI as u32,
        ),
        _ => (bpf_prog_type::BPF_PROG_TYPE_KPROBE, 0),
    };
    let instructions = &object.functions[&program.function_key()].instructions;
    let load = |log: &mut [u8]| sys::load_program(name, kind, instructions, &program.license, log);
    load(&mut []).map_err(|error| {
        let mut log = vec![0; 1 << 24];
        let _ = load(&mut log);
        let log = String::from_utf8_lossy(&log);
        // Text of paths that passed can remain after the end.
        let log = log.split('\0').next().unwrap_or_default();
        log::debug!("the verifier says:\n{log}");
        let reason = log.lines().rev().find(|line| !line.starts_with("processed ")).unwrap_or_default();
        anyhow!("the kernel refused the BPF program {name}: {error}: {reason}; -v shows the verifier's log")
    })
}
