//! Runs the kernel tests on older kernels and on both architectures, in emulated machines.

mod debian;
mod image;
mod qemu;
mod selection;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::process::Command;
use std::thread;
use std::time::Instant;

use anyhow::{Result, ensure};

use crate::cross::Architecture::{Aarch64, X86_64};
use crate::shell::{self, Run};
use crate::{artifact, install};
use debian::Unavailable;
use image::Image;
use qemu::{Guest, Qemu};

/// 6.1 has no `uprobe_multi`. `max` authenticates pointers, by a cipher that is quick to emulate.
const GUESTS: [Guest; 3] = [
    Guest {
        architecture: X86_64,
        series: "6.1",
        cpu: "max",
    },
    Guest {
        architecture: Aarch64,
        series: "6.1",
        cpu: "cortex-a72",
    },
    Guest {
        architecture: Aarch64,
        series: "6.12",
        cpu: "max,pauth-impdef=on,sve=off",
    },
];

/// Runs the tests whose names contain `filter`, in every guest or `only` one.
pub fn run(filter: Option<&str>, only: Option<&str>) -> Result<()> {
    let guests = GUESTS
        .iter()
        .filter(|it| only.is_none_or(|only| it.name() == only));
    let guests: Vec<_> = guests.collect();
    ensure!(
        !guests.is_empty(),
        "no such guest; there are {}",
        GUESTS.map(|it| it.name()).join(", ")
    );
    install::packages(&["cpio", "libboost-context-dev"])?;
    let host_tests = artifact::executable(&["test", "--workspace", "--no-run"], "kernel")?;
    let listing = Command::new(host_tests).arg("--list").args(filter).read()?;
    let tests = listing.lines().filter_map(|it| it.strip_suffix(": test"));
    let tests: Vec<_> = tests.collect();

    // Each guest keeps one core busy, and runs while the next one's files are built.
    thread::scope(|scope| {
        let mut running = Vec::new();
        for guest in guests {
            let chosen = choose(guest, &tests);
            if chosen.is_empty() {
                continue;
            }
            match guest.kernel() {
                Err(error) if only.is_none() && error.is::<Unavailable>() => {
                    eprintln!("xtask: {}: skipped all other tests: {error}", guest.name());
                    continue;
                }
                kernel => kernel?,
            };
            let qemu = Qemu::fetch()?;
            let files = tempfile::NamedTempFile::new_in(shell::scratch("vm"))?;
            Image::build(guest.architecture)?.write(&chosen, files.as_file())?;
            running.push(scope.spawn(move || {
                let (began, name) = (Instant::now(), guest.name());
                let log = shell::scratch(&format!("vm/{name}.log"));
                eprintln!("xtask: {name}: booting; its console is {}", log.display());
                qemu.boot(guest, files.path(), File::create(&log)?)?;
                let console = String::from_utf8_lossy(&fs::read(log)?).replace('\r', "");
                println!("{name}, after {:.0?}:\n{console}", began.elapsed());
                judge(&console, chosen.len()).map_err(|error| error.context(name))
            }));
        }
        (running.into_iter()).try_for_each(|it| it.join().expect("the thread does not panic"))
    })
}

/// The tests that `guest` runs. It names the others, with the reasons.
fn choose<'a>(guest: &Guest, tests: &[&'a str]) -> Vec<&'a str> {
    let mut by_reason = BTreeMap::<_, Vec<_>>::new();
    for &test in tests {
        let reason = selection::reason_to_skip(guest, test);
        by_reason.entry(reason).or_default().push(test);
    }
    let (chosen, name) = (by_reason.remove(&None).unwrap_or_default(), guest.name());
    for (reason, skipped) in by_reason {
        let (count, reason) = (skipped.len(), reason.unwrap_or_default());
        eprintln!("xtask: {name}: skipped {count} tests: {reason}");
        skipped.iter().for_each(|test| eprintln!("    {test}"));
    }
    if !chosen.is_empty() {
        let reason = selection::NO_BREAKPOINTS;
        eprintln!("xtask: {name}: skipped every assertion on a call's writes: {reason}");
    }
    chosen
}

/// Fails unless the console shows that all of the tests ran and passed.
fn judge(console: &str, tests: usize) -> Result<()> {
    let verdict = console.lines().find_map(|it| it.strip_prefix("verdict: "));
    ensure!(
        verdict.is_some(),
        "the guest gave no verdict: it crashed or ran out of time"
    );
    ensure!(verdict == Some("passed"), "tests failed");
    ensure!(
        console.contains(&format!("test result: ok. {tests} passed;")),
        "the guest did not run all {tests} tests"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_verdict_on_every_test_is_a_pass() {
        let result = "test result: ok. 3 passed; 0 failed\n";
        assert!(judge(&format!("{result}verdict: passed\n"), 3).is_ok());
        assert!(judge(&format!("{result}verdict: passed\n"), 4).is_err());
        assert!(judge(&format!("{result}verdict: failed\n"), 3).is_err());
        assert!(judge(result, 3).is_err());
    }
}
