//! Checks which events count here.

use std::fs;

use anyhow::Result;

use super::finding::Finding;
use crate::{
    attach::Counters,
    metric::{Event, Machine},
};

/// How each kind of virtual machine gets a PMU, by the vendor in its firmware.
#[rustfmt::skip]
const HYPERVISORS: [(&str, &str); 5] = [
    ("Amazon", "on AWS, choose a .metal instance or a size that fills a socket"),
    ("Google", "on GCP, create the VM with --performance-monitoring-unit=standard, on a series that has it, such as C4"),
    ("QEMU", "under KVM, start the guest with -cpu host (libvirt: host-passthrough) on a host with kvm.enable_pmu=1"),
    ("VMware", "under VMware, enable the VM's virtualized CPU performance counters"),
    ("Microsoft", "under Hyper-V, run Set-VMProcessor -Perfmon pmu on the host"),
];

fn how_to_get_a_pmu(vendor: &str) -> String {
    let known = HYPERVISORS.iter().find(|(name, _)| vendor.contains(name));
    let commonest =
        || Vec::from_iter(HYPERVISORS[..3].iter().map(|(_, advice)| *advice)).join("; ");
    known.map_or_else(commonest, |(_, advice)| (*advice).into())
}

pub fn check(is_privileged: bool) -> Result<Vec<Finding>> {
    let machine = Machine::this();
    let vendor = fs::read_to_string("/sys/class/dmi/id/sys_vendor").unwrap_or_default();
    let remedy = how_to_get_a_pmu(&vendor);
    let units = Some(machine.core_names().join(", ")).filter(|it| !it.is_empty());
    let has_pmu = units.is_some();
    let mut findings = vec![Finding::of(
        "PMU",
        units.ok_or("this machine exposes no hardware counters"),
        "cycles, instructions, cache and branch events; times and software events still work",
        &remedy,
    )];
    if !is_privileged {
        findings.extend(["default counters", "tracepoints"].map(Finding::needs_root));
        return Ok(findings);
    }
    if has_pmu {
        findings.extend(hardware(&remedy)?);
    }
    findings.push(Finding::of(
        "tracepoints",
        machine
            .has_tracepoints()
            .then_some("tracefs is mounted")
            .ok_or("tracefs is not mounted"),
        "events such as `syscalls:sys_enter_write` in -e",
        "mount -t tracefs nodev /sys/kernel/tracing",
    ));
    Ok(findings)
}

fn hardware(remedy: &str) -> Result<Vec<Finding>> {
    let defaults = Event::defaults();
    let (mut working, mut lacks) = (Vec::new(), Vec::new());
    for (event, lack) in defaults.iter().zip(Counters::lacks(&defaults)?) {
        match lack {
            None => working.push(event),
            Some(why) => lacks.push(format!("{}: {why}", event.name)),
        }
    }
    let outcome = if lacks.is_empty() {
        Ok("all count")
    } else {
        Err(lacks.join("; "))
    };
    let remedy = format!("end other profilers; {remedy}");
    let mut findings = vec![Finding::of(
        "default counters",
        outcome,
        "those metrics",
        remedy,
    )];
    // The first ones have registers of their own on most CPUs, and so would seem to have more room.
    if let Some(event) = working.last() {
        let watchdog = fs::read_to_string("/proc/sys/kernel/nmi_watchdog");
        let hint = match watchdog.as_deref().map(str::trim) {
            Ok("1") => "; sysctl kernel.nmi_watchdog=0 may free one more",
            _ => "",
        };
        let room = Counters::room_for(event)?;
        let detail = format!(
            "{room} like {} at once, and more take turns{hint}",
            event.name
        );
        findings.push(Finding::fact("free counters", detail));
    }
    Ok(findings)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_advice_is_for_this_cloud_or_else_for_the_commonest() {
        let named = |vendor| ["AWS", "GCP", "KVM"].map(|it| how_to_get_a_pmu(vendor).contains(it));
        assert_eq!(named("Amazon EC2\n"), [true, false, false]);
        assert_eq!(named(""), [true; 3]);
    }
}
