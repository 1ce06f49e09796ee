//! Makes the static executables and the Debian packages.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use tempfile::TempDir;

use crate::artifact;
use crate::cross::{self, Architecture};
use crate::shell::{self, Run};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const DOCUMENTS: [&str; 6] = [
    "README.md",
    "CHANGELOG.md",
    "LICENSE-APACHE",
    "LICENSE-MIT",
    "tracer-ebpf/LICENSE-GPL-2.0",
    "docs",
];

/// Writes both architectures' files to `target/dist`.
pub fn run() -> Result<()> {
    let output = shell::workspace().join("target/dist");
    fs::create_dir_all(&output)?;
    let manual = artifact::executable(
        &["build", "--package", "tracer", "--example", "manual"],
        "manual",
    )?;
    for architecture in [Architecture::X86_64, Architecture::Aarch64] {
        let built = cross::build(architecture, "release", &["build", "--package", "tracer"])?
            .program("tracer")?;
        let executable = output.join(format!("tracer-{VERSION}-{}-linux", architecture.name()));
        fs::copy(&built, &executable)?;
        let package = output.join(format!("tracer_{VERSION}_{}.deb", architecture.debian()));
        pack(&executable, &manual, architecture, &package)?;
        println!("{}\n{}", executable.display(), package.display());
    }
    Ok(())
}

fn pack(
    executable: &Path,
    manual: &Path,
    architecture: Architecture,
    package: &Path,
) -> Result<()> {
    let root = TempDir::new()?;
    let folder =
        |name: &str| fs::create_dir_all(root.path().join(name)).map(|()| root.path().join(name));
    fs::copy(executable, folder("usr/bin")?.join("tracer"))?;
    Command::new(manual).arg(folder("usr/share")?).run()?;
    Command::new("gzip")
        .arg("-9nr")
        .arg(folder("usr/share/man")?)
        .run()?;
    Command::new("cp")
        .current_dir(shell::workspace())
        .arg("-r")
        .args(DOCUMENTS)
        .arg(folder("usr/share/doc/tracer")?)
        .run()?;
    let control = format!(
        "Package: tracer\nVersion: {VERSION}\nArchitecture: {}\nSection: devel\nPriority: optional\n\
         Maintainer: The tracer project\n\
         Description: per-call distributions of time and hardware counters\n \
         Traces functions of a running process, with no change to it and within an overhead budget.\n",
        architecture.debian()
    );
    fs::write(folder("DEBIAN")?.join("control"), control)?;
    Command::new("chmod")
        .args(["-R", "u=rwX,go=rX"])
        .arg(root.path())
        .run()?;
    Command::new("dpkg-deb")
        .args(["--build", "--root-owner-group"])
        .args([root.path(), package])
        .read()
        .map(drop)
}
