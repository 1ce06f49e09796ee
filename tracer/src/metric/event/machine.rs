//! What sysfs and tracefs say of this machine's events.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use perf_event_open_sys::bindings as perf;

use super::{Encoding, Generic, generic, hardware, parse::number};

/// What x86 and Arm call the generic events in sysfs.
#[rustfmt::skip]
const MEANINGS: [(&[&str], u32); 3] = [
    (&["instructions", "inst_retired"], perf::PERF_COUNT_HW_INSTRUCTIONS),
    (&["cpu-cycles", "cpu_cycles"], perf::PERF_COUNT_HW_CPU_CYCLES),
    (&["branch-instructions"], perf::PERF_COUNT_HW_BRANCH_INSTRUCTIONS),
];
const WORDS: [&str; 3] = ["config", "config1", "config2"];

/// The units that count events, and the tracepoints.
#[derive(Debug)]
pub struct Machine {
    pub(super) units: Vec<Pmu>,
    tracepoints: Option<PathBuf>,
}

/// A performance monitoring unit.
#[derive(Debug)]
pub struct Pmu {
    pub name: String,
    pub kind: u32,
    /// The CPUs of its type, where a machine may have several types.
    pub cpus: Option<Vec<u32>>,
    /// It counts for a whole socket or device.
    pub is_uncore: bool,
    folder: PathBuf,
}

impl Machine {
    /// The one that tracer runs on.
    pub fn this() -> &'static Self {
        static THIS: LazyLock<Machine> = LazyLock::new(|| Machine::at(Path::new("/sys")));
        &THIS
    }

    /// The one whose sysfs is at `root`.
    pub fn at(root: &Path) -> Self {
        let devices = root.join("bus/event_source/devices");
        let units = entries(&devices).into_iter().filter_map(|name| {
            let folder = devices.join(&name);
            Some(Pmu {
                kind: read(&folder.join("type"))?.parse().ok()?,
                cpus: read(&folder.join("cpus")).and_then(|list| ranges(&list)),
                is_uncore: folder.join("cpumask").exists(),
                name,
                folder,
            })
        });
        let tracefs = ["kernel/tracing/events", "kernel/debug/tracing/events"];
        Self {
            units: units.collect(),
            tracepoints: tracefs
                .map(|it| root.join(it))
                .into_iter()
                .find(|it| it.is_dir()),
        }
    }

    /// One unit for each type of core.
    pub(super) fn cores(&self) -> impl Iterator<Item = &Pmu> + Clone {
        self.units.iter().filter(|unit| unit.is_core())
    }

    /// The names of the CPU's own units.
    pub fn core_names(&self) -> Vec<&str> {
        self.cores().map(|unit| unit.name.as_str()).collect()
    }

    /// Every event that has a name, tracepoints aside. Not all of them need count.
    pub fn names(&self) -> Vec<String> {
        let units = self.units.iter().filter(|unit| !unit.is_uncore);
        let own = units.flat_map(|unit| {
            let events = unit.event_names().into_iter();
            events.map(|event| format!("{}/{event}/", unit.name))
        });
        generic::names().chain(own).collect()
    }

    /// Whether tracefs is mounted, and open to this user.
    pub fn has_tracepoints(&self) -> bool {
        self.tracepoints.is_some()
    }

    pub(super) fn tracepoint(&self, system: &str, name: &str) -> Result<u64> {
        let folder = self.tracepoints.as_ref().context(
            "a tracepoint needs root and tracefs: mount -t tracefs nodev /sys/kernel/tracing",
        )?;
        let id = read(&folder.join(system).join(name).join("id"));
        id.and_then(|id| id.parse().ok())
            .with_context(|| format!("there is no such tracepoint; {} has them", folder.display()))
    }
}

impl Pmu {
    pub fn is_core(&self) -> bool {
        !self.is_uncore && (self.name == "cpu" || self.cpus.is_some())
    }

