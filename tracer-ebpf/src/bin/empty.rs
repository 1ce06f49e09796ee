//! Programs that do nothing: the floor under every tracer in the benchmarks.

#![no_std]
#![no_main]

use aya_ebpf::{
    macros::{raw_tracepoint, uprobe},
    programs::{ProbeContext, RawTracePointContext},
};
use tracer_ebpf as _;

#[uprobe]
fn empty(_: ProbeContext) -> u32 {
    0
}

#[raw_tracepoint]
fn empty_tracepoint(_: RawTracePointContext) -> u32 {
    0
}
