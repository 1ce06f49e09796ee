//! A BPF program that does nothing: the least that any tool pays for probing where the peers do.

use std::num::NonZeroU32;

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::programs::uprobe::UProbeScope;
use aya::programs::{ProbeKind, UProbe};

use crate::bench::caller::{Caller, Shape, Timing};
use crate::{ebpf, shell};

/// Times `shape` in a new target, with the program on its first instruction and on its return.
pub fn time(shape: Shape) -> Result<Timing> {
    let mut object = Ebpf::load_file(shell::workspace().join(ebpf::EMPTY))?;
    let program = object
        .program_mut("empty")
        .context("the object has no program `empty`")?;
    let entry: &mut UProbe = program.try_into()?;
    entry.load()?;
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
