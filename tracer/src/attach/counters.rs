//! Opens the perf events that the programs read.
//!
//! BPF cannot read an inherited event, and per-thread events would miss short-lived threads. So
//! each event is pinned on each CPU, and the scheduler's tracepoint keeps the threads' shares apart.

use std::{
    io,
    os::fd::{AsRawFd, OwnedFd},
};

use anyhow::{Context, Result, bail, ensure};
use perf_event_open_sys::bindings::{self as perf, perf_event_attr};
use tracer_common::MAX_COUNTERS;

use super::sys::{self, Map, Scope};
use crate::metric::{Event, Source};

/// The open events, and the default ones that this machine lacks.
#[derive(Default)]
pub struct Counters {
    open: Vec<(Event, Vec<(u32, OwnedFd)>)>,
    /// Each default counter that is missing, and why.
    pub unavailable: Vec<(String, String)>,
}

impl Counters {
    /// Opens the events that were asked for, all of which must exist, or else the defaults.
    pub fn open(asked: Option<&[Event]>) -> Result<Self> {
        let events = asked.map_or_else(Event::defaults, <[Event]>::to_vec);
        ensure!(
            events.len() <= MAX_COUNTERS,
            "{} events were asked for, and a trace takes {MAX_COUNTERS}; split them over two runs",
            events.len(),
        );
        let cpus = aya::util::online_cpus()
            .map_err(|(path, error)| anyhow::Error::new(error).context(path))?;
        let mut counters = Self::default();
        for event in events {
            let opened = cpus
                .iter()
                .map(|&cpu| Ok((cpu, sys::open_event(attributes(&event), Scope::Cpu(cpu))?)));
            match opened.collect::<io::Result<_>>() {
                Ok(descriptors) => counters.open.push((event, descriptors)),
                Err(error) if asked.is_some() => {
                    bail!(
                        "cannot count {}: {}; leave it out of -e",
                        event.name,
                        explain(&event, &error)
                    )
                }
                Err(error) => counters
                    .unavailable
                    .push((event.name.clone(), explain(&event, &error))),
            }
        }
        Ok(counters)
    }

    /// The open events, in the order of a record's counters.
    pub fn events(&self) -> impl Iterator<Item = &Event> {
        self.open.iter().map(|(event, _)| event)
    }

    pub(super) fn len(&self) -> usize {
        self.open.len()
    }

    pub(super) fn hand_over(&self, map: &Map, cpus: u32) -> Result<()> {
        for (index, (event, descriptors)) in self.open.iter().enumerate() {
            for (cpu, descriptor) in descriptors {
                map.set(
                    index as u32 * cpus + cpu,
                    &descriptor.as_raw_fd().to_ne_bytes(),
                )
                .with_context(|| format!("BPF programs cannot read {}", event.name))?;
            }
        }
        Ok(())
    }
}

/// The attributes for a debug register.
pub(super) fn breakpoint(address: u64, length: u64, access: u32) -> perf_event_attr {
    let mut attributes = perf_event_attr {
        type_: perf::PERF_TYPE_BREAKPOINT,
        bp_type: access,
        ..Default::default()
    };
    attributes.__bindgen_anon_3.bp_addr = address;
    attributes.__bindgen_anon_4.bp_len = length;
    attributes
}

fn attributes(event: &Event) -> perf_event_attr {
    let counting = |type_, config: u32| perf_event_attr {
        type_,
        config: config.into(),
        ..Default::default()
    };
    let mut attributes = match event.source {
        Source::Hardware(config) => counting(perf::PERF_TYPE_HARDWARE, config),
        Source::Software(config) => counting(perf::PERF_TYPE_SOFTWARE, config),
        Source::Breakpoint {
            address,
            length,
            access,
        } => breakpoint(address, length, access),
    };
    attributes.set_pinned(1);
    attributes.set_exclude_user((!event.user).into());
    attributes.set_exclude_kernel((!event.kernel).into());
    attributes.set_exclude_hv((event.user != event.kernel).into());
    attributes
}

fn explain(event: &Event, error: &io::Error) -> String {
    let has_pmu = || sys::open_event(attributes(&Event::defaults()[0]), Scope::Thread(0)).is_ok();
    match (&event.source, error.raw_os_error().unwrap_or(0)) {
        (_, libc::EACCES | libc::EPERM) => {
            "kernel.perf_event_paranoid forbids it without CAP_SYS_ADMIN".into()
        }
        (Source::Hardware(_), _) if !has_pmu() => {
            "this machine exposes no hardware counters, like most virtual ones".into()
        }
        (Source::Hardware(_), libc::ENOENT | libc::EOPNOTSUPP | libc::EINVAL) => {
            "this CPU has no such counter".into()
        }
        (Source::Breakpoint { .. }, libc::ENOSPC) => {
            "the CPU's debug registers are all in use".into()
        }
        (Source::Breakpoint { .. }, libc::EINVAL) => {
            "the address must be a multiple of the length, and x86 watches `w` or `rw` but not `r`"
                .into()
        }
        _ => error.to_string(),
    }
}
