//! The size of recordings, and the time and memory of each form of report.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::Result;
use tempfile::TempDir;

use crate::artifact;
use crate::bench::Section;
use crate::shell::{self, Run};

const MILLION: u64 = 1_000_000;

struct Cost {
    millions_a_second: f64,
    peak_megabytes: f64,
    output_megabytes: f64,
}

pub fn measure(tracer: &Path) -> Result<Section> {
    let generator = artifact::executable(
        &[
            "build",
            "--release",
            "--package",
            "tracer",
            "--example",
            "synthetic",
        ],
        "synthetic",
    )?;
    let folder = TempDir::new_in(shell::workspace().join("target"))?;
    let (output, peak) = (folder.path().join("output"), folder.path().join("peak"));
    let mut section = Section::new(
        "Recordings",
        "Made-up calls of eight functions on eight threads, with all default counters, from the page cache.",
        &[
            "Command",
            "million calls",
            "million a second",
            "peak RSS, MB",
            "output, MB",
        ],
    );
    let mut row = |command: &str, format: &str, millions: u64| -> Result<Cost> {
        let file = folder.path().join(millions.to_string());
        if !file.exists() {
            Command::new(&generator)
                .arg((millions * MILLION).to_string())
                .arg(&file)
                .run()?;
        }
        let files = vec![&file; if command == "diff" { 2 } else { 1 }];
        let mut timed = Command::new("time");
        timed
            .args(["-f", "%M", "-o"])
            .args([&peak, tracer])
            .arg(command)
            .args(&files)
            .args(["--format", format, "-o"])
            .arg(&output);
        let start = Instant::now();
        timed.run()?;
        let cost = Cost {
            millions_a_second: (millions * files.len() as u64) as f64
                / start.elapsed().as_secs_f64(),
            peak_megabytes: fs::read_to_string(&peak)?.trim().parse::<f64>()? * 1024.0 / 1e6,
            output_megabytes: fs::metadata(&output)?.len() as f64 / 1e6,
        };
        let figures = [
            format!("{:.1}", cost.millions_a_second),
            format!("{:.0}", cost.peak_megabytes),
            format!("{:.2}", cost.output_megabytes),
        ];
        section.row(
            &format!("`{command} --format {format}`"),
            [millions.to_string()].into_iter().chain(figures),
        );
        Ok(cost)
    };
    let (small, large, page) = (
        row("report", "text", 10)?,
        row("report", "text", 100)?,
        row("report", "html", 100)?,
    );
    for (command, format, millions) in [
        ("report", "json", 10),
        ("report", "hdr", 10),
        ("report", "csv", 1),
        ("report", "jsonl", 1),
        ("report", "chrome", 1),
        ("diff", "text", 10),
    ] {
        row(command, format, millions)?;
    }
    let bytes = fs::metadata(folder.path().join("10"))?.len() as f64 / 1e7;
    section.goal(
        bytes <= 24.0,
        format!("24 bytes a call or less: it takes {bytes:.1}"),
    );
    section.goal(
        large.millions_a_second >= 10.0,
        "`report` reads 10 million calls a second",
    );
    section.goal(
        large.peak_megabytes <= small.peak_megabytes * 1.1,
        "100 million calls in the memory of 10 million",
    );
    section.goal(page.output_megabytes < 5.0, "their page is under 5 MB");
    Ok(section)
}
