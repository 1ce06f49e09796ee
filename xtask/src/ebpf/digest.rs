//! Ties an object to the sources it was built from, by a `.digest` file beside it.
//!
//! Rebuilding and comparing would need the BPF toolchain, and would differ between compilers.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};
use walkdir::{DirEntry, WalkDir};

/// Everything in the checkout that goes into the objects.
const SOURCES: &[&str] = &[
    "tracer-common/Cargo.toml",
    "tracer-common/src",
    "tracer-ebpf/Cargo.lock",
    "tracer-ebpf/Cargo.toml",
    "tracer-ebpf/src",
];

/// A digest of `flags` and of the sources in `checkout`, wherever that lies.
pub fn of_sources(checkout: &Path, flags: &[&str]) -> Result<String> {
    let mut listing = flags.join(" ");
    for source in SOURCES {
        let walk = WalkDir::new(checkout.join(source)).sort_by_file_name();
        for entry in walk {
            let entry = entry?;
            if is_source(&entry) {
                let name = entry.path().strip_prefix(checkout)?.display();
                let text = fs::read(entry.path()).with_context(|| format!("cannot read {name}"))?;
                listing += &format!("\n{} {name}", sha256(text));
            }
        }
    }
    Ok(sha256(listing))
}

/// Within a folder only Rust files count, so that an editor's leftovers change nothing.
fn is_source(entry: &DirEntry) -> bool {
    let is_rust = entry
        .path()
        .extension()
        .is_some_and(|extension| extension == "rs");
    entry.file_type().is_file() && (entry.depth() == 0 || is_rust)
}

/// Writes `object` to `path`, and its digest file.
pub fn write(path: &Path, object: &[u8], sources: &str) -> Result<()> {
    fs::create_dir_all(path.with_file_name(""))?;
    fs::write(path, object)?;
    Ok(fs::write(
        path.with_extension("digest"),
        record(object, sources),
    )?)
}

/// Fails unless the object at `path` is the one that was written for `sources`.
pub fn verify(path: &Path, sources: &str) -> Result<()> {
    let object = fs::read(path).context("cannot read it")?;
    let recorded =
        fs::read_to_string(path.with_extension("digest")).context("cannot read its digest")?;
    ensure!(
        recorded == record(&object, sources),
        "it or its sources changed after it was built"
    );
    Ok(())
}

fn record(object: &[u8], sources: &str) -> String {
    format!("sources {sources}\nobject {}\n", sha256(object))
}

fn sha256(bytes: impl AsRef<[u8]>) -> String {
    format!("{:x}", Sha256::digest(bytes))
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    fn checkout() -> Result<TempDir> {
        let checkout = TempDir::new()?;
        for source in SOURCES {
            let path = checkout.path().join(source.replace("src", "src/lib.rs"));
            fs::create_dir_all(path.with_file_name(""))?;
            fs::write(path, source)?;
        }
        Ok(checkout)
    }

    #[test]
    fn sources_and_flags_count_but_the_checkouts_path_does_not() -> Result<()> {
        let (here, there) = (checkout()?, checkout()?);
        let original = of_sources(here.path(), &["-O"])?;
        assert_ne!(of_sources(here.path(), &["-g"])?, original);

        fs::write(there.path().join("tracer-ebpf/src/lib.rs~"), "")?;
        assert_eq!(of_sources(there.path(), &["-O"])?, original);

        fs::write(there.path().join("tracer-common/src/lib.rs"), "edited")?;
        assert_ne!(of_sources(there.path(), &["-O"])?, original);
        Ok(())
    }

    #[test]
    fn other_sources_or_another_object_are_stale() -> Result<()> {
        let folder = TempDir::new()?;
        let path = folder.path().join("bpf/probes.o");
        write(&path, b"object", "sources")?;
        verify(&path, "sources")?;
        assert!(verify(&path, "other sources").is_err());

        fs::write(&path, b"another object")?;
        assert!(verify(&path, "sources").is_err());
        Ok(())
    }
}
