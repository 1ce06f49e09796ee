//! Boots one guest under software emulation, with no network.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

use super::debian::{self, Archive};
use crate::cross::Architecture;

/// Only a hang should reach it.
const TIME_LIMIT: &str = "420s";

/// A kernel on an emulated machine.
pub struct Guest {
    pub architecture: Architecture,
    /// The series of Debian's kernel.
    pub series: &'static str,
    /// QEMU's name for the CPU.
    pub cpu: &'static str,
}

impl Guest {
    pub fn name(&self) -> String {
        format!("{}-{}", self.architecture.debian(), self.series)
    }

    /// Fetches the series' latest kernel, once.
    pub fn kernel(&self) -> Result<PathBuf> {
        let folder = debian::cached(&format!("linux-{}", self.name()), |folder| {
            let (series, architecture) = (self.series, self.architecture.debian());
            let package = format!("linux-image-{series}.*-cloud-{architecture}");
            let unpacked = tempfile::tempdir_in(folder)?;
            Archive::open(self.architecture)?.unpack(&[&package], unpacked.path())?;
            let image = fs::read_dir(unpacked.path().join("boot"))?
                .flatten()
                .find(|file| file.file_name().to_string_lossy().starts_with("vmlinuz"))
                .with_context(|| format!("{package} holds no kernel"))?;
            Ok(fs::rename(image.path(), folder.join("vmlinuz"))?)
        })?;
        Ok(folder.join("vmlinuz"))
    }
}

/// The emulator, unpacked rather than installed: its packages can conflict with a newer `qemu-utils`.
pub struct Qemu(PathBuf);

impl Qemu {
    pub fn fetch() -> Result<Self> {
        let packages = ["qemu-system-arm", "qemu-system-x86"];
        debian::cached("qemu", |it| debian::unpack_with_dependencies(&packages, it)).map(Self)
    }

    /// Runs `guest` until it powers off or its time is up. Its console goes to `log`.
    pub fn boot(&self, guest: &Guest, files: &Path, log: File) -> Result<()> {
        let root = self.0.display();
        let libraries = format!("lib/{}-linux-gnu", std::env::consts::ARCH);
        let (machine, console) = match guest.architecture {
            Architecture::Aarch64 => ("virt", "ttyAMA0"),
            Architecture::X86_64 => ("pc", "ttyS0"),
        };
        let program = format!("qemu-system-{}", guest.architecture.name());
        let unpacked = self.0.join("usr/bin").join(&program);
        let mut qemu = Command::new("timeout");
        qemu.args(["--foreground", TIME_LIMIT]);
        // apt fetches nothing that is installed already.
        if unpacked.exists() {
            qemu.arg(unpacked)
                .env(
                    "LD_LIBRARY_PATH",
                    format!("{root}/usr/{libraries}:{root}/{libraries}"),
                )
                .env("QEMU_MODULE_DIR", format!("{root}/usr/{libraries}/qemu"))
                .args(["-L", &format!("{root}/usr/share/qemu")])
                .args(["-L", &format!("{root}/usr/share/seabios")]);
        } else {
            qemu.arg(program);
        }
        qemu.args(["-accel", "tcg", "-M", machine, "-cpu", guest.cpu])
            // An instruction takes 2 ns however busy the host is. Counts are exact with one CPU only.
            .args(["-icount", "shift=1,sleep=off", "-smp", "1", "-m", "1024"])
            .args(["-nodefaults", "-nic", "none", "-display", "none"])
            .args(["-serial", "stdio", "-no-reboot", "-append"])
            .arg(format!("console={console} quiet panic=-1"))
            .arg("-kernel")
            .arg(guest.kernel()?)
            .arg("-initrd")
            .arg(files)
            .stdin(Stdio::null())
            .stderr(log.try_clone()?)
            .stdout(log)
            .status()
            .context("cannot start QEMU")?;
        Ok(())
    }
}
