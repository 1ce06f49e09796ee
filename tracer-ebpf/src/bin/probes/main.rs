//! The programs that tracer loads: one for every site, and a few that follow the target's threads.

#![no_std]
#![no_main]

mod arch;
mod budget;
mod frames;
mod hit;
mod inside;
mod maps;
mod processes;
mod threads;
mod watch;

use aya_ebpf::{
    macros::{perf_event, raw_tracepoint, uprobe},
    programs::{PerfEventContext, ProbeContext, RawTracePointContext},
};
use tracer_ebpf as _;

use crate::arch::Registers;

#[uprobe]
fn on_site(context: ProbeContext) -> u32 {
    hit::at_site(Registers::of(&context), false);
    0
}

/// Takes the place of `on_site` for phases and tallies, whose code would slow every load.
#[uprobe]
fn on_site_inside(context: ProbeContext) -> u32 {
    hit::at_site(Registers::of(&context), true);
    0
}

#[perf_event]
fn on_watchpoint(context: PerfEventContext) -> u32 {
    watch::slot_touched(Registers::of(&context));
    0
}

/// The kernel writes a sample out, with its copy of the stack, only if this returns nonzero.
/// aya's `perf_event` macro would always return zero.
#[unsafe(no_mangle)]
#[unsafe(link_section = "perf_event")]
extern "C" fn on_sample(_: *mut core::ffi::c_void) -> u32 {
    maps::shared().is_some_and(processes::is_traced).into()
}

#[raw_tracepoint]
fn sched_switch(context: RawTracePointContext) -> u32 {
    let is_runnable = maps::config!(switch_states) != 0
        && (context.arg::<u64>(0) & 1 != 0 || context.arg::<u32>(3) == 0);
    threads::switch(context.arg(1), context.arg(2), is_runnable);
    0
}

#[raw_tracepoint]
fn task_newtask(context: RawTracePointContext) -> u32 {
    processes::cloned(&context, context.arg(0), context.arg(1));
    0
}

#[raw_tracepoint]
fn sched_process_exec(context: RawTracePointContext) -> u32 {
    processes::executed(&context);
    0
}

#[raw_tracepoint]
fn signal_deliver(context: RawTracePointContext) -> u32 {
    processes::signalled(context.arg(0), context.arg(2));
    0
}

/// Also attached to `sched_process_free`: an exiting thread can still be switched out, which may
/// enter it again.
#[raw_tracepoint]
fn sched_process_exit(context: RawTracePointContext) -> u32 {
    threads::forget(context.arg(0));
    0
}
