//! Reads an object's DWARF: source lines, and which functions were inlined where.
//!
//! Each question decompresses only the sections that it needs, and parses them on all cores. A
//! damaged part reads as an absent one. Addresses are those of the file.

mod code;
mod copies;
mod lines;
mod names;
mod sections;
mod stacks;
mod units;
mod work;

use std::ffi::OsStr;
use std::fs::File;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};
use std::sync::OnceLock;

use gimli::SectionId;
use object::LittleEndian as LE;
use object::elf::SHF_EXECINSTR;
use object::read::elf::SectionHeader;

pub use self::names::Name;
use self::sections::{Inflated, Sections};
pub use self::work::Work;
use super::elf::Elf;
use super::ranges::span;
use crate::target::{Process, open_file};

type Slice<'a> = gimli::EndianSlice<'a, gimli::LittleEndian>;

/// Where distributions keep what `dwz` has moved out of several debug files.
const SUPPLEMENTS: &str = "/usr/lib/debug/.dwz";

/// What is kept of an object's DWARF between questions.
#[derive(Default)]
pub struct Cache {
    inflated: Inflated,
    supplement: OnceLock<Option<(Elf, Inflated)>>,
}

/// The DWARF of one object.
pub struct Dwarf<'a> {
    cache: &'a Cache,
    own: Sections<'a>,
    supplement: Option<Sections<'a>>,
    /// From the first instruction to the last.
    text: Range<u64>,
}

impl<'a> Dwarf<'a> {
    /// The DWARF in `elf`, if it has any. The `cache` must always go with the same file.
    pub fn of(elf: &'a Elf, cache: &'a Cache) -> Option<Self> {
        let own = Sections::new(elf, &cache.inflated);
        (own.size(SectionId::DebugLine) > 0).then(|| Self {
            cache,
            own,
            supplement: None,
            text: text_of(elf),
        })
    }

    /// Adds the file that holds the names which this one shares with others.
    pub fn with_supplement(mut self, process: Option<&Process>) -> Self {
        let found = (self.cache.supplement)
            .get_or_init(|| Some((find_supplement(self.own.elf, process)?, Inflated::default())));
        self.supplement = (found.as_ref()).map(|(elf, inflated)| Sections::new(elf, inflated));
        self
    }

    /// How many bytes a search for inlined copies has to go through.
    pub fn size(&self) -> u64 {
        let sections = self
            .files()
            .flat_map(|it| units::SECTIONS.map(|id| it.size(id)));
        sections.fold(0, u64::saturating_add)
    }

    /// Decompresses all that any question needs, on this thread alone.
    pub fn prefetch(&self) {
        for (file, id) in
            self.in_all_files(&[units::SECTIONS.as_slice(), &lines::SECTIONS].concat())
        {
            file.get(id);
        }
    }

    /// Decompresses sections side by side.
    fn fetch(&self, ids: &[SectionId]) {
        let mut missing = self.in_all_files(ids);
        missing.retain(|(file, id)| file.needs_inflating(*id));
        Work::start().map(&missing, |(file, id)| file.get(*id));
    }

    fn in_all_files(&self, ids: &[SectionId]) -> Vec<(Sections<'a>, SectionId)> {
        let in_files = |&id| self.files().map(move |file| (file, id));
        ids.iter().flat_map(in_files).collect()
    }

    fn files(&self) -> impl Iterator<Item = Sections<'a>> + use<'a> {
        [self.own].into_iter().chain(self.supplement)
    }
}

/// Linkers leave the DWARF of discarded code in place, with addresses outside this range.
fn text_of(elf: &Elf) -> Range<u64> {
    (elf.sections().iter())
        .filter(|it| it.sh_flags(LE) & u64::from(SHF_EXECINSTR) != 0)
        .map(|it| span(it.sh_addr(LE), it.sh_size(LE)))
        .reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
        .unwrap_or_default()
}

/// The link is the target's to choose, so in tracer's own file system it leads to one folder only.
fn find_supplement(elf: &Elf, process: Option<&Process>) -> Option<Elf> {
    let link = elf.section_bytes(".gnu_debugaltlink")?;
    let end = memchr::memchr(0, link)?;
    let (path, build_id) = (Path::new(OsStr::from_bytes(&link[..end])), &link[end + 1..]);
    let of_build = |file: File| {
        Elf::map(&file)
            .ok()
            .filter(|it| it.build_id() == Some(build_id))
    };
    let in_root = |path: &Path| process?.open_in_root(path).ok().and_then(of_build);
    in_root(path).or_else(|| {
        let inside = path.components().skip_while(|it| it.as_os_str() != ".dwz");
        let mut installed = Path::new(SUPPLEMENTS).to_owned();
        installed.extend(
            inside
                .skip(1)
                .filter(|it| matches!(it, Component::Normal(_))),
        );
        in_root(&installed).or_else(|| of_build(open_file(&installed).ok()?))
    })
}

/// Text from the file, made safe to show.
fn text(bytes: &[u8]) -> String {
    const MAX_LENGTH: usize = 1 << 12;
    String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_LENGTH)]).replace(char::is_control, "?")
}

/// The indices of the sorted `addresses` that lie in `range`.
fn within(addresses: &[u64], range: Range<u64>) -> Range<usize> {
    let first = addresses.partition_point(|&it| it < range.start);
    first..first + addresses[first..].partition_point(|&it| it < range.end)
}
