//! The wait for a profile's tree and the size of its recording, against perf's.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use tempfile::TempDir;
use testkit::{CephLab, Target, Tracer};

use crate::bench::Section;
use crate::shell::Run;

const SECONDS: u32 = 10;
/// What tracer's default budget allows.
const RATE: &str = "999";

/// The seconds that `finish` takes to give a tree, and the size of `file` in megabytes.
fn after_load(
    lab: &CephLab,
    file: &Path,
    finish: impl FnOnce() -> Result<String>,
) -> Result<[f64; 2]> {
    lab.load(SECONDS)?;
    let start = Instant::now();
    let tree = finish()?;
    let seconds = start.elapsed().as_secs_f64();
    ensure!(
        tree.contains("BlueStore::"),
        "the tree has nothing of BlueStore:\n{tree}"
    );
    Ok([seconds, fs::metadata(file)?.len() as f64 / 1e6])
}

pub fn measure(tracer: &Path) -> Result<Section> {
    let (lab, folder) = (CephLab::up()?, TempDir::new()?);
    let (pid, file) = (lab.osd_pid().to_string(), folder.path().join("profile"));
    let tracer = Tracer::spawn(
        Command::new(tracer)
            .args(["attach", "--pid", &pid, "--profile", "--record"])
            .arg(&file),
    )?;
    let ours = after_load(&lab, &file, || Ok(tracer.stop()?.success()?.stdout))?;

    let mut section = Section::new(
        "Profiles",
        format!(
            "All of a ceph-osd with its debug file, under writes for {SECONDS} s, at {RATE} samples a second. The time is from the end of the load to the printed tree."
        ),
        &["Tool", "seconds", "recording, MB"],
    );
    let file = folder.path().join("perf.data");
    let perf = Target::spawn(
        Command::new("perf")
            .args([
                "record",
                "--no-buildid-cache",
                "--call-graph",
                "dwarf",
                "-F",
                RATE,
                "-p",
                &pid,
                "-o",
            ])
            .arg(&file)
            .args(["--", "sh", "-c", "echo ready; cat"]),
    )?;
    // With inlined frames, perf asks addr2line about each address, and takes far longer.
    let theirs = after_load(&lab, &file, || {
        perf.finish()?;
        Command::new("perf")
            .args(["report", "--stdio", "--no-inline", "-i"])
            .arg(&file)
            .read()
    })?;
    for (tool, figures) in [
        ("tracer, with inlined frames", ours),
        (
            "`perf record --call-graph dwarf`, `perf report --no-inline`",
            theirs,
        ),
    ] {
        section.row(tool, figures.map(|it| format!("{it:.2}")));
    }
    section.goal(ours[0] * 2.0 <= theirs[0], "half of perf's time");
    section.goal(ours[1] * 10.0 <= theirs[1], "a tenth of perf's size");
    Ok(section)
}
