//! Counters, spelled as perf spells them.

use std::str::FromStr;

use anyhow::{Context, Result, anyhow, bail, ensure};
use perf_event_open_sys::bindings as perf;

use super::{BUILT_IN, Unit};

const HARDWARE: &[(&[&str], u32)] = &[
    (&["cycles", "cpu-cycles"], perf::PERF_COUNT_HW_CPU_CYCLES),
    (&["instructions"], perf::PERF_COUNT_HW_INSTRUCTIONS),
    (&["cache-references"], perf::PERF_COUNT_HW_CACHE_REFERENCES),
    (&["cache-misses"], perf::PERF_COUNT_HW_CACHE_MISSES),
    (
        &["branches", "branch-instructions"],
        perf::PERF_COUNT_HW_BRANCH_INSTRUCTIONS,
    ),
    (&["branch-misses"], perf::PERF_COUNT_HW_BRANCH_MISSES),
    (&["bus-cycles"], perf::PERF_COUNT_HW_BUS_CYCLES),
    (
        &["stalled-cycles-frontend", "idle-cycles-frontend"],
        perf::PERF_COUNT_HW_STALLED_CYCLES_FRONTEND,
    ),
    (
        &["stalled-cycles-backend", "idle-cycles-backend"],
        perf::PERF_COUNT_HW_STALLED_CYCLES_BACKEND,
    ),
    (&["ref-cycles"], perf::PERF_COUNT_HW_REF_CPU_CYCLES),
];

const SOFTWARE: &[(&[&str], u32)] = &[
    // A CPU's clock becomes a task's once each thread's share is kept apart.
    (&["cpu-clock", "task-clock"], perf::PERF_COUNT_SW_CPU_CLOCK),
    (&["page-faults", "faults"], perf::PERF_COUNT_SW_PAGE_FAULTS),
    (&["minor-faults"], perf::PERF_COUNT_SW_PAGE_FAULTS_MIN),
    (&["major-faults"], perf::PERF_COUNT_SW_PAGE_FAULTS_MAJ),
    (
        &["context-switches", "cs"],
        perf::PERF_COUNT_SW_CONTEXT_SWITCHES,
    ),
    (
        &["cpu-migrations", "migrations"],
        perf::PERF_COUNT_SW_CPU_MIGRATIONS,
    ),
    (&["alignment-faults"], perf::PERF_COUNT_SW_ALIGNMENT_FAULTS),
    (&["emulation-faults"], perf::PERF_COUNT_SW_EMULATION_FAULTS),
    (&["cgroup-switches"], perf::PERF_COUNT_SW_CGROUP_SWITCHES),
];

/// What counts an event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    /// The CPU, for one of perf's generic events.
    Hardware(u32),
    /// The kernel.
    Software(u32),
    /// A debug register.
    Breakpoint {
        /// The watched address.
        address: u64,
        /// The watched bytes.
        length: u64,
        /// `HW_BREAKPOINT_*` bits.
        access: u32,
    },
}

/// One perf event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    /// As the user spelled it.
    pub name: String,
    /// What counts it.
    pub source: Source,
    /// Whether it counts in user mode.
    pub user: bool,
    /// Whether it counts in kernel mode.
    pub kernel: bool,
}

impl Event {
    /// The counters of a trace without `-e`.
    pub fn defaults() -> Vec<Self> {
        let EventList(events) = "cycles:u,instructions:u,cache-misses:u,branch-misses:u"
            .parse()
            .expect("the defaults are spelled right");
        events
    }

    pub(super) fn unit(&self) -> Unit {
        match self.source {
            Source::Software(perf::PERF_COUNT_SW_CPU_CLOCK) => Unit::Nanoseconds,
            _ => Unit::Count,
        }
    }

    /// Whether it counts each instruction of the target's own code.
    pub fn counts_instructions(&self) -> bool {
        self.user && self.source == Source::Hardware(perf::PERF_COUNT_HW_INSTRUCTIONS)
    }

    /// Whether it counts a minor page fault in user mode.
    pub fn counts_minor_faults(&self) -> bool {
        let faults = [
            perf::PERF_COUNT_SW_PAGE_FAULTS,
            perf::PERF_COUNT_SW_PAGE_FAULTS_MIN,
        ];
        self.user && faults.map(Source::Software).contains(&self.source)
    }
}

