//! Checks the kernel's features, and this user's right to them.

use std::{fs, io};

use procfs::KernelVersion;

use super::finding::{ALL_TRACING, Finding};
use crate::attach::{features, preflight};

const NEWER_KERNEL: &str = "boot Linux 5.15 or later";

pub fn version() -> Finding {
    let names = rustix::system::uname();
    let [release, machine] = [names.release(), names.machine()].map(|it| it.to_string_lossy());
    let check = || preflight::check_kernel(KernelVersion::current()?);
    let outcome = check().map(|()| format!("Linux {release} on {machine}"));
    Finding::of("kernel", outcome, ALL_TRACING, NEWER_KERNEL)
}

pub fn privileges() -> Finding {
    let check = || preflight::check_capabilities(rustix::thread::capabilities(None)?.effective);
    Finding::of(
        "privileges",
        check().map(|()| "may load and attach BPF programs"),
        ALL_TRACING,
        "use sudo, and start a container with --privileged",
    )
}

pub fn restrictions(is_privileged: bool) -> [Finding; 2] {
    let modes = fs::read_to_string("/sys/kernel/security/lockdown");
    let level = fs::read_to_string("/proc/sys/kernel/perf_event_paranoid");
    let bearing = if is_privileged {
        "does not bind this user"
    } else {
        "does not bind root"
    };
    [
        modes.map_or_else(
            |_| Finding::untested("lockdown", "securityfs does not tell of it"),
            |modes| lockdown(&modes),
        ),
        Finding::of(
            "perf_event_paranoid",
            level.map(|level| format!("{}, which {bearing}", level.trim())),
            ALL_TRACING,
            "mount /proc, and boot a kernel with CONFIG_PERF_EVENTS",
        ),
    ]
}

/// `modes` has the current one in brackets.
fn lockdown(modes: &str) -> Finding {
    let mode = modes.split(['[', ']']).nth(1).unwrap_or("none");
    Finding::of(
        "lockdown",
        if mode == "confidentiality" {
            Err(mode)
        } else {
            Ok(mode)
        },
        "kernel-mode counters, and on some kernels all BPF tracing",
        "boot with lockdown=integrity",
    )
}

pub fn features(is_privileged: bool) -> [Finding; 5] {
    let check = |name, attempt: fn() -> io::Result<()>, prevents, remedy| match attempt() {
        Err(_) if !is_privileged => Finding::needs_root(name),
        outcome => Finding::of(name, outcome.map(|()| "available"), prevents, remedy),
    };
    let multi_links = || {
        let lack = || io::Error::other("absent, or limited to one thread");
        preflight::has_multi_links().then_some(()).ok_or_else(lack)
    };
    [
        check(
            "BPF programs",
            features::programs,
            ALL_TRACING,
            "boot a kernel with CONFIG_BPF_EVENTS, and let a container's seccomp profile allow bpf",
        ),
        check(
            "ring buffers",
            features::ring_buffers,
            ALL_TRACING,
            NEWER_KERNEL,
        ),
        check(
            "attach cookies",
            features::attach_cookies,
            ALL_TRACING,
            NEWER_KERNEL,
        ),
        check(
            "uprobe_multi",
            multi_links,
            "quick removal of many probes, so tracer ends later and samples less often",
            "boot Linux 6.10 or later",
        ),
        check(
            "watchpoints",
            features::watchpoints,
            "`mem:` events, and on x86-64 following a sampled call past its window",
            "end other users of the debug registers, or use a hypervisor that offers them",
        ),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_strictest_lockdown_is_a_lack() {
        assert!(lockdown("none [integrity] confidentiality\n").is_ok());
        assert!(!lockdown("none integrity [confidentiality]\n").is_ok());
    }
}
