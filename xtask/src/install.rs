//! Installs the Debian packages that a task needs and the machine lacks.

use std::process::Command;

use anyhow::{Context, Result};

use crate::shell::{self, Run};

/// What the tests build their targets with, and the real programs that they trace.
pub const TESTS: &[&str] = &[
    "binutils",
    "ceph-common",
    "ceph-mon",
    "ceph-osd",
    "ceph-osd-dbg",
    "chromium",
    "debuginfod",
    "dwz",
    "g++",
    "golang-go",
    "iproute2",
    "libboost-context-dev",
    "libc6-dbg",
    "libjemalloc2",
    "libtcmalloc-minimal4",
    "linux-perf",
    "postgresql",
    "prometheus",
    "python3",
    "redis-server",
    "xz-utils",
];

/// What the benchmarks need beyond that: the tools that they compare tracer to.
pub const BENCHMARKS: &[&str] = &["bpftrace", "libbpf-tools", "time"];

/// What bpf-linker is built against.
pub const LLVM: &[&str] = &["llvm-22-dev"];

/// Installs those of `packages` that are missing, saying so.
///
/// Without apt there is no telling what is missing, so it names the packages and carries on.
pub fn packages(packages: &[&str]) -> Result<()> {
    if which::which("apt-get").is_err() {
        eprintln!(
            "xtask: this system has no apt-get, so nothing is installed for you. If the next step \
             fails, install your distribution's equivalents of these Debian packages: {}",
            packages.join(" ")
        );
        return Ok(());
    }
    let states = Command::new("dpkg-query")
        .args(["--show", "--showformat=${db:Status-Status} ${Package}\n"])
        .read()?;
    let missing = missing(packages, &states);
    if missing.is_empty() {
        return Ok(());
    }
    let names = missing.join(" ");
    eprintln!("xtask: installing with apt-get: {names}");
    apt_install(&missing).with_context(|| format!("install {names} yourself and try again"))
}

/// The `packages` that dpkg's lines of `STATE NAME` do not show as installed.
fn missing<'a>(packages: &[&'a str], states: &str) -> Vec<&'a str> {
    let installed = |name| {
        states
            .lines()
            .any(|line| line.strip_prefix("installed ") == Some(name))
    };
    packages
        .iter()
        .copied()
        .filter(|&name| !installed(name))
        .collect()
}

fn apt_install(packages: &[&str]) -> Result<()> {
    let script = shell::workspace().join("xtask/apt-install.sh");
    shell::as_root("sh")?.arg(script).args(packages).run()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_name_in_the_installed_state_counts() {
        let states = "installed g++\ninstalled ceph-osd-dbg\nconfig-files ceph-mon\n";
        let wanted = ["g++", "ceph-osd", "ceph-mon"];
        assert_eq!(missing(&wanted, states), ["ceph-osd", "ceph-mon"]);
    }
}
