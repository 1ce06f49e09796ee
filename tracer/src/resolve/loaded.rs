//! Finds which objects a process has loaded, where, and in what order the loader searches them.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::iter::successors;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use object::elf::{DT_DEBUG, PT_DYNAMIC, PT_INTERP, PT_LOAD};
use procfs::process::{MMPermissions, MMapPath, MemoryMap};

use super::elf::Elf;
use super::object::{Object, Objects};
use crate::target::{Process, open_file};

// Field offsets in the `r_debug` and `link_map` of <link.h>, the same in glibc and musl.
const R_MAP: u64 = 8;
const R_STATE: u64 = 24;
const L_LD: u64 = 16;
const L_NEXT: u64 = 24;
/// Ends the walk of a link map that is circular.
const MAX_LINKS: usize = 1 << 14;

/// An object at its place in a process.
#[derive(Debug)]
pub struct Loaded {
    pub object: Arc<Object>,
    /// What the loader added to every address in the file.
    bias: u64,
}

impl Loaded {
    /// The process's address for one of the file.
    pub fn to_process(&self, address: u64) -> u64 {
        address.wrapping_add(self.bias)
    }

    /// The file's address for one of the process.
    pub fn to_file(&self, address: u64) -> u64 {
        address.wrapping_sub(self.bias)
    }

    /// The file offset of the code at an address of the process.
    pub fn code_offset(&self, address: u64) -> Option<u64> {
        let address = self.to_file(address);
        let segment = self.object.elf.segment_at(address)?;
        segment.is_executable().then(|| segment.offset_of(address))
    }

    /// The process's addresses for each segment of one `PT_*` kind.
    pub fn segments(&self, kind: u32) -> impl Iterator<Item = Range<u64>> {
        let ranges = self.object.elf.segments(kind).map(|it| &it.addresses);
        ranges.map(|range| self.to_process(range.start)..self.to_process(range.end))
    }

    /// A file that no process has mapped.
    pub fn from_file(path: &Path, objects: &mut Objects) -> Result<Self> {
        let path =
            (path.canonicalize()).map_err(|error| anyhow::anyhow!("{error}; check the path"))?;
        ensure!(
            !path.is_dir(),
            "this is a directory; give a program or a library in it"
        );
        ensure!(
            path.is_file(),
            "this is a pipe, a socket or a device; save the program to a regular file"
        );
        let file =
            open_file(&path).map_err(|error| anyhow::anyhow!("{error}; check its permissions"))?;
        let object = objects.get(file, &path, None)?;
        object.elf.check_loadable()?;
        Ok(Self { object, bias: 0 })
    }

    fn is_same(&self, other: &Self) -> bool {
        self.bias == other.bias && self.object.id() == other.object.id()
    }

    fn from_mapping(
        mapping: &MemoryMap,
        path: &Path,
        process: &Arc<Process>,
        objects: &mut Objects,
    ) -> Result<Self> {
        let file = open_mapped(mapping, path, process)?;
        let path = path.as_os_str().as_bytes();
        let path = OsStr::from_bytes(path.strip_suffix(b" (deleted)").unwrap_or(path));
        let object = objects.get(file, Path::new(path), Some(process))?;
        let (start, end) = mapping.address;
        let mapped_end = mapping.offset.saturating_add(end - start);
        let segment = (object.elf.segments(PT_LOAD))
            .filter(|it| it.is_executable())
            .find(|it| it.offset < mapped_end && mapping.offset < it.offset_of(it.addresses.end))
            .context("the mapped part holds no code")?;
        let bias = (start.wrapping_sub(mapping.offset))
            .wrapping_add(segment.offset)
            .wrapping_sub(segment.addresses.start);
        Ok(Self { object, bias })
    }
}

