//! Describes the machine, without which a figure means little.

use std::{fs, thread};

use anyhow::{Context, Result};

/// One line on the processor and the kernel.
pub fn describe() -> Result<String> {
    let cpuinfo = fs::read_to_string("/proc/cpuinfo").context("cannot read /proc/cpuinfo")?;
    let model = field(&cpuinfo, "model name").unwrap_or("an unnamed processor");
    let flags = field(&cpuinfo, "flags").unwrap_or_default();
    let is_virtual = flags.split(' ').any(|flag| flag == "hypervisor");
    let system = rustix::system::uname();
    Ok(format!(
        "Measured on {model} ({}, {} cores, {}) under Linux {}.",
        system.machine().to_string_lossy(),
        thread::available_parallelism()?,
        if is_virtual {
            "virtual machine"
        } else {
            "bare metal"
        },
        system.release().to_string_lossy(),
    ))
}

/// One of a process's memory figures, such as `VmRSS`.
pub fn megabytes(pid: u32, name: &str) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let kibibytes: f64 = field(&status, name)?.strip_suffix(" kB")?.parse().ok()?;
    Some(kibibytes * 1024.0 / 1e6)
}

/// The first value of `name` in the `NAME: VALUE` lines of a file in `/proc`.
fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines()
        .filter_map(|line| line.split_once(':'))
        .find_map(|(key, value)| (key.trim() == name).then(|| value.trim()))
}
