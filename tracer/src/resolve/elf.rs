//! One memory-mapped ELF file: its segments and sections.

use std::fs::File;
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use memmap2::{Mmap, MmapMut, UncheckedAdvice};
use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, SectionHeader64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, SectionTable};

use super::ranges::span;

pub type Header = FileHeader64<LE>;

#[cfg(target_arch = "x86_64")]
const HOST_MACHINE: u16 = elf::EM_X86_64;
#[cfg(target_arch = "aarch64")]
const HOST_MACHINE: u16 = elf::EM_AARCH64;

// Far beyond what any linker makes, these bound the time and the memory that a file can cost.
const MAX_FILE_SIZE: u64 = 16 << 30;
const MAX_SEGMENTS: usize = 1 << 10;
const MAX_SECTIONS: usize = 1 << 12;
const MAX_SYMBOLS: u64 = 1 << 23;

const DAMAGED: &str = "the file is truncated or damaged; copy or install it again";

/// The part of a segment that the file holds.
pub struct Segment {
    kind: u32,
    flags: u32,
    pub addresses: Range<u64>,
    pub offset: u64,
}

impl Segment {
    pub fn is_executable(&self) -> bool {
        self.flags & elf::PF_X != 0
    }

    pub fn is_writable(&self) -> bool {
        self.flags & elf::PF_W != 0
    }

    /// The file offset of an address in this segment, or of its end.
    pub fn offset_of(&self, address: u64) -> u64 {
        self.offset.saturating_add(address - self.addresses.start)
    }
}

/// An ELF file for this machine. A damaged part reads as an absent one.
pub struct Elf {
    map: Mmap,
    /// Whether a file backs the mapping.
    has_file: bool,
    segments: Vec<Segment>,
}

impl Elf {
    pub fn map(file: &File) -> Result<Self> {
        ensure!(
            file.metadata()?.len() <= MAX_FILE_SIZE,
            "the file is larger than {} GiB; check that it is a program, and strip a copy of it",
            MAX_FILE_SIZE >> 30
        );
        // SAFETY: the mapping is read-only, and every access checks its bounds against a length
        // that cannot change. Rewriting the file in place can give wrong names, and truncating it
        // SIGBUS, as it does to the processes that run it.
        let map = unsafe { Mmap::map(file) }.context("cannot map the file into memory")?;
        Self::parse(map, true)
    }

    /// An ELF file that exists only in memory.
    pub fn copy_of(bytes: &[u8]) -> Result<Self> {
        let mut map = MmapMut::map_anon(bytes.len())?;
        map.copy_from_slice(bytes);
        Self::parse(map.make_read_only()?, false)
    }

    fn parse(map: Mmap, has_file: bool) -> Result<Self> {
        let header = native_header(&map)?;
        let segments = header.program_headers(LE, &*map).ok().context(DAMAGED)?;
        let sections = header.section_headers(LE, &*map).unwrap_or_default();
        let is_huge_table = |it: &SectionHeader64<LE>| {
            matches!(it.sh_type(LE), elf::SHT_SYMTAB | elf::SHT_DYNSYM)
                && it.data(LE, &*map).is_ok()
                && it.sh_size(LE) > MAX_SYMBOLS * size_of::<elf::Sym64<LE>>() as u64
        };
        ensure!(
            segments.len() <= MAX_SEGMENTS
                && sections.len() <= MAX_SECTIONS
                && !sections.iter().any(is_huge_table),
            "the file has more than {MAX_SEGMENTS} segments, {MAX_SECTIONS} sections or \
             {MAX_SYMBOLS} symbols; check it with `readelf -e`"
        );
        let segments = segments.iter().map(|segment| Segment {
            kind: segment.p_type(LE),
            flags: segment.p_flags(LE),
            addresses: span(segment.p_vaddr(LE), segment.p_filesz(LE)),
            offset: segment.p_offset(LE),
        });
        let segments = segments.collect();
        Ok(Self {
            map,
            has_file,
            segments,
        })
    }

    /// Fails unless this is a whole program or library, as it is when a process has mapped it.
    pub fn check_loadable(&self) -> Result<()> {
        let header = native_header(&self.map)?;
        ensure!(
            matches!(header.e_type(LE), elf::ET_EXEC | elf::ET_DYN),
            "this is an object file or a core dump; give the linked program or library"
        );
        let mut sections = self.sections().iter();
        ensure!(
            !sections.any(|it| it.sh_type(LE) == elf::SHT_NOBITS
                && it.sh_flags(LE) & u64::from(elf::SHF_EXECINSTR) != 0),
            "this is a debug file, which holds no code; give the program, and this file's folder \
             as --debug-dir"
        );
        let is_whole = |it: &Segment| it.offset_of(it.addresses.end) <= self.map.len() as u64;
        ensure!(
            self.segments(elf::PT_LOAD).all(is_whole)
                && header.section_headers(LE, self.bytes()).is_ok(),
            DAMAGED
        );
        Ok(())
    }

