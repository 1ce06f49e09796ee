//! Finds out what the kernel offers by trying it.

use std::{
    io,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use aya_obj::generated::{bpf_map_type, bpf_prog_type};
use perf_event_open_sys::bindings::HW_BREAKPOINT_W;

use super::{
    counters,
    sys::{self, Map, MapShape, Scope},
};

/// `r0 = 0`
const CLEAR_RESULT: [u8; 8] = [0xb7, 0, 0, 0, 0, 0, 0, 0];
/// `r0 = bpf_get_attach_cookie(r1)`
const GET_COOKIE: [u8; 8] = [0x85, 0, 0, 0, 174, 0, 0, 0];
const EXIT: [u8; 8] = [0x95, 0, 0, 0, 0, 0, 0, 0];

fn load(instruction: [u8; 8]) -> io::Result<()> {
    let program = aya_obj::copy_instructions(&[instruction, EXIT].concat());
    let program = program.expect("two whole instructions");
    let kind = (bpf_prog_type::BPF_PROG_TYPE_KPROBE, 0);
    sys::load_program("tracer_check", kind, &program, c"Dual MIT/GPL", &mut []).map(drop)
}

/// Loads an empty program of the kind that probes run.
pub fn programs() -> io::Result<()> {
    load(CLEAR_RESULT)
}

/// Loads a program that asks which probe ran it.
pub fn attach_cookies() -> io::Result<()> {
    load(GET_COOKIE)
}

/// Creates a ring buffer.
pub fn ring_buffers() -> io::Result<()> {
    let shape = MapShape {
        kind: bpf_map_type::BPF_MAP_TYPE_RINGBUF as u32,
        // A multiple of every page size.
        entries: 64 << 10,
        ..MapShape::default()
    };
    Map::create("tracer_check", shape, None).map(drop)
}

/// Watches a variable of tracer's own, and writes it.
pub fn watchpoints() -> io::Result<()> {
    static WATCHED: AtomicU64 = AtomicU64::new(0);
    let mut attributes = counters::breakpoint(WATCHED.as_ptr() as u64, 8, HW_BREAKPOINT_W);
    attributes.set_exclude_kernel(1);
    let event = sys::open_event(attributes, Scope::Thread(0))?;
    WATCHED.store(1, Relaxed);
    let mut count = [0; 8];
    rustix::io::read(&event, &mut count)?;
    match u64::from_ne_bytes(count) {
        1 => Ok(()),
        seen => Err(io::Error::other(format!("one write was counted as {seen}"))),
    }
}
