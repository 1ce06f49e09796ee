//! Profiles of work with a known split, and functions that were running before the trace.

use std::{fs, io::Read, path::Path, process::Command};

use anyhow::{Context, Result};
use serde_json::Value;
use tempfile::TempDir;
use testkit::{CephLab, Fixture, Target, Tracer, run};

use crate::support::TRACER;

const SPLIT: [(&str, f64); 3] = [("seventy", 0.7), ("twenty", 0.2), ("ten", 0.1)];

fn start() -> Result<Target> {
    Target::start(
        Fixture::new("profiled.c")
            .flags(&["-fomit-frame-pointer"])
            .build()?,
    )
}

fn json(tracer: Tracer) -> Result<Value> {
    Ok(serde_json::from_str(&tracer.stop()?.success()?.stdout)?)
}

fn profile(target: &mut Target, request: &str, args: &[&str]) -> Result<Value> {
    let tracer = Tracer::attach(TRACER, target.pid(), args)?;
    target.work(request)?;
    json(tracer)
}

fn output(program: &str, args: &[&str]) -> Result<String> {
    Ok(run(Command::new(program).args(args))?.success()?.stdout)
}

fn text(path: &Path) -> String {
    path.display().to_string()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn named<'a>(all: &'a Value, name: &str) -> Result<&'a Value> {
    let found = list(all).iter().find(|it| it["name"] == name);
    found.with_context(|| format!("no `{name}` in {all:#}"))
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or(f64::NAN)
}