    /// As in perf, `armv8_pmuv3` stands for `armv8_pmuv3_0` and the like, and `cpu` for any core.
    pub fn answers_to(&self, name: &str) -> bool {
        let numbered = self.name.rsplit_once('_');
        self.name == name
            || numbered.is_some_and(|(stem, index)| stem == name && index.parse::<u32>().is_ok())
            || name == "cpu" && self.is_core()
    }

    /// Files such as `NAME.scale` describe an event and are none.
    pub fn event_names(&self) -> Vec<String> {
        let mut names = entries(&self.folder.join("events"));
        names.retain(|name| !name.contains('.'));
        names
    }

    /// The terms that a named event stands for.
    pub fn event(&self, name: &str) -> Option<String> {
        let names = self.event_names();
        let name = names.iter().find(|it| it.eq_ignore_ascii_case(name))?;
        read(&self.folder.join("events").join(name))
    }

    /// Encodes terms such as `event=0xd1`, `inv` and the names of events. The last value counts.
    pub fn encode<'a>(&self, terms: impl IntoIterator<Item = &'a str>) -> Result<Encoding> {
        let expanded: Vec<_> = (terms.into_iter())
            .map(|term| self.event(term).unwrap_or_else(|| term.into()))
            .collect();
        let terms = expanded.iter().flat_map(|it| it.split(','));
        let values: BTreeMap<_, _> = terms
            .map(|term| term.split_once('=').unwrap_or((term, "1")))
            .map(|(field, value)| (field.trim(), value.trim()))
            .collect();
        let mut encoding = Encoding {
            kind: self.kind,
            cpus: self.cpus.clone(),
            ..Encoding::default()
        };
        // A period is for sampling.
        for (field, value) in values.into_iter().filter(|(field, _)| *field != "period") {
            ensure!(
                value != "?",
                "it needs a value for `{field}`; add `{field}=N`"
            );
            let (word, bits) = self.field(field)?;
            let mut rest = number(value)?;
            for &bit in &bits {
                encoding.config[word] |= (rest & 1) << bit;
                rest >>= 1;
            }
            ensure!(
                rest == 0,
                "`{field}` has {} bits, too few for {value}",
                bits.len()
            );
        }
        Ok(encoding)
    }

    /// The word that a field is in, and its bits there from the lowest on.
    fn field(&self, name: &str) -> Result<(usize, Vec<u32>)> {
        let word = |name: &str| WORDS.iter().position(|it| *it == name);
        if let Some(word) = word(name) {
            return Ok((word, (0..64).collect()));
        }
        let folder = self.folder.join("format");
        let Some(format) = read(&folder.join(name)) else {
            bail!(
                "{} has no event or field `{name}`; its fields are {}, and `tracer list --events` shows its events",
                self.name,
                [entries(&folder), vec!["config".into()]]
                    .concat()
                    .join(", "),
            );
        };
        let place = format.split_once(':');
        place
            .and_then(|(name, bits)| word(name).zip(ranges(bits)))
            .filter(|(_, bits)| bits.iter().all(|&bit| bit < 64))
            .ok_or_else(|| {
                anyhow!("tracer cannot set `{name}`, which is at {format}; leave it out")
            })
    }

    /// The generic event that sysfs gives the same code.
    pub fn meaning(&self, encoding: &Encoding) -> Option<Generic> {
        let is_it = |name: &&str| {
            self.encode([*name])
                .is_ok_and(|it| it.config == encoding.config)
        };
        let found = MEANINGS
            .iter()
            .find(|(names, _)| self.is_core() && names.iter().any(is_it));
        found.map(|&(_, config)| hardware(config))
    }
}

fn read(path: &Path) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().into())
}

fn entries(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries
        .filter_map(|it| it.file_name().into_string().ok())
        .collect();
    names.sort();
    names
}

/// Reads `0-7,32-35`.
fn ranges(list: &str) -> Option<Vec<u32>> {
    let mut all = Vec::new();
    for range in list.split_terminator(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        all.extend(first.parse::<u32>().ok()?..=last.parse().ok()?);
    }
    Some(all)
}
