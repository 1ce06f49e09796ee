//! Assembles the file system of a guest, which has no compiler.
//!
//! The tests know their files by absolute paths, so each has the same path as on the host.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use testkit::{Fixture, Workshop};

use super::debian::{self, Archive};
use super::selection;
use crate::artifact::Executables;
use crate::cross::{self, Architecture};
use crate::shell::{self, Run};

/// What the tests and their targets run or link against.
const USERLAND: &[&str] = &[
    "bash",
    "busybox-static",
    "libboost-context1.*-dev",
    "libboost-context1.*.0",
    "libc6",
    "libcap-ng0",
    "libgcc-s1",
    "libstdc++6",
    "libtinfo6",
    "util-linux",
];

/// The files that all guests of one architecture share.
pub struct Image {
    /// A cpio archive.
    archive: PathBuf,
    fixtures: PathBuf,
    /// Keeps tracer from setting watchpoints. QEMU 7.2 can raise a second debug exception at the
    /// first instruction of the x86-64 kernel's handler, which then never returns.
    guard: PathBuf,
    tests: PathBuf,
}

impl Image {
    /// Builds tracer, its kernel tests and their targets.
    pub fn build(architecture: Architecture) -> Result<Self> {
        let executables = if architecture.is_native() {
            let mut cargo = shell::cargo();
            cargo.args(["test", "--workspace", "--no-run"]);
            Executables::built_by(cargo)?
        } else {
            let args = ["test", "--package=tracer", "--test=kernel", "--no-run"];
            cross::build(architecture, "guest", &args)?
        };
        let (tracer, tests) = (executables.program("tracer")?, executables.get("kernel")?);

        let name = architecture.name();
        let userland = debian::cached(&format!("userland-{name}"), |folder| {
            Archive::open(architecture)?.unpack(USERLAND, folder)?;
            Ok(fs::remove_dir_all(folder.join("usr/share"))?)
        })?;
        let fixtures = shell::scratch(&format!("vm/fixtures-{name}"));
        fs::create_dir_all(&fixtures)?;
        let workshop = Workshop {
            architecture: name,
            folder: fixtures.clone(),
            libraries: Some(userland.join(format!("usr/lib/{name}-linux-gnu"))),
        };
        selection::build_fixtures(&workshop)?;
        let guard = workshop.build(&Fixture::new("hold_debug_registers.c"))?;

        let own = tempfile::tempdir_in(shell::scratch("vm"))?;
        Command::new("cp")
            .args(["--recursive", "--parents"])
            .args([&tracer, &tests, &fixtures, Fixture::sources(), own.path()])
            .run()?;
        Command::new("chmod")
            .args(["-R", "a+rX"])
            .arg(own.path())
            .run()?;
        let init = own.path().join("init");
        fs::write(&init, include_str!("init.sh"))?;
        fs::set_permissions(&init, fs::Permissions::from_mode(0o755))?;

        let archive = shell::scratch(&format!("vm/{name}.cpio"));
        let file = File::create(&archive)?;
        append(&userland, &file)?;
        append(own.path(), &file)?;
        Ok(Self {
            archive,
            fixtures,
            guard,
            tests,
        })
    }

    /// Writes the initial file system of a guest that runs these tests.
    pub fn write(&self, names: &[&str], mut file: &File) -> Result<()> {
        let script = format!(
            "TESTKIT_FIXTURES='{}' TESTKIT_NO_BREAKPOINTS=1 exec '{}' '{}' \
             --include-ignored --test-threads=1 --color=never --nocapture --exact {}\n",
            self.fixtures.display(),
            self.guard.display(),
            self.tests.display(),
            names.join(" ")
        );
        let folder = tempfile::tempdir()?;
        fs::write(folder.path().join("tests"), script)?;
        file.write_all(&fs::read(&self.archive)?)?;
        append(folder.path(), file)
    }
}

/// The kernel unpacks any number of archives that follow each other.
fn append(folder: &Path, file: &File) -> Result<()> {
    Command::new("sh")
        .args(["-c", "find . | cpio --quiet -o -H newc -R 0:0"])
        .current_dir(folder)
        .stdout(file.try_clone()?)
        .read()
        .map(drop)
}