#[track_caller]
fn assert_split(profile: &Value) -> Result<()> {
    for (name, truth) in SPLIT {
        let share = number(&named(&profile["tree"], name)?["children"]);
        assert!((share - truth).abs() <= 0.03, "{name}: {profile:#}");
    }
    assert!(
        number(&profile["complete"]) >= 0.99 * number(&profile["samples"]),
        "{profile:#}"
    );
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_known_split_comes_back_live_and_in_every_form() -> Result<()> {
    let (mut target, folder) = (start()?, TempDir::new()?);
    let [file, other, pprof] =
        ["a.rec", "b.rec", "a.pprof"].map(|it| text(&folder.path().join(it)));
    let tracer = Tracer::attach(
        TRACER,
        target.pid(),
        &["-f", "whole", "--profile", "--record", &file],
    )?;
    let marker = target.work("split 2000")?.get("marker")?;
    let live = json(tracer)?;
    let tree = &live["profiles"][0]["tree"];
    assert_split(&live["profiles"][0])?;
    assert_eq!(
        (&tree[0]["name"], &named(tree, "burn")?["inlined"]),
        (&"whole".into(), &true.into())
    );

    let report = |args: &[&str]| output(TRACER, &[&["report", &file], args].concat());
    let replayed = |args: &[&str]| -> Result<Value> {
        let all: Value = serde_json::from_str(&report(&[args, &["--format", "json"]].concat())?)?;
        Ok(all["profiles"].clone())
    };
    let samples = number(&live["profiles"][0]["samples"]);
    assert_eq!(replayed(&[])?, live["profiles"]);
    assert_eq!(replayed(&[&file])?[0]["samples"], 2 * samples as u64);
    assert_eq!(replayed(&["--thread", "nobody"])?[0]["samples"], 0);
    let [early, late] = ["--until", "--from"].map(|it| replayed(&[it, "1s"]));
    assert_eq!(
        number(&early?[0]["samples"]) + number(&late?[0]["samples"]),
        samples
    );
    assert!(report(&[])?.lines().all(|line| line.chars().count() <= 100));
    assert!(report(&["--format", "html"])?.contains("% seventy</title>"));
    assert!(report(&["--format", "folded"])?.contains(";whole;seventy;grind;burn "));
    report(&["-o", &pprof])?;
    let top = output(
        "go",
        &["tool", "pprof", "-top", "-sample_index=samples", &pprof],
    )?;
    assert!(
        top.contains(&format!("of {samples} total")) && top.contains("burn (inline)"),
        "{top}"
    );

    let contents = unpacked(&fs::read(&file)?)?;
    assert!(String::from_utf8_lossy(&contents).contains("seventy"));
    let bytes = marker.to_le_bytes();
    for form in [
        bytes.to_vec(),
        marker.to_string().into(),
        format!("{bytes:?}").replace([' ', '[', ']'], "").into(),
    ] {
        assert!(!contents.windows(form.len()).any(|it| it == form));
    }

    profile(&mut target, "split 300", &["--profile", "--record", &file])?;
    profile(&mut target, "jump 300", &["--profile", "--record", &other])?;
    let diff: Value = serde_json::from_str(&output(
        TRACER,
        &["diff", &file, &other, "--format", "json"],
    )?)?;
    let shares = &named(&diff["profiles"][0]["frames"], "seventy")?["children"];
    assert!(number(&shares[0]) > 0.6 && shares[1] == 0.0, "{diff:#}");
    target.finish().map(drop)
}

/// The contents of all chunks of a recording, with the deflated ones inflated.
fn unpacked(recording: &[u8]) -> Result<Vec<u8>> {
    let (mut rest, mut all) = (&recording[12..], Vec::new());
    while let Some((header, after)) = rest.split_first_chunk::<12>() {
        let [kind, length, _]: [u32; 3] = bytemuck::cast(*header);
        let contents;
        (contents, rest) = after.split_at(length as usize);
        match kind {
            4 => drop(flate2::read::DeflateDecoder::new(contents).read_to_end(&mut all)?),
            _ => all.extend(contents),
        }
    }
    Ok(all)
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_whole_process_agrees_with_perf() -> Result<()> {
    let (mut target, folder) = (start()?, TempDir::new()?);
    let ours = &profile(&mut target, "split 2000", &["--profile"])?["profiles"][0];
    assert_split(ours)?;

    let data = text(&folder.path().join("perf.data"));
    // perf is recording once it starts its command, which says so and waits for its input to close.
    let mut perf = Command::new("perf");
    perf.args([
        "record",
        "-N",
        "-B",
        "-F",
        "1999",
        "--call-graph",
        "dwarf,2048",
        "-o",
        &data,
    ]);
    perf.args([
        "-p",
        &target.pid().to_string(),
        "--",
        "sh",
        "-c",
        "echo ready; cat",
    ]);
    let perf = Target::spawn(&mut perf)?;
    target.work("split 3000")?;
    perf.finish()?;
    let theirs = output(
        "perf",
        &[
            "report",
            "-i",
            &data,
            "--stdio",
            "--no-inline",
            "-g",
            "none",
            "-s",
            "symbol",
        ],
    )?;
    for (name, _) in SPLIT {
        let line = theirs
            .lines()
            .find(|it| it.split_whitespace().any(|word| word == name));
        let share: f64 = line
            .and_then(|it| it.split('%').next())
            .context(theirs.clone())?
            .trim()
            .parse()?;
        let own = number(&named(&ours["tree"], name)?["children"]);
        assert!(
            (own * 100.0 - share).abs() <= 3.0,
            "{name}: {own} against\n{theirs}"
        );
    }
    target.finish().map(drop)
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_pointer_chase_costs_at_its_load() -> Result<()> {
    let mut target = start()?;
    let tracer = Tracer::attach(TRACER, target.pid(), &["--annotate", "chase"])?;
    let line = target.work("chase 4000000")?.get("line")?;
    let report = json(tracer)?;
    let code = list(&report["annotations"][0]["instructions"]);
    let load = code
        .iter()
        .position(|it| it["line"]["line"] == line && it["text"].to_string().contains('['));
    let share: f64 = code[load.context(report.to_string())?..][..2]
        .iter()
        .map(|it| number(&it["self"]))
        .sum();
    assert!(share > 0.9, "{report:#}");
    target.finish().map(drop)
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn what_follows_a_tail_jump_is_inside_the_call() -> Result<()> {
    let report = profile(&mut start()?, "jump 400", &["-f", "jumper", "--profile"])?;
    let profile = &report["profiles"][0];
    let twenty = named(&profile["tree"], "twenty")?;
    assert!(
        twenty["depth"] == 1 && number(&twenty["children"]) > 0.9,
        "{profile:#}"
    );
    assert!(named(&profile["tree"], "outside").is_err(), "{profile:#}");
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn slow_calls_have_their_own_shares() -> Result<()> {
    let report = profile(
        &mut start()?,
        "requests 3000",
        &["-f", "request", "--profile"],
    )?;
    let rare = named(&report["profiles"][0]["tree"], "rare")?;
    assert!(
        rare["typical"] == 0.0 && number(&rare["slow"]) > 0.9,
        "{rare:#}"
    );
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn the_probes_are_not_in_the_profile() -> Result<()> {
    let report = profile(&mut start()?, "brief 2000", &["-f", "brief", "--profile"])?;
    let hottest = &report["profiles"][0]["hottest"];
    assert!(
        named(hottest, "[kernel]").map_or(0.0, |it| number(&it["self"])) < 0.1,
        "{hottest:#}"
    );
    named(hottest, "burn").map(drop)
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn loops_that_began_earlier_have_their_threads_totals() -> Result<()> {
    let mut target = start()?;
    let tids = target.work("loops")?;
    let before = target.work("await_spinner 200")?.get("cpu")?;
    let tracer = Tracer::attach(
        TRACER,
        target.pid(),
        &["-f", "*_loop", "-f", "rare", "--profile"],
    )?;
    target.work("await_spinner 300")?;
    let report = json(tracer)?;
    let most = target.work("await_spinner 0")?.get("cpu")? - before;
    let thread = |name| named(&report["functions"], name).map(|it| &it["already_running"][0]);
    let (spinner, sleeper) = (thread("busy_loop")?, thread("sleeping_loop")?);
    assert_eq!(spinner["tid"], tids.get("spinner")?);
    assert_eq!(sleeper["tid"], tids.get("sleeper")?);
    assert!(
        (250e6..most as f64).contains(&number(&spinner["cpu_time_ns"])),
        "{spinner}"
    );
    assert!(number(&sleeper["context_switches"]) >= 10.0, "{sleeper}");
    assert_eq!(
        named(&report["functions"], "rare")?["no_calls"],
        "not called"
    );
    assert_eq!(report["profiles"][0]["function"], "busy_loop");
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn an_osds_stacks_reach_their_roots_and_its_main_loop_has_a_row() -> Result<()> {
    let lab = CephLab::up()?;
    let args = [
        "-f",
        "PrimaryLogPG::do_op",
        "-f",
        "_kv_sync_thread",
        "--profile",
    ];
    let tracer = Tracer::attach(TRACER, lab.osd_pid(), &args)?;
    lab.load(3)?;
    let report = json(tracer)?;
    let profile = list(&report["profiles"])
        .iter()
        .find(|it| it["function"] == args[1]);
    let [samples, complete] =
        ["samples", "complete"].map(|key| profile.map_or(0.0, |it| number(&it[key])));
    assert!(
        samples >= 100.0 && complete >= 0.95 * samples,
        "{complete} of {samples}"
    );
    let thread = &named(&report["functions"], "BlueStore::_kv_sync_thread")?["already_running"][0];
    assert!(
        thread["thread"] == "bstore_kv_sync" && number(&thread["cpu_time_ns"]) > 0.0,
        "{thread}"
    );
    Ok(())
}
