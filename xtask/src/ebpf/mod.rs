//! Builds the BPF objects, which are committed so that building tracer needs only stable Rust.

mod digest;
pub mod toolchain;

use std::fs;

use anyhow::{Context, Result};

use crate::shell::{self, Run};

pub use toolchain::cargo;

/// The object with the program that does nothing, from the top of the checkout.
pub const EMPTY: &str = "xtask/bpf/empty.o";

const TARGET: &str = "bpfel-unknown-none";

/// The compiler flags that shape the objects. Debug info would bring BTF, which nothing reads.
const FLAGS: &[&str] = &["-Ctarget-cpu=v3", "-Cdebuginfo=0"];

/// An architecture, a binary of `tracer-ebpf`, and where its object is committed.
const OBJECTS: &[(&str, &str, &str)] = &[
    ("x86_64", "probes", "tracer/bpf/probes-x86_64.o"),
    ("aarch64", "probes", "tracer/bpf/probes-aarch64.o"),
    ("x86_64", "empty", EMPTY),
];

/// The architectures whose registers the programs can read.
pub const ARCHITECTURES: [&str; 2] = ["x86_64", "aarch64"];

/// Rebuilds the objects and their digests.
pub fn build() -> Result<()> {
    toolchain::install_linker()?;
    // Taken first, so that an edit during the build leaves the objects marked as stale.
    let sources = digest::of_sources(shell::workspace(), FLAGS)?;
    for architecture in ARCHITECTURES {
        cargo("build", architecture)?.run()?;
    }
    for (architecture, binary, path) in OBJECTS {
        let built = toolchain::target_dir(architecture)
            .join(TARGET)
            .join("release")
            .join(binary);
        let object =
            fs::read(&built).with_context(|| format!("cannot read {}", built.display()))?;
        digest::write(&shell::workspace().join(path), &object, &sources)
            .with_context(|| format!("cannot write {path}"))?;
        eprintln!("xtask: wrote {path} ({} bytes)", object.len());
    }
    Ok(())
}

/// Fails unless the committed objects were built from the present sources. Needs no BPF toolchain.
pub fn check() -> Result<()> {
    let sources = digest::of_sources(shell::workspace(), FLAGS)?;
    OBJECTS.iter().try_for_each(|(.., path)| {
        digest::verify(&shell::workspace().join(path), &sources)
            .with_context(|| format!("{path} is stale (run `cargo xtask build-ebpf`)"))
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn committed_objects_match_their_sources() -> anyhow::Result<()> {
        super::check()
    }
}
