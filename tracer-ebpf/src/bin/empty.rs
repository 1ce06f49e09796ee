//! A probe that does nothing: the floor under every tracer in the benchmarks.

#![no_std]
#![no_main]

use aya_ebpf::{macros::uprobe, programs::ProbeContext};
use tracer_ebpf as _;

#[uprobe]
fn empty(_: ProbeContext) -> u32 {
    0
}