impl FromStr for Event {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        let (source, modifiers) = match name.strip_prefix("mem:") {
            Some(watched) => breakpoint(watched).with_context(|| format!("bad event `{name}`"))?,
            None => {
                let (base, modifiers) = name.split_once(':').unwrap_or((name, ""));
                (generic(base)?, modifiers)
            }
        };
        if let Some(other) = modifiers
            .chars()
            .find(|modifier| !matches!(modifier, 'u' | 'k'))
        {
            bail!(
                "`{name}` has the modifier `{other}`; tracer takes `:u` (user) and `:k` (kernel)"
            );
        }
        let counts = |mode| modifiers.is_empty() || modifiers.contains(mode);
        Ok(Self {
            name: name.into(),
            source,
            user: counts('u'),
            kernel: counts('k'),
        })
    }
}

fn generic(name: &str) -> Result<Source> {
    let hardware = HARDWARE
        .iter()
        .map(|&(names, config)| (names, Source::Hardware(config)));
    let software = SOFTWARE
        .iter()
        .map(|&(names, config)| (names, Source::Software(config)));
    let mut all = hardware.chain(software);
    let names = all.clone().flat_map(|(names, _)| names);
    let nearest = names.min_by_key(|known| strsim::damerau_levenshtein(known, name));
    let found = all.find(|(names, _)| names.iter().any(|known| known.eq_ignore_ascii_case(name)));
    found.map(|(_, source)| source).ok_or_else(|| {
        anyhow!(
            "no event is called `{name}`; the nearest is `{}`",
            nearest.unwrap_or(&"")
        )
    })
}

/// Parses `ADDRESS[/LENGTH][:ACCESS][:MODIFIERS]`.
fn breakpoint(text: &str) -> Result<(Source, &str)> {
    let (place, rest) = text.split_once(':').unwrap_or((text, ""));
    let (access, modifiers) = match rest.split_once(':') {
        Some(both) => both,
        None if rest.contains(['r', 'w', 'x']) => (rest, ""),
        None => ("", rest),
    };
    let access = match access {
        "" | "rw" | "wr" => perf::HW_BREAKPOINT_RW,
        "r" => perf::HW_BREAKPOINT_R,
        "w" => perf::HW_BREAKPOINT_W,
        "x" => perf::HW_BREAKPOINT_X,
        other => bail!("the access is `{other}`; write `r`, `w`, `rw` or `x`"),
    };
    let default_length = if access == perf::HW_BREAKPOINT_X {
        "8"
    } else {
        "4"
    };
    let (address, length) = place.split_once('/').unwrap_or((place, default_length));
    let (address, length) = (number(address)?, number(length)?);
    ensure!(
        matches!(length, 1 | 2 | 4 | 8),
        "the length is {length}; write 1, 2, 4 or 8"
    );
    Ok((
        Source::Breakpoint {
            address,
            length,
            access,
        },
        modifiers,
    ))
}

fn number(text: &str) -> Result<u64> {
    let parsed = match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16),
        None => text.parse(),
    };
    parsed.map_err(|_| anyhow!("`{text}` is no number; write an address as 0x7f12ab340000"))
}

/// The value of one `-e`. The built-in metrics may be named, and add nothing.
#[derive(Clone, Debug)]
pub struct EventList(pub Vec<Event>);

impl FromStr for EventList {
    type Err = anyhow::Error;

    fn from_str(list: &str) -> Result<Self> {
        let names = list.split(',').map(str::trim);
        let names = names.filter(|name| !name.is_empty() && !BUILT_IN.contains(name));
        Ok(Self(names.map(str::parse).collect::<Result<_>>()?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_read_as_typed() {
        let EventList(events) = " Cycles:u, faults ,wall-time,mem:0x10/8:w:k,"
            .parse()
            .unwrap();
        let read: Vec<_> = events
            .iter()
            .map(|it| (it.source.clone(), it.user, it.kernel))
            .collect();
        let watched = Source::Breakpoint {
            address: 16,
            length: 8,
            access: perf::HW_BREAKPOINT_W,
        };
        assert_eq!(
            read,
            [
                (Source::Hardware(0), true, false),
                (Source::Software(2), true, true),
                (watched, false, true)
            ]
        );
    }

    #[test]
    fn a_mistyped_event_leads_to_the_nearest() {
        assert!(
            "cache-miss"
                .parse::<Event>()
                .unwrap_err()
                .to_string()
                .contains("`cache-misses`")
        );
    }
}
