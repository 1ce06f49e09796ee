//! Resolution in real processes, which print where their functions are.

mod debug_files;
mod files;
mod go;
mod linking;
mod names;
mod patterns;
mod positions;
mod source;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use anyhow::Result;
use tempfile::TempDir;
use testkit::{Fixture, Target};

use super::{Function, Image, Objects};
use crate::target::Process;

fn image_of(pid: u32) -> Result<Image> {
    Image::of(&Arc::new(Process::open(pid)?), &mut Objects::default())
}

fn image_of_file(path: &Path) -> Result<Image> {
    Image::of_file(path, &mut Objects::default())
}

/// A place to alter a program, which is called `program`.
struct Folder(TempDir);

impl Folder {
    fn new() -> Result<Self> {
        Ok(Self(TempDir::new()?))
    }

    fn with(fixture: Fixture) -> Result<Self> {
        let folder = Self::new()?;
        folder.run(&format!("cp {:?} program", fixture.build()?))?;
        Ok(folder)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn program(&self) -> PathBuf {
        self.path("program")
    }

    fn run(&self, script: &str) -> Result<()> {
        testkit::run(
            Command::new("sh")
                .args(["-ec", script])
                .current_dir(&self.0),
        )?
        .success()?;
        Ok(())
    }
}

fn start(program: impl AsRef<Path>) -> Result<(Target, Image)> {
    let target = Target::start(program)?;
    let image = image_of(target.pid())?;
    Ok((target, image))
}

fn find(image: &Image, pattern: &str) -> Vec<Function> {
    image.find(&pattern.parse().unwrap())
}

#[track_caller]
fn only(image: &Image, pattern: &str) -> Function {
    let found = find(image, pattern);
    assert_eq!(found.len(), 1, "{pattern} matches {found:#?}");
    found[0].clone()
}

#[test]
fn images_can_move_between_threads() {
    fn is_send(_: impl Send) {}
    let image = image_of(std::process::id()).unwrap();
    let own = only(&image, "tests::images_can_move_between_threads");
    let address = images_can_move_between_threads as fn() as usize;
    assert_eq!(own.entries[0].address, address as u64);
    is_send((image, own, Objects::default()));
}