/// The executable, then the libraries in search order.
pub fn all(process: &Arc<Process>, objects: &mut Objects) -> Result<Vec<Loaded>> {
    let pid = process.pid();
    let auxv = process.procfs().auxv().unwrap_or_default();
    let entry = auxv.get(&libc::AT_ENTRY).copied().unwrap_or_default();
    let mut all = mapped(process, entry, objects)?;

    let is_executable = |loaded: &Loaded| loaded.code_offset(entry).is_some();
    let executable = all.iter().find(|it| is_executable(it));
    // The auxiliary vector of a 32-bit process reads as nonsense, so its file has to say why.
    if let (None, Ok(file)) = (executable, process.open_link("exe")) {
        Elf::map(&file)
            .with_context(|| format!("cannot trace process {pid} ({})", process.name()))?;
    }
    let executable = executable.with_context(|| {
        format!("process {pid} has no 64-bit program mapped; check that it is still running")
    })?;
    let order = link_map(executable, process);
    all.sort_by_cached_key(|loaded| {
        let dynamic = loaded.segments(PT_DYNAMIC).next().map(|it| it.start);
        let rank = order.iter().position(|&link| Some(link) == dynamic);
        (!is_executable(loaded), rank.unwrap_or(usize::MAX))
    });
    Ok(all)
}

/// The objects that have code mapped. Only the one around the program's `entry` must be readable.
fn mapped(process: &Arc<Process>, entry: u64, objects: &mut Objects) -> Result<Vec<Loaded>> {
    let (pid, mappings) = (process.pid(), process.mappings()?);
    let mut all: Vec<Loaded> = Vec::new();
    // Mappings are placed downwards, so this is the order of loading until a link map says better.
    for mapping in mappings.iter().rev() {
        let MMapPath::Path(path) = &mapping.pathname else {
            continue;
        };
        if !mapping.perms.contains(MMPermissions::EXECUTE) {
            continue;
        }
        match Loaded::from_mapping(mapping, path, process, objects) {
            Ok(new) if all.iter().any(|it| it.is_same(&new)) => {}
            Ok(new) => all.push(new),
            Err(error) if (mapping.address.0..mapping.address.1).contains(&entry) => {
                return Err(error.context(format!("cannot trace {path:?}, run by process {pid}")));
            }
            Err(error) if error.is::<io::Error>() => log::warn!("skipping {path:?}: {error:#}"),
            // Compilers that run inside the target map code from files that are not ELF.
            Err(error) => log::debug!("skipping {path:?}: {error:#}"),
        }
    }
    Ok(all)
}

/// The address of the loader's `r_debug`, which is zero until the loader has run. A static program
/// has none.
fn loader_state(executable: &Loaded, process: &Process) -> Option<u64> {
    executable.segments(PT_INTERP).next()?;
    (executable.segments(PT_DYNAMIC).take(1))
        .flat_map(|dynamic| dynamic.step_by(16))
        .map_while(|entry| Some((entry, process.read_u64(entry).filter(|&tag| tag != 0)?)))
        .find(|&(_, tag)| tag == DT_DEBUG as u64)
        .and_then(|(entry, _)| process.read_u64(entry + 8))
}

/// Whether the loader has yet to start, or is in the middle of changing the list of objects.
pub fn is_loading(executable: &Loaded, process: &Process) -> bool {
    loader_state(executable, process).is_some_and(|state| {
        state == 0
            || process
                .read_u64(state.wrapping_add(R_STATE))
                .is_some_and(|it| it as u32 != 0)
    })
}

/// The address of each object's dynamic segment, in the loader's order.
fn link_map(executable: &Loaded, process: &Process) -> Vec<u64> {
    let pointer = |base: u64, field| {
        process
            .read_u64(base.checked_add(field)?)
            .filter(|&it| it != 0)
    };
    let first = loader_state(executable, process).and_then(|state| pointer(state, R_MAP));
    successors(first, |&link| pointer(link, L_NEXT))
        .take(MAX_LINKS)
        .filter_map(|link| pointer(link, L_LD))
        .collect()
}

/// Opens the file behind a mapping, even if its path now leads to another or to none.
fn open_mapped(mapping: &MemoryMap, path: &Path, process: &Process) -> io::Result<File> {
    // Devices are not compared: on btrfs and overlayfs, `stat` and `maps` disagree about them.
    let is_mapped = |file: &File| file.metadata().is_ok_and(|it| it.ino() == mapping.inode);
    let (start, end) = mapping.address;
    match process.open_link(&format!("map_files/{start:x}-{end:x}")) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            (process.open_in_root(path).ok().filter(is_mapped))
                .or_else(|| process.open_link("exe").ok().filter(is_mapped))
                .ok_or_else(|| {
                    io::Error::other(
                        "the file is unreadable or was replaced, and reaching the mapped one \
                         needs CAP_CHECKPOINT_RESTORE; run tracer with sudo",
                    )
                })
        }
        opened => opened,
    }
}
