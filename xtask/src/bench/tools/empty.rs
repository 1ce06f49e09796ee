//! A BPF program that does nothing: the least that any tool pays for probing where the peers do.

use std::num::NonZeroU32;

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::programs::uprobe::{UProbeAttachLocation, UProbeScope};
use aya::programs::{ProbeKind, RawTracePoint, UProbe};

use super::Function;
use crate::bench::caller::{Caller, Shape, Timing};
use crate::{ebpf, shell};

fn load() -> Result<Ebpf> {
    Ok(Ebpf::load_file(shell::workspace().join(ebpf::EMPTY))?)
}

fn program(object: &mut Ebpf) -> Result<&mut UProbe> {
    let program: &mut UProbe = object
        .program_mut("empty")
        .context("the object has no program `empty`")?
        .try_into()?;
    program.load()?;
    Ok(program)
}

/// Runs `work` with the program on a function's first instruction, and at these offsets from it.
pub fn on_offsets<T>(
    function: &Function,
    offsets: &[u64],
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let mut object = load()?;
    let (program, scope) = (
        program(&mut object)?,
        UProbeScope::OneProcess(function.pid.try_into()?),
    );
    for &offset in offsets.iter().filter(|&&offset| offset != 0).chain(&[0]) {
        program.attach(
            UProbeAttachLocation::SymbolOffset(function.symbol, offset),
            &function.file,
            scope,
        )?;
    }
    work()
}

/// Runs `work` with such a program on the scheduler's tracepoint.
pub fn on_switches<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let mut object = load()?;
    let program: &mut RawTracePoint = object
        .program_mut("empty_tracepoint")
        .context("the object has no program `empty_tracepoint`")?
        .try_into()?;
    program.load()?;
    program.attach("sched_switch")?;
    work()
}

/// Times `shape` in a new target, with the program on its first instruction and on its return.
pub fn time(shape: Shape) -> Result<Timing> {
    let mut object = load()?;
    let entry = program(&mut object)?;
    // SAFETY: the program was loaded as a uprobe just above, and a return probe has the same type.
    let mut exit =
        unsafe { UProbe::from_program_info(entry.info()?, "empty".into(), ProbeKind::Return) }?;

    let mut caller = Caller::start()?;
    let pid = NonZeroU32::try_from(caller.pid())?;
    for probe in [entry, &mut exit] {
        probe.attach(shape.symbol, caller.program(), UProbeScope::OneProcess(pid))?;
    }
    caller.time(shape)
}
