//! What a process and the kernel rule out, whatever a function's own code looks like.

use procfs::KernelVersion;

use crate::{resolve::Image, target::Process};

/// With one of these, a signal handler can run on another stack. If it then calls a function that
/// has a return probe, the kernel drops the interrupted one's, whose return kills the target.
const STACK_SWITCHERS: [&str; 4] = ["sigaltstack", "swapcontext", "setcontext", "jump_fcontext"];

/// OpenSSL switches stacks only inside its `ASYNC_` functions, which no signal handler may call.
const OPENSSL: &str = "libcrypto.so";

/// Signals that a fault in the running instruction raises, and the two that glibc keeps for itself.
const SYNCHRONOUS_SIGNALS: [i32; 9] = [
    libc::SIGILL,
    libc::SIGTRAP,
    libc::SIGABRT,
    libc::SIGBUS,
    libc::SIGFPE,
    libc::SIGSEGV,
    libc::SIGSYS,
    32,
    33,
];

/// The kinds of probe that a process can bear.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    /// Closed code may get return probes.
    pub return_probes: bool,
    /// The CPU checks its returns against a shadow stack.
    pub shadow_stack: bool,
}

impl Policy {
    /// The policy for a process. One that is `starting` may yet catch any signal.
    pub fn of(process: &Process, image: &Image, starting: bool) -> anyhow::Result<Self> {
        let synchronous: u64 = SYNCHRONOUS_SIGNALS
            .iter()
            .map(|signal| 1 << (signal - 1))
            .sum();
        let interruptible = starting || process.status()?.sigcgt & !synchronous != 0;
        let mut switchers = STACK_SWITCHERS.iter().flat_map(|name| image.users_of(name));
        let switches_stacks = interruptible && switchers.any(|it| !it.name().starts_with(OPENSSL));
        let mut policy = Self::for_specimens(process)?;
        // Go moves stacks, and checks every return address on them.
        policy.return_probes &= !switches_stacks && !image.objects().any(|object| object.is_go());
        Ok(policy)
    }

    /// The policy for a file that is not running.
    pub fn for_file(image: &Image) -> Self {
        Self {
            return_probes: !image.objects().any(|object| object.is_go()),
            shadow_stack: false,
        }
    }

    /// The policy for functions that no signal handler calls.
    pub fn for_specimens(process: &Process) -> anyhow::Result<Self> {
        let shadow_stack = process.has_shadow_stack();
        let filtered = process.status()?.seccomp.is_some_and(|mode| mode != 0);
        let return_probes = !shadow_stack && !seccomp_may_kill(KernelVersion::current()?, filtered);
        Ok(Self {
            return_probes,
            shadow_stack,
        })
    }
}

/// Since Linux 6.11 a return probe makes a system call, which seccomp filters saw until 6.12.14 and
/// 6.13.3. A process can install a filter at any time, and vendors have backported the call.
fn seccomp_may_kill(kernel: KernelVersion, filtered: bool) -> bool {
    let version = (kernel.major, kernel.minor, kernel.patch);
    let fixed = version >= (6, 13, 3) || ((6, 12, 14)..(6, 13, 0)).contains(&version);
    cfg!(target_arch = "x86_64") && !fixed && (filtered || version >= (6, 11, 0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg(target_arch = "x86_64")]
    fn return_probes_stay_off_where_seccomp_could_see_them() {
        for (release, unfiltered, filtered) in [
            ((6, 1, 0), false, true),
            ((6, 11, 5), true, true),
            ((6, 12, 13), true, true),
            ((6, 12, 14), false, false),
            ((6, 13, 2), true, true),
            ((6, 14, 0), false, false),
        ] {
            let kernel = KernelVersion::new(release.0, release.1, release.2);
            assert_eq!(seccomp_may_kill(kernel, false), unfiltered, "{release:?}");
            assert_eq!(seccomp_may_kill(kernel, true), filtered, "{release:?}");
        }
    }
}
