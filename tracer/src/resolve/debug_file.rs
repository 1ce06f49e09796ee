//! Finds the separate file that holds a stripped object's symbols.

use std::fs::File;
use std::path::PathBuf;

use super::elf::Elf;
use crate::target::Process;

/// The debug file of this very build, from the target's file system or else from tracer's.
pub fn find(stripped: &Elf, process: &Process) -> Option<Elf> {
    let build_id = stripped.build_id()?;
    let path = path_for(build_id)?;
    [process.open_in_root(&path), File::open(&path)]
        .into_iter()
        .flatten()
        .find_map(|file| of_build(&file, build_id))
}

pub fn of_build(file: &File, build_id: &[u8]) -> Option<Elf> {
    Elf::map(file)
        .ok()
        .filter(|debug| debug.build_id() == Some(build_id))
}

fn path_for(build_id: &[u8]) -> Option<PathBuf> {
    let (folder, rest) = build_id.split_first()?;
    let file: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
    Some(format!("/usr/lib/debug/.build-id/{folder:02x}/{file}.debug").into())
}
