//! The machine of a trace, without which its figures cannot be compared with another's.

use std::{collections::BTreeMap, fs};

use serde::{Deserialize, Serialize};

/// Each setting that sways timings, and the file that tells it.
const FILES: [(&str, &str); 9] = [
    ("CPUs", "/sys/devices/system/cpu/online"),
    (
        "threads of a core",
        "/sys/devices/system/cpu/cpu0/topology/thread_siblings_list",
    ),
    (
        "CPUs of a package",
        "/sys/devices/system/cpu/cpu0/topology/package_cpus_list",
    ),
    ("NUMA nodes", "/sys/devices/system/node/online"),
    ("NUMA balancing", "/proc/sys/kernel/numa_balancing"),
    (
        "frequency governor",
        "/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor",
    ),
    ("huge pages", "/sys/kernel/mm/transparent_hugepage/enabled"),
    (
        "clock source",
        "/sys/devices/system/clocksource/clocksource0/current_clocksource",
    ),
    (
        "Spectre v2 mitigation",
        "/sys/devices/system/cpu/vulnerabilities/spectre_v2",
    ),
];

/// Facts by their names. None of them identifies the host.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Host(pub BTreeMap<String, String>);

impl Host {
    /// The one that tracer runs on.
    pub fn this() -> Self {
        let system = rustix::system::uname();
        let read = |path: &str| {
            fs::read_to_string(path)
                .ok()
                .map(|text| text.trim().to_owned())
        };
        // The rest of the file repeats this for each CPU, and is slow to read.
        let mut first_cpu = [0; 1024];
        let length = fs::File::open("/proc/cpuinfo")
            .and_then(|mut file| std::io::Read::read(&mut file, &mut first_cpu));
        let first_cpu = String::from_utf8_lossy(&first_cpu[..length.unwrap_or(0)]);
        let model = first_cpu
            .lines()
            .filter_map(|line| line.split_once(':'))
            .find(|(key, _)| ["model name", "CPU part"].contains(&key.trim()));
        let nodes =
            (0..).map_while(|node| read(&format!("/sys/devices/system/node/node{node}/cpulist")));
        let facts = [
            ("kernel", Some(system.release().to_string_lossy().into())),
            (
                "architecture",
                Some(system.machine().to_string_lossy().into()),
            ),
            ("CPU model", model.map(|(_, model)| model.trim().into())),
            ("CPUs of each node", Some(Vec::from_iter(nodes).join(" "))),
        ];
        let facts = facts
            .into_iter()
            .chain(FILES.map(|(name, path)| (name, read(path))));
        Self(
            facts
                .filter_map(|(name, value)| Some((name.into(), value?)))
                .collect(),
        )
    }

    /// Each fact that differs in `other`, with both values.
    pub fn differences<'a>(
        &'a self,
        other: &'a Self,
    ) -> impl Iterator<Item = (&'a str, &'a str, &'a str)> {
        self.0.iter().filter_map(|(name, ours)| {
            other
                .0
                .get(name)
                .filter(|theirs| *theirs != ours)
                .map(|theirs| (&**name, &**ours, &**theirs))
        })
    }
}