    /// Takes the pages read so far out of tracer's resident set. They stay in the page cache.
    pub fn release_pages(&self) {
        if self.has_file {
            // SAFETY: the mapping is shared and read-only, so the next access finds the same bytes.
            let _ = unsafe { self.map.unchecked_advise(UncheckedAdvice::DontNeed) };
        }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.map
    }

    /// The segments of one `PT_*` kind.
    pub fn segments(&self, kind: u32) -> impl Iterator<Item = &Segment> {
        self.segments.iter().filter(move |it| it.kind == kind)
    }

    /// The loaded segment that holds `address`.
    pub fn segment_at(&self, address: u64) -> Option<&Segment> {
        self.segments(elf::PT_LOAD)
            .find(|segment| segment.addresses.contains(&address))
    }

    /// The file's bytes from `address` to the end of its segment.
    pub fn bytes_at(&self, address: u64) -> Option<&[u8]> {
        let segment = self.segment_at(address)?;
        let end = segment.offset_of(segment.addresses.end);
        self.map
            .get(segment.offset_of(address) as usize..end as usize)
    }

    /// The word at `address` before any relocation.
    pub fn word_at(&self, address: u64) -> Option<u64> {
        Some(u64::from_le_bytes(*self.bytes_at(address)?.first_chunk()?))
    }

    pub fn sections(&self) -> SectionTable<'_, Header> {
        Header::parse(self.bytes())
            .and_then(|header| header.sections(LE, self.bytes()))
            .unwrap_or_default()
    }

    /// The first section of one `SHT_*` kind.
    pub fn section_of_kind(&self, kind: u32) -> Option<&SectionHeader64<LE>> {
        self.sections().iter().find(|it| it.sh_type(LE) == kind)
    }

    /// The section with this name.
    pub fn section(&self, name: &str) -> Option<&SectionHeader64<LE>> {
        Some(self.sections().section_by_name(LE, name.as_bytes())?.1)
    }

    /// The addresses that a section occupies.
    pub fn section_addresses(&self, name: &str) -> Option<Range<u64>> {
        let section = self.section(name)?;
        Some(span(section.sh_addr(LE), section.sh_size(LE)))
    }

    /// The content of a section, as the file holds it.
    pub fn section_bytes(&self, name: &str) -> Option<&[u8]> {
        self.section(name)?.data(LE, self.bytes()).ok()
    }

    pub fn has_dwarf(&self) -> bool {
        let mut found = [".debug_info", ".zdebug_info"].into_iter();
        found.any(|name| self.section_bytes(name).is_some_and(|it| !it.is_empty()))
    }

    /// The build-id in hexadecimal.
    pub fn build_id_text(&self) -> Option<String> {
        let id = self.build_id().filter(|it| (1..=64).contains(&it.len()))?;
        Some(id.iter().map(|byte| format!("{byte:02x}")).collect())
    }

    pub fn build_id(&self) -> Option<&[u8]> {
        self.sections()
            .iter()
            .filter_map(|section| section.notes(LE, self.bytes()).ok()?)
            .flat_map(|notes| notes.map_while(Result::ok))
            .find(|note| {
                note.name() == elf::ELF_NOTE_GNU && note.n_type(LE) == elf::NT_GNU_BUILD_ID
            })
            .map(|note| note.desc())
    }
}

/// The header of a file for this machine, or what the file is instead.
fn native_header(bytes: &[u8]) -> Result<&Header> {
    let host = std::env::consts::ARCH;
    match bytes {
        [] => bail!("the file is empty; copy or install it again"),
        [b'#', b'!', ..] => bail!("this is a script; give the program that it starts"),
        [0x7f, b'E', b'L', b'F', elf::ELFCLASS32, ..] => {
            bail!("this is 32-bit code, which tracer cannot trace; use a 64-bit build for {host}")
        }
        [0x7f, b'E', b'L', b'F', _, elf::ELFDATA2MSB, ..] => {
            bail!("this is code for a big-endian machine; use a build for {host}")
        }
        [0x7f, b'E', b'L', b'F', ..] => {}
        _ => bail!("this is not an ELF file; give a compiled program or a shared library"),
    }
    let header = Header::parse(bytes).ok().context(DAMAGED)?;
    let machine = match header.e_machine(LE) {
        HOST_MACHINE => return Ok(header),
        machine if machine == elf::EM_X86_64 => "x86_64",
        machine if machine == elf::EM_AARCH64 => "aarch64",
        _ => "another architecture",
    };
    bail!("this is code for {machine}; use a build for {host}, or run tracer on such a machine")
}
