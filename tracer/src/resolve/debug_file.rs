//! Finds the symbols and the DWARF that were stripped from an object.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use lzma_rust2::XzReader;
use object::elf::SHT_SYMTAB;

use super::debuginfod;
use super::elf::Elf;
use super::object::ObjectId;
use crate::target::{Process, open_file};

const SYSTEM_FOLDER: &str = "/usr/lib/debug";
/// Bounds both the unpacked MiniDebugInfo and the dictionary that unpacks it.
const MAX_EMBEDDED: u32 = 128 << 20;

/// Where to look for debug files, besides the usual places.
#[derive(Clone, Debug, Default)]
pub struct DebugSearch {
    /// Folders of tracer's file system that hold `.build-id/xx/…`, `NAME.debug` or `NAME`.
    pub folders: Vec<PathBuf>,
    /// The URLs of debuginfod servers.
    pub servers: Vec<String>,
}

impl DebugSearch {
    /// These folders, and the servers in `DEBUGINFOD_URLS`.
    pub fn new(folders: Vec<PathBuf>) -> Self {
        let urls = std::env::var("DEBUGINFOD_URLS").unwrap_or_default();
        let servers = urls.split_whitespace().map(str::to_owned).collect();
        Self { folders, servers }
    }
}

/// Where an object came from, and so where its debug file may be.
pub struct Whereabouts {
    pub search: Arc<DebugSearch>,
    /// The first process that was seen to map it.
    pub process: Option<Arc<Process>>,
    pub path: PathBuf,
}

impl Whereabouts {
    /// The debug file of this very build: from the user's folders, from the target's file system,
    /// or else from tracer's.
    pub fn on_disk(&self, stripped: &Elf) -> Option<Elf> {
        let usual = self.usual_paths(stripped);
        let given = self.given_paths(stripped);
        let in_target = (self.process.iter())
            .flat_map(|process| usual.iter().map(|path| (path, process.open_in_root(path))));
        let on_host = |path| (path, open_file(Path::new(path)));
        let mut files = (given.iter().map(on_host))
            .chain(in_target)
            .chain(usual.iter().map(on_host));
        let mut seen = HashSet::new();
        files.find_map(|(path, file)| {
            let file = file.ok()?;
            seen.insert(ObjectId::of(&file).ok()?).then_some(())?;
            let checked = Elf::map(&file).and_then(|debug| {
                // A folder or a link can lead to the stripped file itself.
                let is_useful = debug.section_of_kind(SHT_SYMTAB).is_some() || debug.has_dwarf();
                if !is_useful || debug.bytes() == stripped.bytes() {
                    return Ok(None);
                }
                check_build(&debug, stripped).map(|()| Some(debug))
            });
            checked.unwrap_or_else(|error| {
                log::warn!("ignoring {path:?} for {:?}: {error:#}", self.path);
                None
            })
        })
    }

    /// The debug file of this very build from a debuginfod server, if any is configured.
    pub fn on_servers(&self, stripped: &Elf, name: &str) -> Option<Elf> {
        debuginfod::fetch(&self.search.servers, stripped, name)
    }

    fn given_paths(&self, stripped: &Elf) -> Vec<PathBuf> {
        let name = Path::new(self.path.file_name().unwrap_or_default());
        let link = debuglink(stripped).map(|(name, _)| name.to_owned());
        let own = [name.with_added_extension("debug"), name.to_owned()];
        let names: Vec<_> = (by_build_id(stripped).into_iter().chain(link).chain(own)).collect();
        (self.search.folders.iter())
            .flat_map(|folder| names.iter().map(|name| folder.join(name)))
            .collect()
    }

    fn usual_paths(&self, stripped: &Elf) -> Vec<PathBuf> {
        let system = Path::new(SYSTEM_FOLDER);
        let mut paths = Vec::from_iter(by_build_id(stripped).map(|it| system.join(it)));
        if let (Some((name, _)), Some(folder)) = (debuglink(stripped), self.path.parent()) {
            let mirror = system.join(folder.strip_prefix("/").unwrap_or(folder));
            paths.extend([folder, &folder.join(".debug"), &mirror].map(|it| it.join(name)));
        }
        paths
    }
}

/// Fails unless `debug` was split from `stripped`, going by the build-id or else by the checksum.
pub fn check_build(debug: &Elf, stripped: &Elf) -> Result<()> {
    let is_same = match (stripped.build_id(), debug.build_id(), debuglink(stripped)) {
        (Some(wanted), Some(found), _) => wanted == found,
        (_, _, Some((_, checksum))) => crc32fast::hash(debug.bytes()) == checksum,
        (None, None, None) => anyhow::bail!(
            "no build-id or debuglink shows that they are of one build; link with --build-id"
        ),
        _ => false,
    };
    ensure!(
        is_same,
        "it is the debug file of another build; install the one for the version that runs"
    );
    Ok(())
}

/// MiniDebugInfo: a compressed ELF file with the functions that `.dynsym` lacks.
pub fn embedded(stripped: &Elf, name: &str) -> Option<Elf> {
    let packed = stripped.section_bytes(".gnu_debugdata")?;
    unpack(packed)
        .inspect_err(|error| log::warn!("ignoring the MiniDebugInfo of {name}: {error:#}"))
        .ok()
}

fn unpack(packed: &[u8]) -> Result<Elf> {
    let mut bytes = Vec::new();
    XzReader::new_mem_limit(packed, false, MAX_EMBEDDED >> 10)
        .take(MAX_EMBEDDED.into())
        .read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() < MAX_EMBEDDED as usize,
        "it unpacks to {} MiB or more",
        MAX_EMBEDDED >> 20
    );
    Elf::copy_of(&bytes)
}

/// The name and the CRC-32 of the debug file. A name that would leave its folder is none.
fn debuglink(elf: &Elf) -> Option<(&Path, u32)> {
    let bytes = elf.section_bytes(".gnu_debuglink")?;
    let name = &bytes[..memchr::memchr(0, bytes)?];
    let checksum = bytes.get((name.len() + 1).next_multiple_of(4)..)?;
    let checksum = u32::from_le_bytes(*checksum.first_chunk()?);
    (!name.contains(&b'/')).then(|| (Path::new(OsStr::from_bytes(name)), checksum))
}

fn by_build_id(elf: &Elf) -> Option<PathBuf> {
    let id = elf.build_id_text()?;
    let (folder, file) = id.split_at_checked(2)?;
    Some(format!(".build-id/{folder}/{file}.debug").into())
}
