//! Fetches packages from this machine's apt sources and unpacks them, without installing any.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fmt, fs};

use anyhow::{Context, Result};

use crate::cross::Architecture;
use crate::shell::{self, Run};

/// A package that this machine's sources do not offer.
#[derive(Debug)]
pub struct Unavailable(String);

impl fmt::Display for Unavailable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "apt's sources have no {}; add Debian 12's bookworm and bookworm-security",
            self.0
        )
    }
}

/// apt's view of one architecture, with lists of its own.
pub struct Archive {
    architecture: &'static str,
    state: PathBuf,
}

impl Archive {
    /// Fetches the lists of packages.
    pub fn open(architecture: Architecture) -> Result<Self> {
        let architecture = architecture.debian();
        let state = shell::scratch("vm/apt").join(architecture);
        fs::create_dir_all(state.join("lists/partial"))?;
        let archive = Self {
            architecture,
            state,
        };
        archive.apt("apt-get").args(["-qq", "update"]).run()?;
        Ok(archive)
    }

    fn apt(&self, program: &str) -> Command {
        let (architecture, state) = (self.architecture, self.state.display());
        let mut apt = Command::new(program);
        apt.args([
            format!("-oAPT::Architecture={architecture}"),
            format!("-oAPT::Architectures={architecture}"),
            format!("-oDir::State::Lists={state}/lists"),
            format!("-oDir::Cache={state}"),
            // Without these, each command would parse the lists again.
            "-oDir::Cache::pkgcache=packages.bin".into(),
            "-oDir::Cache::srcpkgcache=sources.bin".into(),
            "-oDir::State::status=/dev/null".into(),
            // apt's own user cannot write in the checkout.
            "-oAPT::Sandbox::User=root".into(),
        ]);
        apt
    }

    /// Unpacks packages into `folder`. A `*` in a name stands for the highest version number.
    pub fn unpack(&self, patterns: &[&str], folder: &Path) -> Result<()> {
        let known = self.apt("apt-cache").arg("pkgnames").read()?;
        let downloads = tempfile::tempdir_in(&self.state)?;
        let mut download = self.apt("apt-get");
        download.args(["-qq", "download"]).current_dir(&downloads);
        for pattern in patterns {
            download
                .arg(newest(pattern, &known).with_context(|| Unavailable(pattern.to_string()))?);
        }
        download.run()?;
        unpack_all(downloads.path(), folder)
    }
}

/// Unpacks what installing `packages` would add to this machine into `folder`.
pub fn unpack_with_dependencies(packages: &[&str], folder: &Path) -> Result<()> {
    let downloads = tempfile::tempdir()?;
    fs::create_dir(downloads.path().join("partial"))?;
    Command::new("apt-get")
        .args([
            "-qq",
            "install",
            "--download-only",
            "--no-install-recommends",
        ])
        .args(["-oDebug::NoLocking=1", "-oAPT::Sandbox::User=root"])
        .arg(format!(
            "-oDir::Cache::archives={}",
            downloads.path().display()
        ))
        .args(packages)
        .run()?;
    unpack_all(downloads.path(), folder)
}

fn unpack_all(downloads: &Path, folder: &Path) -> Result<()> {
    for entry in fs::read_dir(downloads)? {
        let file = entry?.path();
        if file.extension().is_some_and(|it| it == "deb") {
            Command::new("dpkg-deb")
                .arg("--extract")
                .args([&file, folder])
                .run()?;
        }
    }
    Ok(())
}

/// The folder of this name, which `fill` fills only if no earlier run has.
pub fn cached(name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let parent = shell::scratch("vm");
    let folder = parent.join(name);
    if !folder.exists() {
        eprintln!("xtask: fetching with apt-get: {name}");
        fs::create_dir_all(&parent)?;
        let staging = tempfile::tempdir_in(&parent)?;
        fill(staging.path())?;
        fs::rename(staging.keep(), &folder)?;
    }
    Ok(folder)
}

/// The line of `known` that matches `pattern` with the highest numbers in place of its `*`.
fn newest<'a>(pattern: &'a str, known: &'a str) -> Option<&'a str> {
    let Some((prefix, suffix)) = pattern.split_once('*') else {
        return Some(pattern);
    };
    let version = |name: &str| -> Option<Vec<u32>> {
        let middle = name.strip_prefix(prefix)?.strip_suffix(suffix)?;
        let numbers = middle.split('+').next()?.split(['.', '-']);
        numbers.map(|number| number.parse().ok()).collect()
    };
    let matches = known.lines().filter_map(|it| Some((version(it)?, it)));
    matches.max().map(|(_, name)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_series_leads_to_its_latest_release() {
        let known = "k-6.1.0-9-cloud\nk-6.1.0-61-cloud\nk-6.1.0-62-cloud-dbg\n\
                     k-6.12-cloud\nk-6.12.99+deb12-cloud\nk-6.12.122+deb12-cloud\n";
        assert_eq!(newest("k-6.1.*-cloud", known), Some("k-6.1.0-61-cloud"));
        assert_eq!(
            newest("k-6.12.*-cloud", known),
            Some("k-6.12.122+deb12-cloud")
        );
        assert_eq!(newest("k-6.6.*-cloud", known), None);
    }
}
