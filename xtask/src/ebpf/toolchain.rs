//! Makes stable Rust compile for BPF, a target whose `core` has to be built from source.

use std::env;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

use super::{FLAGS, TARGET};
use crate::install;
use crate::shell::{self, Run};

/// Where a sysroot keeps the standard library's source.
const LIBRARY: &str = "lib/rustlib/src/rust/library";

/// The folder that cargo builds `tracer-ebpf` in.
pub fn target_dir(architecture: &str) -> PathBuf {
    shell::scratch("ebpf").join(architecture)
}

/// `cargo SUBCOMMAND` for `tracer-ebpf` on the BPF target.
pub fn cargo(subcommand: &str, architecture: &str) -> Result<Command> {
    let mut cargo = shell::cargo();
    let sysroot = offer_source(&mut cargo)?;
    cargo
        .args([subcommand, "--manifest-path", "tracer-ebpf/Cargo.toml"])
        .args([
            "--locked",
            "--release",
            "--bins",
            "-Zbuild-std=core",
            "--target",
            TARGET,
        ])
        .env("CARGO_TARGET_DIR", target_dir(architecture))
        .env(
            "CARGO_ENCODED_RUSTFLAGS",
            rustflags(&sysroot).join("\x1f")
                + &format!("\x1f--cfg=bpf_target_arch=\"{architecture}\""),
        );
    Ok(cargo)
}

/// Lets `cargo` take `-Zbuild-std` on a stable toolchain. Returns the sysroot that has the source.
pub fn offer_source(cargo: &mut Command) -> Result<PathBuf> {
    let mut sysroot = PathBuf::from(rustc(&["--print", "sysroot"])?);
    if !sysroot.join(LIBRARY).exists() && !rustup_adds_source() {
        sysroot = private_sysroot(&sysroot)?;
        cargo.env("RUSTC", sysroot.join("rustc"));
    }
    cargo.env("RUSTC_BOOTSTRAP", "1");
    Ok(sysroot)
}

/// Builds and installs bpf-linker unless it is on the path.
pub fn install_linker() -> Result<()> {
    if which::which("bpf-linker").is_ok() {
        return Ok(());
    }
    install::packages(install::LLVM)?;
    eprintln!("xtask: installing with cargo: bpf-linker");
    shell::cargo()
        .args(["install", "bpf-linker@0.13.0", "--locked"])
        .args(["--no-default-features", "--features", "llvm-22"])
        .env(
            "LLVM_PREFIX",
            Command::new("llvm-config-22").arg("--prefix").read()?,
        )
        .run()
}

/// [`FLAGS`], and those that keep this machine's folders out of the objects.
fn rustflags(sysroot: &Path) -> Vec<String> {
    FLAGS
        .iter()
        .map(|&flag| flag.to_owned())
        .chain(remaps(sysroot))
        .collect()
}

/// The flags that keep this machine's folders, and its registries' names, out of what is built.
pub fn remaps(sysroot: &Path) -> Vec<String> {
    let cargo_home = env::var_os("CARGO_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cargo")))
        .unwrap_or_default();
    let registries = fs::read_dir(cargo_home.join("registry/src"))
        .into_iter()
        .flatten()
        .flatten();
    // The last match wins, and a private sysroot lies inside the checkout.
    let folders = [(shell::workspace().to_owned(), ".")]
        .into_iter()
        .chain(registries.map(|it| (it.path(), "crates")))
        .chain([(sysroot.to_owned(), "rust")]);
    folders
        .map(|(folder, name)| format!("--remap-path-prefix={}={name}", folder.display()))
        .collect()
}

fn rustc(args: &[&str]) -> Result<String> {
    Command::new("rustc").args(args).read()
}

fn version() -> Result<String> {
    let banner = rustc(&["--version"])?;
    let version = banner.split(' ').nth(1);
    Ok(version
        .with_context(|| format!("rustc names no version in `{banner}`"))?
        .to_owned())
}

fn private_sysroot_dir() -> Result<PathBuf> {
    Ok(shell::scratch(&format!("sysroot-{}", version()?)))
}

fn rustup_adds_source() -> bool {
    // A private sysroot means that rustup has been asked before.
    if private_sysroot_dir().is_ok_and(|sysroot| sysroot.join("rustc").exists()) {
        return false;
    }
    eprintln!("xtask: installing with rustup: rust-src");
    let mut rustup = Command::new("rustup");
    rustup
        .args(["component", "add", "rust-src"])
        .stderr(Stdio::null());
    rustup.status().is_ok_and(|status| status.success())
}

/// A sysroot that joins conda-forge's copy of the source to the libraries of `toolchain`.
///
/// Cargo asks rustc where the source is, so the sysroot holds a `rustc` that answers with it.
fn private_sysroot(toolchain: &Path) -> Result<PathBuf> {
    let sysroot = private_sysroot_dir()?;
    let wrapper = sysroot.join("rustc");
    if wrapper.exists() {
        return Ok(sysroot);
    }
    let package = format!("rust-src={}", version()?);
    eprintln!("xtask: rustup cannot supply it; installing with micromamba: {package}");
    if sysroot.exists() {
        fs::remove_dir_all(&sysroot)?;
    }
    Command::new("micromamba")
        .args([
            "create",
            "--yes",
            "--quiet",
            "--no-deps",
            "--override-channels",
        ])
        .args(["--channel", "conda-forge", &package, "--prefix"])
        .arg(&sysroot)
        .run()
        .context(
            "the BPF target needs the standard library's source; \
             get `rustup component add rust-src` to work, or install micromamba",
        )?;

    let host = Path::new("lib/rustlib").join(rustc(&["--print", "host-tuple"])?);
    symlink(toolchain.join(&host), sysroot.join(&host))?;
    fs::write(
        &wrapper,
        "#!/bin/sh\nexec rustc --sysroot \"${0%/*}\" \"$@\"\n",
    )?;
    fs::set_permissions(&wrapper, fs::Permissions::from_mode(0o755))?;
    Ok(sysroot)
}
