//! `tracer contention`, on threads that share memory in known ways.

use std::{fs, path::Path, process::Command};

use anyhow::{Result, ensure};
use serde::Deserialize;
use tempfile::TempDir;
use testkit::{CephLab, Facts, Outcome, Tracer, run};
use tracer::collect::{CacheLine, Census, SharingKind};

use crate::support::{TRACER, assert_refusal, start};

#[derive(Debug, Deserialize)]
struct Report {
    schema: u32,
    samples: Census,
    lines: Vec<CacheLine>,
}

impl Report {
    fn of(outcome: Outcome) -> Result<Self> {
        let report: Self = serde_json::from_str(&outcome.success()?.stdout)?;
        assert_eq!(report.schema, 1);
        Ok(report)
    }

    /// Its one line, which must be of this kind and have these places.
    fn only(&self, kind: SharingKind, places: &[&str]) -> &CacheLine {
        let [line] = &self.lines[..] else {
            panic!("{self:#?}")
        };
        let found = Vec::from_iter(line.offsets.iter().map(|it| it.data.as_str()));
        assert_eq!(
            (line.kind, &found[..], &*line.data),
            (kind, places, places[0]),
            "{self:#?}"
        );
        line
    }
}

/// tracer outranks the fixture's real-time threads, which would keep it from its rings.
fn contention(pid: u32) -> Command {
    let mut command = Command::new("chrt");
    command.args(["-f", "3", TRACER, "contention", "--pid", &pid.to_string()]);
    command
}

fn sample(request: &str, args: &[&str]) -> Result<(Outcome, Facts)> {
    let mut target = start("sharing.c")?;
    let tracer = Tracer::spawn(contention(target.pid()).args(args))?;
    let facts = target.work(request)?;
    let outcome = tracer.stop()?;
    target.finish().map(|_| (outcome, facts))
}

fn report(request: &str, args: &[&str]) -> Result<Report> {
    Report::of(sample(request, &[args, &["--format", "json"]].concat())?.0)
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn neighbouring_words_are_false_sharing() -> Result<()> {
    for (request, function) in [
        ("atomic 3", "add_atomically"),
        ("plain 3", "add_plainly"),
        ("stores 3", "store"),
    ] {
        let report = report(request, &[])?;
        let line = report.only(SharingKind::FalseSharing, &["slots+0x0", "slots+0x18"]);
        for (offset, expected) in line.offsets.iter().zip([0, 24]) {
            assert_eq!(
                (offset.offset, offset.size, offset.threads.len()),
                (expected, 8, 1)
            );
            assert!(offset.writes > offset.reads, "{offset:#?}");
            // On aarch64 an atomic update may be a call into libgcc.
            let code = &offset.code[0];
            let stack = Vec::from_iter([&code.function].into_iter().chain(&code.callers));
            assert!(
                stack.windows(2).any(|it| it == [function, "run_job"]),
                "{code:#?}"
            );
            assert!(
                code.function != function
                    || code
                        .source
                        .as_ref()
                        .is_some_and(|it| it.contains("sharing.c:"))
            );
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn one_word_is_true_sharing() -> Result<()> {
    let report = report("atomic 0", &[])?;
    let line = report.only(SharingKind::TrueSharing, &["slots+0x0"]);
    assert_eq!(line.offsets[0].threads.len(), 2);
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_line_on_the_heap_is_named_by_its_mapping() -> Result<()> {
    let (outcome, facts) = sample("heap 5", &["--format", "json"])?;
    let report = Report::of(outcome)?;
    let [line] = &report.lines[..] else {
        panic!("{report:#?}")
    };
    assert_eq!(line.kind, SharingKind::FalseSharing);
    assert_eq!(line.address, format!("{:#x}", facts.get("block")?));
    assert_eq!(
        Vec::from_iter(line.offsets.iter().map(|it| it.offset)),
        [16, 40]
    );
    assert!(line.data.starts_with("[heap]+0x"), "{line:#?}");
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn processes_share_a_line_at_different_addresses() -> Result<()> {
    let report = report("processes 1", &["--follow-forks"])?;
    let places = [
        "/memfd:counters (deleted)+0x1000",
        "/memfd:counters (deleted)+0x1008",
    ];
    let offsets = &report.only(SharingKind::FalseSharing, &places).offsets;
    assert_ne!(offsets[0].threads[0].pid, offsets[1].threads[0].pid);
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn lines_that_are_merely_used_come_back_clean() -> Result<()> {
    for request in ["atomic 16", "plain 16", "loads 0", "single", "turns 1"] {
        let report = report(request, &["--clock"])?;
        assert!(
            report.lines.is_empty() && report.samples.located > 50,
            "{request}: {report:#?}"
        );
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_function_narrows_the_search_to_its_calls() -> Result<()> {
    assert_eq!(report("both 1", &[])?.lines.len(), 2);
    report("both 1", &["--func", "add_to_others"])?
        .only(SharingKind::FalseSharing, &["others+0x0", "others+0x8"]);
    let target = start("sharing.c")?;
    assert_refusal(
        &run(contention(target.pid()).args(["--func", "add_to_other"]))?,
        &["add_to_others"],
    );
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_recording_gives_the_same_report() -> Result<()> {
    let folder = TempDir::new()?;
    let file = folder.path().join("lines.rec");
    let live = sample("atomic 1", &["--record", &file.to_string_lossy()])?
        .0
        .success()?
        .stdout;
    let replay = |format| {
        run(Command::new(TRACER)
            .arg("report")
            .arg(&file)
            .args(["--format", format]))?
        .success()
    };
    assert_eq!(replay("text")?.stdout, live);
    assert!(live.lines().all(|it| it.chars().count() <= 100), "{live}");
    for report in [live, replay("html")?.stdout] {
        assert!(
            report.contains("slots+0x0: false sharing") && report.contains("slots+0x8"),
            "{report}"
        );
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn the_commands_in_the_guide_work() -> Result<()> {
    let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let folder = TempDir::new()?;
    std::os::unix::fs::symlink(checkout.join("xtask"), folder.path().join("xtask"))?;
    let page = fs::read_to_string(checkout.join("docs/contention.md"))?;
    let blocks = page
        .split("```sh\n")
        .skip(1)
        .filter_map(|it| it.split("```").next());
    let mut reports = Vec::new();
    for line in blocks.flat_map(str::lines) {
        // Real-time priority lets the example's threads run side by side on a busy machine.
        let script = line
            .replace("sudo tracer", "chrt -f 3 \"$0\"")
            .replace("-- ./", "-- chrt -r 1 ./");
        let outcome = run(Command::new("sh")
            .args(["-c", &script, TRACER])
            .current_dir(&folder))?;
        let status = if line.contains("--fail-if") { 3 } else { 0 };
        ensure!(
            outcome.status.code() == Some(status),
            "{line}: {outcome:#?}"
        );
        reports.extend(line.contains("tracer contention").then_some(outcome.stdout));
    }
    assert!(
        reports[0].contains("counters+0x0: false sharing"),
        "{}",
        reports[0]
    );
    assert!(
        reports[1].contains("No contended cache line"),
        "{}",
        reports[1]
    );
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn an_osd_under_load_gets_a_report() -> Result<()> {
    let lab = CephLab::up()?;
    let tracer = Tracer::spawn(contention(lab.osd_pid()).args(["--format", "json"]))?;
    lab.load(3)?;
    let report = Report::of(tracer.stop()?)?;
    println!("{report:#?}");
    assert!(report.samples.located > 0 && report.samples.lost == 0);
    Ok(())
}
