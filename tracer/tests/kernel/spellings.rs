//! Events, against perf's own reading of them.

use std::{collections::BTreeMap, process::Command};

use anyhow::{Context, Result};
use tracer::metric::Machine;

/// The numbers in the first attributes that perf prints. It leaves out those that are zero.
fn perf_attributes(event: &str) -> Result<BTreeMap<String, u64>> {
    let output = Command::new("perf")
        .args(["stat", "-vv", "-e", event, "true"])
        .output()?;
    let log = String::from_utf8(output.stderr)?;
    let block = log
        .split("perf_event_attr:\n")
        .nth(1)
        .with_context(|| format!("{event}: {log}"))?;
    let fields = block.lines().map_while(|line| {
        let line = line.strip_prefix("  ")?;
        // Newer versions add the number's name in brackets.
        let (name, value) = line.split(" (").next()?.rsplit_once(' ')?;
        let name = name.trim_end_matches([' ', '}']).rsplit(' ').next()?;
        let number = value
            .strip_prefix("0x")
            .map_or(value.parse(), |it| u64::from_str_radix(it, 16));
        Some((name.into(), number.unwrap_or(0)))
    });
    Ok(fields.collect())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn encodings_are_those_of_perf() -> Result<()> {
    let spellings = "cycles:u instructions:k branches ref-cycles idle-cycles-backend cache-misses faults \
        major-faults LLC-load-misses dTLB-load-misses:u L1-dcache-stores L1-icache-load-misses \
        iTLB-loads branch-load-misses node-prefetch-misses l1d-write-miss r01c2:u mem:0x1000 \
        mem:0x1000/8:w:u {cycles,faults}:u cycles/name=again/k";
    let machine = Machine::this();
    let from_sysfs = machine
        .names()
        .into_iter()
        .filter(|it| it.contains('/'))
        .take(3);
    for text in spellings.split(' ').map(String::from).chain(from_sysfs) {
        let (event, perf) = (&machine.events(&text)?[0], perf_attributes(&text)?);
        let theirs = [
            "type",
            "config",
            "config1",
            "config2",
            "bp_type",
            "exclude_user",
            "exclude_kernel",
        ]
        .map(|field| perf.get(field).copied().unwrap_or(0));
        let mut ours = event.encodings_on(0).map(|it| {
            let [config, config1, config2] = it.config;
            [
                it.kind.into(),
                config,
                config1,
                config2,
                it.access.into(),
                (!event.user).into(),
                (!event.kernel).into(),
            ]
        });
        assert!(ours.any(|it| it == theirs), "{text}: {event:?}, {perf:?}");
    }
    Ok(())
}
