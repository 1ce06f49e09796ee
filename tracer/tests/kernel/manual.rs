//! The manual and the messages, against the program that they describe.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    process::Command,
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use clap::{CommandFactory, Parser};
use tempfile::TempDir;
use testkit::{CephLab, Fixture, Target, Tracer, run};
use tracer::cli::Arguments;

use crate::support::TRACER;

fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .expect("it is in a workspace")
}

fn files_below(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    let wanted = |path: PathBuf| {
        if path.extension().is_some_and(|it| it == extension) {
            vec![path]
        } else {
            files_below(&path, extension)
        }
    };
    entries.flat_map(wanted).collect()
}

fn pages() -> Vec<PathBuf> {
    [
        vec![checkout().join("README.md")],
        files_below(&checkout().join("docs"), "md"),
    ]
    .concat()
}

/// The arguments of each `tracer` command in a page's shell blocks, as the shell is to read them.
fn commands(page: &Path) -> Result<Vec<String>> {
    let text = fs::read_to_string(page)?.replace("\\\n", "");
    let lines = text
        .split("```sh\n")
        .skip(1)
        .flat_map(|block| block.split("```").next().unwrap_or_default().lines());
    let commands = lines.filter(|line| line.starts_with("sudo ") || line.starts_with("tracer "));
    Ok(commands
        .filter_map(|line| {
            line.replace("\"$(command -v tracer)\"", "tracer")
                .split_once("tracer ")
                .map(|it| it.1.into())
        })
        .collect())
}

/// Runs a page's commands in order. One that names no `$PID` is about another machine's programs.
fn run_page(page: &Path, pid: u32, mut work: impl FnMut() -> Result<()>) -> Result<usize> {
    let (folder, mut ran) = (TempDir::new()?, 0);
    for arguments in commands(page)? {
        let mut shell = Command::new("bash");
        shell
            .args(["-c", &format!("exec \"$0\" {arguments}"), TRACER])
            .env("PID", pid.to_string())
            .current_dir(&folder);
        let outcome = match arguments.split(' ').next() {
            Some("attach") if !arguments.contains("$PID") => continue,
            Some("run") if !arguments.contains("-- ls") => continue,
            Some("attach") if !arguments.contains("--dry-run") => {
                let tracer = Tracer::spawn(&mut shell)?;
                work()?;
                tracer.stop()?
            }
            _ => run(&mut shell)?,
        };
        ensure!(
            matches!(outcome.status.code(), Some(0 | 3)),
            "in {}: {outcome:#?}",
            page.display()
        );
        ran += 1;
    }
    Ok(ran)
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn the_commands_in_the_manual_work() -> Result<()> {
    let storage =
        Target::start(Fixture::new(checkout().join("xtask/examples/storage.rs")).build()?)?;
    let mut ran = 0;
    // The guide to contention has a test of its own.
    for page in pages()
        .iter()
        .filter(|it| !it.ends_with("ceph.md") && !it.ends_with("contention.md"))
    {
        // The workload never pauses, so any stretch of time has calls.
        ran += run_page(page, storage.pid(), || {
            thread::sleep(Duration::from_millis(200));
            Ok(())
        })?;
    }
    assert!(ran >= 12, "only {ran} commands were found");
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn the_commands_in_the_guide_to_ceph_work() -> Result<()> {
    let lab = CephLab::up()?;
    assert!(
        run_page(&checkout().join("docs/ceph.md"), lab.osd_pid(), || lab
            .load(1)
            .map(drop))?
            >= 3
    );
    Ok(())
}

#[test]
fn every_command_in_the_manual_parses() -> Result<()> {
    for page in pages() {
        for arguments in commands(&page)? {
            let split = run(Command::new("bash")
                .args([
                    "-c",
                    &format!(
                        "printf '%s\\0' tracer {}",
                        arguments.split('|').next().unwrap_or_default()
                    ),
                ])
                .env("PID", "1"))?
            .success()?;
            Arguments::try_parse_from(split.stdout.trim_end_matches('\n').split_terminator('\0'))
                .with_context(|| format!("`{arguments}` in {}", page.display()))?;
        }
    }
    Ok(())
}

#[test]
fn every_flag_in_a_message_or_a_page_exists() -> Result<()> {
    let program = Arguments::command();
    let arguments = program
        .get_subcommands()
        .chain([&program])
        .flat_map(|command| command.get_arguments());
    let flags: BTreeSet<_> = arguments
        .filter_map(|argument| argument.get_long())
        .chain(["help"])
        .collect();
    let sources = files_below(&checkout().join("tracer/src"), "rs")
        .into_iter()
        .filter(|it| !it.to_string_lossy().contains("tests"));
    for file in sources.chain(pages()) {
        let text = fs::read_to_string(&file)?;
        let lines = text
            .split("#[cfg(test)]\nmod tests {")
            .next()
            .unwrap_or_default()
            .lines();
        // These lines are about other programs.
        for line in lines.filter(|line| {
            ![
                "cargo ",
                "perf ",
                "rados ",
                "aws ",
                "gcloud ",
                "gcc ",
                "container ",
                "GCP",
                "link with ",
            ]
            .iter()
            .any(|it| line.contains(it))
        }) {
            let words = line.split(|it: char| !it.is_ascii_lowercase() && it != '-');
            for flag in words
                .filter_map(|word| word.strip_prefix("--"))
                .filter(|it| it.starts_with(|it: char| it != '-'))
            {
                ensure!(
                    flags.contains(flag),
                    "{} names --{flag}, in: {line}",
                    file.display()
                );
            }
        }
    }
    Ok(())
}
