//! One event, open on every CPU that can count it.

use std::{
    hint::black_box,
    io,
    os::fd::{AsRawFd, OwnedFd},
    sync::Arc,
};

use perf_event_open_sys::{
    bindings::{self as perf, perf_event_attr},
    ioctls,
};
use rustix::thread::{CpuSet, sched_setaffinity};

use crate::{
    attach::sys::{self, Scope},
    metric::{Encoding, Event, Source},
};

pub struct Counter {
    pub event: Event,
    /// By CPU. A breakpoint holds its register even while it is off, so those that take turns
    /// share their descriptors.
    pub descriptors: Arc<[(u32, OwnedFd)]>,
}

impl Counter {
    /// Opens it switched off, and leaves out a CPU that has gone offline or is of a type without it.
    pub fn open(event: &Event, cpus: &[u32]) -> io::Result<Self> {
        let mut descriptors = Vec::new();
        let mut lack = io::Error::from_raw_os_error(libc::ENODEV);
        for &cpu in cpus {
            for encoding in event.encodings_on(cpu) {
                match sys::open_event(attributes(event, encoding), Scope::Cpu(cpu)) {
                    Ok(descriptor) => {
                        descriptors.push((cpu, descriptor));
                        break;
                    }
                    Err(error) if is_lack(&error) => lack = error,
                    Err(error) => return Err(error),
                }
            }
        }
        if descriptors.is_empty() {
            return Err(lack);
        }
        Ok(Self {
            event: event.clone(),
            descriptors: descriptors.into(),
        })
    }

    pub fn cpus(&self) -> impl Iterator<Item = u32> {
        self.descriptors.iter().map(|(cpu, _)| *cpu)
    }

    pub fn shares_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.descriptors, &other.descriptors)
    }

    /// Whether its register can be pointed at `event`. The kernel lets only the place change, and
    /// Arm keeps its registers for code apart from those for data.
    pub fn can_lend_to(&self, event: &Event) -> bool {
        let shape = |event: &Event| {
            let for_code = event
                .encodings_on(0)
                .any(|it| it.access == perf::HW_BREAKPOINT_X);
            (event.source, event.user, event.kernel, for_code)
        };
        event.source == Source::Breakpoint && shape(&self.event) == shape(event)
    }

    /// Switches it on, also out of the error state of a pinned event that found no room.
    pub fn start(&self) -> io::Result<()> {
        let check = |result| match result {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        };
        for (cpu, descriptor) in self.descriptors.iter() {
            let is_shared = Arc::strong_count(&self.descriptors) > 1;
            if let Some(encoding) = self.event.encodings_on(*cpu).find(|_| is_shared) {
                let mut attributes = attributes(&self.event, encoding);
                // SAFETY: the kernel reads no more of the attributes than their `size`.
                check(unsafe {
                    ioctls::MODIFY_ATTRIBUTES(descriptor.as_raw_fd(), &raw mut attributes)
                })?;
            }
            // SAFETY: no pointers.
            check(unsafe { ioctls::ENABLE(descriptor.as_raw_fd(), 0) })?;
        }
        Ok(())
    }

    pub fn stop(&self) {
        for (_, descriptor) in self.descriptors.iter() {
            // SAFETY: no pointers.
            unsafe { ioctls::DISABLE(descriptor.as_raw_fd(), 0) };
        }
    }

    /// Its count over all CPUs. A pinned event that has lost its register reads as an empty file.
    pub fn total(&self) -> Option<u64> {
        self.descriptors
            .iter()
            .try_fold(0u64, |sum, (_, descriptor)| {
                let mut value = [0; 8];
                let is_whole = rustix::io::read(descriptor, &mut value) == Ok(value.len());
                is_whole.then(|| sum.wrapping_add(u64::from_ne_bytes(value)))
            })
    }

    /// Whether it stands still while one of its CPUs works in both modes. It must be off, and is
    /// left so.
    pub fn stays_at_zero(&self) -> bool {
        let started = self.start().is_ok();
        let work = || {
            let arrived = move_to(self.cpus());
            for step in 0..1000 {
                black_box(step);
            }
            black_box(rustix::process::getppid());
            arrived
        };
        let worked = std::thread::scope(|scope| scope.spawn(work).join());
        let total = self.total();
        self.stop();
        started && worked.unwrap_or(false) && total == Some(0)
    }
}

/// Confines the calling thread to `cpus`, if it may run on any of them.
pub fn move_to(cpus: impl Iterator<Item = u32>) -> bool {
    let mut set = CpuSet::new();
    cpus.map(|cpu| cpu as usize)
        .filter(|&cpu| cpu < CpuSet::MAX_CPU)
        .for_each(|cpu| set.set(cpu));
    sched_setaffinity(None, &set).is_ok()
}

pub fn is_lack(error: &io::Error) -> bool {
    matches!(
        error.raw_os_error(),
        Some(libc::ENODEV | libc::ENOENT | libc::EOPNOTSUPP | libc::EINVAL)
    )
}

/// The attributes for a debug register.
pub fn breakpoint(address: u64, length: u64, access: u32) -> perf_event_attr {
    encode(&Encoding {
        kind: perf::PERF_TYPE_BREAKPOINT,
        config: [0, address, length],
        access,
        cpus: None,
    })
}

fn encode(encoding: &Encoding) -> perf_event_attr {
    let mut attributes = perf_event_attr {
        type_: encoding.kind,
        size: size_of::<perf_event_attr>() as u32,
        config: encoding.config[0],
        bp_type: encoding.access,
        ..Default::default()
    };
    attributes.__bindgen_anon_3.config1 = encoding.config[1];
    attributes.__bindgen_anon_4.config2 = encoding.config[2];
    attributes
}

pub fn attributes(event: &Event, encoding: &Encoding) -> perf_event_attr {
    let mut attributes = encode(encoding);
    attributes.set_disabled(1);
    attributes.set_pinned(1);
    attributes.set_exclude_user((!event.user).into());
    attributes.set_exclude_kernel((!event.kernel).into());
    attributes.set_exclude_hv((event.user != event.kernel).into());
    attributes
}
