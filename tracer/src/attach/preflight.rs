//! Checks that tracing can work here, before anything is touched.

use std::{io, os::fd::OwnedFd};

use anyhow::{Result, ensure};
use aya_obj::generated::{bpf_attach_type, bpf_prog_type};
use procfs::KernelVersion;
use rustix::{
    process::{Resource, Rlimit, getrlimit, setrlimit},
    thread::{CapabilitySet, capabilities},
};

use super::sys;

/// Attach cookies came with this release.
const OLDEST_KERNEL: (u8, u8) = (5, 15);

/// Fails with what is missing.
pub fn check() -> Result<()> {
    check_kernel(KernelVersion::current()?)?;
    check_capabilities(capabilities(None)?.effective)
}

fn check_kernel(kernel: KernelVersion) -> Result<()> {
    let (major, minor) = OLDEST_KERNEL;
    ensure!(
        (kernel.major, kernel.minor) >= OLDEST_KERNEL,
        "this is Linux {}.{}, whose uprobes have no attach cookies; tracer needs {major}.{minor} or later",
        kernel.major,
        kernel.minor,
    );
    Ok(())
}

fn check_capabilities(held: CapabilitySet) -> Result<()> {
    let needed = [
        (CapabilitySet::BPF, "CAP_BPF"),
        (CapabilitySet::PERFMON, "CAP_PERFMON"),
    ];
    let lacks = |capability: CapabilitySet| !held.intersects(capability | CapabilitySet::SYS_ADMIN);
    let missing: Vec<_> = needed
        .iter()
        .filter(|(it, _)| lacks(*it))
        .map(|(_, name)| *name)
        .collect();
    ensure!(
        missing.is_empty(),
        "no permission to load and attach BPF programs: that needs {}; run tracer with sudo",
        missing.join(" and "),
    );
    Ok(())
}

/// Whether the scheduler's tracepoint tells a preempted thread from one that goes to sleep.
pub fn tells_preemption() -> bool {
    KernelVersion::current().is_ok_and(|kernel| kernel >= KernelVersion::new(5, 18, 0))
}

/// Allows as many descriptors as the system does, for each counter needs one on each CPU. Returns
/// the old limit.
pub fn raise_descriptor_limit() -> Rlimit {
    let old = getrlimit(Resource::Nofile);
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: old.maximum,
            ..old
        },
    );
    old
}

/// Whether `uprobe_multi` links exist and cover a whole process. The first ones (Linux 6.6) covered
/// one thread; the release that mended this also began to refuse a negative pid.
pub fn has_multi_links() -> bool {
    let refusal = |program: &OwnedFd, pid| {
        let link = sys::link_uprobes(program, c"/", pid, &[(0, 0)], false);
        link.err().as_ref().and_then(io::Error::raw_os_error)
    };
    // `r0 = 0; exit`
    let bytes = [[0xb7, 0, 0, 0, 0, 0, 0, 0], [0x95, 0, 0, 0, 0, 0, 0, 0]].concat();
    let instructions = aya_obj::copy_instructions(&bytes).expect("two whole instructions");
    let kind = (
        bpf_prog_type::BPF_PROG_TYPE_KPROBE,
        bpf_attach_type::BPF_TRACE_UPROBE_MULTI as u32,
    );
    sys::load_program(
        "tracer_check",
        kind,
        &instructions,
        c"Dual MIT/GPL",
        &mut [],
    )
    .is_ok_and(|program| {
        refusal(&program, std::process::id()) == Some(libc::EBADF)
            && refusal(&program, u32::MAX) == Some(libc::EINVAL)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_kernel_is_named_beside_the_one_needed() {
        let message = check_kernel(KernelVersion::new(5, 10, 0))
            .unwrap_err()
            .to_string();
        assert!(
            message.contains("5.10") && message.contains("5.15"),
            "{message}"
        );
        assert!(check_kernel(KernelVersion::new(5, 15, 0)).is_ok());
    }

    #[test]
    fn only_the_missing_capability_is_named() {
        let message = check_capabilities(CapabilitySet::BPF)
            .unwrap_err()
            .to_string();
        assert!(
            message.contains("CAP_PERFMON") && !message.contains("CAP_BPF"),
            "{message}"
        );
        assert!(check_capabilities(CapabilitySet::SYS_ADMIN).is_ok());
    }
}
