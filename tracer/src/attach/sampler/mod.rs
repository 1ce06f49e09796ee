//! Takes snapshots of the target's threads on a sampling perf event.
//!
//! There is one event on each CPU, since events on threads would miss the short-lived ones. A BPF
//! program drops the samples of other processes before the kernel copies anything of them.

mod ring;
mod snapshot;

use std::{
    io,
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
};

use anyhow::{Context, Result, anyhow};
use perf_event_open_sys::{
    bindings::{self as perf, perf_event_attr},
    ioctls,
};

use self::ring::Ring;
pub use self::snapshot::{Access, Registers, Snapshot};
use super::{
    counters,
    kernel::Kernel,
    sys::{self, Scope},
};
use crate::metric::{Encoding, Event};

/// A ring has room for about this many samples with stacks. Each takes its full size there,
/// however little of the stack is in use.
const RING_SAMPLES: usize = 128;
const LEAST_RING_BYTES: usize = 512 << 10;
/// On machines with many CPUs the rings shrink toward this total.
const ALL_RINGS_BYTES: usize = 256 << 20;

/// How often to sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// Once in this many events, which for a clock are nanoseconds.
    Period(u64),
    /// About this often in a second on each CPU. The kernel keeps adjusting the period.
    Frequency(u64),
}

/// What to sample, and what a [`Snapshot`] holds.
#[derive(Clone, Debug)]
pub struct Sampling {
    /// What sets a sample off.
    pub event: Event,
    /// How often.
    pub pace: Pace,
    /// The most bytes of the stack to copy, up to [`Self::MAX_STACK_BYTES`].
    pub stack_bytes: u32,
    /// perf's `precise_ip`: from 0, for any skid, to 3, for none.
    pub precision: u8,
    /// Whether to ask for the [`Access`], which only some events know.
    pub accesses: bool,
}

impl Sampling {
    /// A record's size has 16 bits.
    pub const MAX_STACK_BYTES: u32 = 60 << 10;

    /// With as much of the stack as can be had.
    pub fn of_stacks(event: Event, pace: Pace) -> Self {
        Self {
            event,
            pace,
            stack_bytes: Self::MAX_STACK_BYTES,
            precision: 0,
            accesses: false,
        }
    }

    fn attributes(&self, encoding: &Encoding, ring_bytes: usize) -> perf_event_attr {
        let mut attributes = counters::attributes(&self.event, encoding);
        // The counters are pinned, and a sampler must not take a register from them.
        attributes.set_pinned(0);
        attributes.set_precise_ip(self.precision.into());
        attributes.set_use_clockid(1);
        attributes.clockid = libc::CLOCK_MONOTONIC;
        attributes.set_watermark(1);
        attributes.__bindgen_anon_2.wakeup_watermark = (ring_bytes / 8) as u32;
        let (Pace::Period(pace) | Pace::Frequency(pace)) = self.pace;
        attributes.__bindgen_anon_1.sample_period = pace;
        attributes.set_freq(matches!(self.pace, Pace::Frequency(_)).into());
        attributes.sample_type = self.fields();
        attributes.sample_regs_user = Registers::MASK;
        attributes.sample_stack_user = self.stack_bytes.min(Self::MAX_STACK_BYTES) & !7;
        attributes
    }

    fn open(&self, scope: Scope, cpu: u32, ring_bytes: usize) -> io::Result<OwnedFd> {
        let mut outcome = Err(io::Error::from_raw_os_error(libc::ENODEV));
        for encoding in self.event.encodings_on(cpu) {
            let attributes = self.attributes(encoding, ring_bytes);
            outcome = outcome.or_else(|_| sys::open_event(attributes, scope));
        }
        outcome
    }
}

/// Sampling events and their rings. They are off until [`Self::start`].
pub struct Sampler {
    sampling: Sampling,
    rings: Vec<Ring>,
    _filters: Vec<OwnedFd>,
    /// The samples so far that found their ring full.
    pub lost: u64,
}

impl Sampler {
    /// Samples the processes that are registered with `kernel`, on each CPU that has the event.
    pub fn of_processes(kernel: &Kernel, sampling: Sampling) -> Result<Self> {
        let cpus = counters::online_cpus()?;
        let ring_bytes = (sampling.stack_bytes as usize * RING_SAMPLES)
            .min(ALL_RINGS_BYTES / cpus.len().next_power_of_two())
            .max(LEAST_RING_BYTES)
            .next_power_of_two();
        let refusal = |error| {
            let why = counters::explain(&sampling.event, &error, &cpus);
            anyhow!("cannot sample {}: {why}", sampling.event.name)
        };
        let (mut events, mut lack) = (Vec::new(), io::Error::from_raw_os_error(libc::ENODEV));
        for &cpu in &cpus {
            match sampling.open(Scope::Cpu(cpu), cpu, ring_bytes) {
                Ok(event) => events.push(event),
                Err(error) if counters::is_lack(&error) => lack = error,
                Err(error) => return Err(refusal(error)),
            }
        }
        if events.is_empty() {
            return Err(refusal(lack));
        }
        let filter =
            |event: &OwnedFd| sys::link_event(kernel.program("on_sample"), event.try_clone()?, 0);
        let _filters = (events.iter().map(filter).collect::<io::Result<_>>())
            .with_context(|| format!("cannot filter the samples of {}", sampling.event.name))?;
        let rings = events.into_iter().map(|it| Ring::map(it, ring_bytes));
        let rings = rings.collect::<io::Result<_>>().context(
            "cannot lock the memory for samples; run tracer with sudo, or raise `ulimit -l`",
        )?;
        Ok(Self {
            sampling,
            rings,
            _filters,
            lost: 0,
        })
    }

    /// Samples some threads, with room for a few samples of each. One that has ended is left out.
    pub fn of_threads(tids: impl IntoIterator<Item = u32>, sampling: Sampling) -> Self {
        let bytes = LEAST_RING_BYTES / 4;
        let ring = |tid| Ring::map(sampling.open(Scope::Thread(tid), 0, bytes)?, bytes);
        Self {
            rings: tids.into_iter().flat_map(ring).collect(),
            sampling,
            _filters: Vec::new(),
            lost: 0,
        }
    }

    /// Switches the events on.
    pub fn start(&self) {
        for event in self.descriptors() {
            // SAFETY: no pointers.
            unsafe { ioctls::ENABLE(event.as_raw_fd(), 0) };
        }
    }

    /// Switches them off. The rings keep what they hold.
    pub fn stop(&self) {
        for event in self.descriptors() {
            // SAFETY: no pointers.
            unsafe { ioctls::DISABLE(event.as_raw_fd(), 0) };
        }
    }

    /// Each becomes readable when an eighth of its ring has filled.
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.rings.iter().map(AsFd::as_fd)
    }

    /// Takes all that the rings hold, one ring after the other.
    pub fn drain(&mut self, mut each: impl FnMut(&Snapshot)) {
        for ring in &mut self.rings {
            ring.drain(|kind, misc, body| match kind {
                perf::PERF_RECORD_SAMPLE => {
                    (self.sampling.parse(misc, body).iter()).for_each(&mut each)
                }
                perf::PERF_RECORD_LOST => self.lost += snapshot::lost(body).unwrap_or(0),
                _ => {}
            });
        }
    }
}
