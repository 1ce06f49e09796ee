//! Builds static executables, for this machine's architecture or the other one.

use std::env::consts::ARCH;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::Result;

use crate::ebpf::toolchain;
use crate::shell::{self, Run};
use crate::{artifact, install};

/// An architecture that tracer runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Architecture {
    X86_64,
    Aarch64,
}

impl Architecture {
    /// As Rust and `uname` spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Aarch64 => "aarch64",
        }
    }

    /// As Debian spells it.
    pub fn debian(self) -> &'static str {
        match self {
            Self::X86_64 => "amd64",
            Self::Aarch64 => "arm64",
        }
    }

    /// Whether this machine has it.
    pub fn is_native(self) -> bool {
        self.name() == ARCH
    }

    /// Installs its C and C++ compilers, which also link Rust programs.
    pub fn install_compilers(self) -> Result<()> {
        if self.is_native() {
            return install::packages(&["g++"]);
        }
        install::packages(&[&format!("g++-{}-linux-gnu", self.name().replace('_', "-"))])
    }
}

/// Runs `cargo ARGS` so that it links statically, and returns the executables that it built.
pub fn build(
    architecture: Architecture,
    profile: &str,
    args: &[&str],
) -> Result<artifact::Executables> {
    architecture.install_compilers()?;
    let name = architecture.name();
    let target = format!("{name}-unknown-linux-gnu");
    let mut flags = vec!["-Ctarget-feature=+crt-static".to_owned()];
    // Tests find their files by their paths, but what is shipped must not tell of this machine.
    if profile == "release" {
        let sysroot = Command::new("rustc").args(["--print", "sysroot"]).read()?;
        flags.extend(
            toolchain::remaps(Path::new(&sysroot))
                .into_iter()
                .chain(["-Cstrip=symbols".into()]),
        );
    }
    let mut cargo = shell::cargo();
    cargo
        .args(args)
        .args(["--profile", profile, "--target", &target, "--config"])
        .arg(format!("target.{target}.linker='{name}-linux-gnu-gcc'"))
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
    if !has_standard_library(&target)? && !rustup_adds(&target) {
        toolchain::offer_source(&mut cargo)?;
        cargo.arg("-Zbuild-std");
    }
    artifact::Executables::built_by(cargo)
}

fn has_standard_library(target: &str) -> Result<bool> {
    let folder = Command::new("rustc")
        .args(["--print", "target-libdir", "--target", target])
        .read()?;
    Ok(Path::new(&folder).exists())
}

fn rustup_adds(target: &str) -> bool {
    eprintln!("xtask: installing with rustup: {target}");
    let mut rustup = Command::new("rustup");
    rustup.args(["target", "add", target]).stderr(Stdio::null());
    rustup.status().is_ok_and(|status| status.success())
}
