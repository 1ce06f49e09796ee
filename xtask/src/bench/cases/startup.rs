//! Time and memory to attach to ceph-osd and to leave it, and how `list` scales.

use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::Value;
use tempfile::TempDir;
use testkit::Tracer;

use crate::bench::programs::{ceph_from, copy_into};
use crate::bench::statistics::median;
use crate::bench::tools::{Function, peak_at_first_event};
use crate::bench::{Section, machine};
use crate::shell::Run;

const RUNS: usize = 5;
/// The kernel goes on clearing up after a trace has ended, and makes the next one wait.
const PAUSE: Duration = Duration::from_millis(500);
const OSD: &str = "/usr/bin/ceph-osd";
const OSD_FUNCTIONS: usize = 36_737;

/// The medians of a time in seconds and of a size in megabytes.
fn medians(pause: Duration, mut each: impl FnMut() -> Result<(f64, f64)>) -> Result<(f64, f64)> {
    let run = |_| {
        thread::sleep(pause);
        each()
    };
    let runs = (0..RUNS).map(run).collect::<Result<Vec<_>>>()?;
    Ok((
        median(runs.iter().map(|it| it.0)),
        median(runs.iter().map(|it| it.1)),
    ))
}

/// Until `attached`, or with `leave` until tracer has ended again.
fn attach(tracer: &Path, pid: u32, names: &[&str], leave: bool) -> Result<(f64, f64)> {
    let start = Instant::now();
    let mut command = Command::new(tracer);
    command
        .args(["attach", "--pid", &pid.to_string()])
        .args(names.iter().flat_map(|name| ["-f", name]));
    let tracer = Tracer::spawn(&mut command)?;
    let attached = start.elapsed();
    let peak = machine::megabytes(tracer.pid(), "VmHWM").context("tracer has ended")?;
    // Ending with a report would first ask the debug file why an idle function had no calls.
    if leave {
        tracer.stop()?.success()?;
    }
    Ok((
        if leave { start.elapsed() } else { attached }.as_secs_f64(),
        peak,
    ))
}

fn seconds_to_list(tracer: &Path, functions: usize) -> Result<f64> {
    let folder = TempDir::new()?;
    let mut source = String::from(".section .note.GNU-stack,\"\",@progbits\n.text\n");
    for index in 0..functions {
        let name = format!("_ZN7storage12Shard{index:07}5flushEv");
        writeln!(
            source,
            ".globl {name}\n.type {name},@function\n{name}: .cfi_startproc\nnop\nret\n.cfi_endproc\n.size {name},.-{name}"
        )?;
    }
    let (file, library) = (folder.path().join("many.s"), folder.path().join("many.so"));
    fs::write(&file, source)?;
    Command::new("gcc")
        .arg("-shared")
        .arg(file)
        .arg("-o")
        .arg(&library)
        .run()?;
    let list = || -> Result<f64> {
        let start = Instant::now();
        Command::new(tracer)
            .args(["list", "-o", "/dev/null", "--binary"])
            .arg(&library)
            .run()?;
        Ok(start.elapsed().as_secs_f64())
    };
    Ok(list()?.min(list()?))
}

pub fn measure(tracer: &Path) -> Result<Section> {
    let folder = TempDir::new()?;
    let file = copy_into(folder.path(), OSD)?;
    let lab = ceph_from(folder.path())?;
    let pid = lab.osd_pid();
    let one_name = || attach(tracer, pid, &["queue_transactions"], false);
    let (ours, in_a_row) = (
        medians(PAUSE, one_name)?,
        medians(Duration::ZERO, one_name)?,
    );
    let function = Function {
        pid,
        file,
        symbol: "*18queue_transactions*",
    };
    let theirs = medians(PAUSE, || peak_at_first_event(&function))?;

    let listed = Command::new(tracer)
        .args(["list", "--format", "json", "--binary", OSD])
        .read()?;
    let listed: Value = serde_json::from_str(&listed)?;
    let symbols = listed["functions"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|it| it["symbol"].as_str());
    let symbols: Vec<_> = symbols.step_by(20).take(1000).collect();
    anyhow::ensure!(symbols.len() == 1000, "ceph-osd has too few such functions");
    let many = medians(PAUSE, || attach(tracer, pid, &symbols, true))?;
    drop(lab);
    let lists = [
        seconds_to_list(tracer, OSD_FUNCTIONS)?,
        seconds_to_list(tracer, 10 * OSD_FUNCTIONS)?,
    ];

    let mut section = Section::new(
        "Starting and stopping",
        format!(
            "On an idle ceph-osd with its debug file: the median of {RUNS} runs, {PAUSE:?} apart. bpftrace's time is to its first event. `list` reads generated libraries."
        ),
        &["Step", "seconds", "peak RSS, MB"],
    );
    for (label, (seconds, peak)) in [
        ("tracer, one bare name, to `attached`", ours),
        ("the same, straight after another trace", in_a_row),
        ("bpftrace, the same functions by a glob", theirs),
        ("tracer, 1,000 names, attach and detach", many),
    ] {
        section.row(label, [format!("{seconds:.3}"), format!("{peak:.0}")]);
    }
    section.row(
        "`tracer list`, 36,737 functions",
        [format!("{:.2}", lists[0]), String::new()],
    );
    section.row(
        "`tracer list`, ten times as many",
        [format!("{:.2}", lists[1]), String::new()],
    );
    section.goal(
        ours.0 * 3.0 <= theirs.0 && ours.1 * 2.0 <= theirs.1,
        "a third of bpftrace's time, in half its memory",
    );
    section.goal(many.0 < 1.0, "1,000 functions in under a second");
    section.goal(
        lists[1] <= 12.0 * lists[0],
        "`list` takes about ten times as long for ten times as many",
    );
    Ok(section)
}
