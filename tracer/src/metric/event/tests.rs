//! Spellings, on made-up machines.

use std::fs;

use proptest::prelude::*;
use tempfile::TempDir;

use super::*;

const X86_CORE: [(&str, &str); 8] = [
    ("format/event", "config:0-7,32-35"),
    ("format/umask", "config:8-15"),
    ("format/inv", "config:23"),
    ("format/ldlat", "config1:0-15"),
    ("events/instructions", "event=0xc0"),
    ("events/mem-loads", "event=0xcd,umask=0x1,ldlat=3"),
    ("events/mem-loads.scale", "2"),
    ("events/open", "event=1,umask=?"),
];

/// A sysfs with those cores, each a name, a type and its CPUs, an uncore unit and one tracepoint.
fn sysfs(cores: &[(&str, &str, &str)]) -> (TempDir, Machine) {
    let root = TempDir::new().unwrap();
    let put = |path: String, text: &str| {
        let path = root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{text}\n")).unwrap();
    };
    let unit = |name: &str, files: &[(&str, &str)]| {
        for (file, text) in files.iter().filter(|(_, text)| !text.is_empty()) {
            put(format!("bus/event_source/devices/{name}/{file}"), text);
        }
    };
    for (name, kind, cpus) in cores {
        unit(name, &X86_CORE);
        unit(name, &[("type", kind), ("cpus", cpus)]);
    }
    unit(
        "uncore_imc_0",
        &[
            ("type", "20"),
            ("cpumask", "0"),
            ("events/cas_count", "config=4"),
        ],
    );
    put("kernel/tracing/events/sched/sched_wakeup/id".into(), "317");
    let machine = Machine::at(root.path());
    (root, machine)
}

fn plain() -> (TempDir, Machine) {
    sysfs(&[("cpu", "4", "")])
}

fn one(machine: &Machine, text: &str) -> Event {
    let [event] = machine.events(text).unwrap().try_into().unwrap();
    event
}

fn code(event: &Event, cpu: u32) -> Option<(u32, [u64; 3])> {
    event
        .encodings_on(cpu)
        .next()
        .map(|it| (it.kind, it.config))
}

#[test]
fn a_list_is_split_and_named_as_typed() {
    let (_root, machine) = plain();
    let list = " Cycles:u, wall-time,mem:0x10/8:w:k,cpu/event=1,umask=2/u,\
                {faults,cpu/event=3,inv/,r1:k,mem:0x20/8:w}:u,cycles/name=again/k,";
    let events = machine.events(list).unwrap();
    let read = events
        .iter()
        .map(|it| (it.name.as_str(), it.user, it.kernel, it.group.is_some()));
    let expected = [
        ("Cycles:u", true, false, false),
        ("mem:0x10/8:w:k", false, true, false),
        ("cpu/event=1,umask=2/u", true, false, false),
        ("faults:u", true, false, true),
        ("cpu/event=3,inv/u", true, false, true),
        ("r1:ku", true, true, true),
        ("mem:0x20/8:w:u", true, false, true),
        ("again", false, true, false),
    ];
    assert_eq!(Vec::from_iter(read), expected);
}

#[test]
fn terms_go_where_sysfs_says() {
    let (_root, machine) = plain();
    for (text, expected) in [
        (
            "cpu/event=0x1d1,umask=0x20,inv/",
            (4, [0x1_0080_20d1, 0, 0]),
        ),
        ("cpu/mem-loads,ldlat=30/", (4, [0x1cd, 30, 0])),
        ("mem-loads:u", (4, [0x1cd, 3, 0])),
        ("cpu/open,umask=2,config2=7/", (4, [0x201, 0, 7])),
        ("sched:sched_wakeup:k", (2, [317, 0, 0])),
    ] {
        assert_eq!(code(&one(&machine, text), 0), Some(expected), "{text}");
    }
}

#[test]
fn instructions_are_known_under_any_spelling() {
    let (_root, machine) = plain();
    let counts = |text| one(&machine, text).counts_instructions();
    assert!(
        [
            "instructions",
            "r00c0:u",
            "cpu/event=0xc0/u",
            "cpu/instructions/"
        ]
        .into_iter()
        .all(counts)
    );
    assert!(
        !["rc0:k", "r1c0", "cpu/instructions,inv/", "cycles"]
            .into_iter()
            .any(counts)
    );
}

#[test]
fn each_type_of_core_gets_its_own_event() {
    let (_root, machine) = sysfs(&[("cpu_core", "4", "0-1"), ("cpu_atom", "10", "2,3")]);
    let codes = |text| [0, 3].map(|cpu| code(&one(&machine, text), cpu).map(|it| (it.0, it.1[0])));
    assert_eq!(
        codes("instructions"),
        [Some((0, 4 << 32 | 1)), Some((0, 10 << 32 | 1))]
    );
    assert_eq!(
        codes("LLC-loads"),
        [Some((3, 4 << 32 | 2)), Some((3, 10 << 32 | 2))]
    );
    assert_eq!(codes("rc0"), [Some((4, 0xc0)), Some((10, 0xc0))]);
    assert_eq!(codes("cpu_atom/instructions/"), [None, Some((10, 0xc0))]);
    assert_eq!(codes("faults"), [Some((1, 2)); 2]);
}

#[test]
fn a_mistake_is_explained() {
    let (_root, machine) = plain();
    for (text, hint) in [
        ("cache-miss:u", "`cache-misses`"),
        ("cycles:p", "modifier `p`"),
        ("cpu/umask=0x100/", "8 bits"),
        ("cpu/evnt=1/", "event, inv"),
        ("cpu/open/", "`umask=N`"),
        ("cpu/event=1", "closing"),
        ("gpu/event=1/", "it has cpu"),
        ("uncore_imc/cas_count/", "whole socket"),
        ("cas_count", "whole socket"),
        ("sched:nothing", "no such tracepoint"),
        ("{cycles,{faults}}", "bad group"),
        ("cycles/name=wall-time/", "another name"),
    ] {
        let message = format!("{:#}", machine.events(text).unwrap_err());
        assert!(message.contains(hint), "{text}: {message}");
    }
}

#[test]
fn no_text_makes_the_parser_panic() {
    let (_root, machine) = plain();
    let config = ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(5),
        ..ProptestConfig::default()
    };
    proptest!(config, |(text in "(cpu|mem:|cycles|event|name|r|0x|é|[{}/,:=uk1 -]){0,9}")| {
        let events = machine.events(&text).unwrap_or_default();
        prop_assert!(events.iter().all(|it| !it.name.is_empty() && (it.user || it.kernel)));
    });
}
