//! One memory-mapped ELF file: its segments and sections.

use std::fs::File;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use memmap2::Mmap;
use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, SectionHeader64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, SectionTable};

pub type Header = FileHeader64<LE>;

#[cfg(target_arch = "x86_64")]
const HOST_MACHINE: u16 = elf::EM_X86_64;
#[cfg(target_arch = "aarch64")]
const HOST_MACHINE: u16 = elf::EM_AARCH64;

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
    segments: Vec<Segment>,
}

impl Elf {
    pub fn map(file: &File) -> Result<Self> {
        // SAFETY: the mapping is read-only, and every access checks its bounds against a length
        // that cannot change. Rewriting the file in place can give wrong names, and truncating it
        // SIGBUS, as it does to the processes that run it.
        let map = unsafe { Mmap::map(file) }?;
        let header = Header::parse(&*map).context("not a 64-bit ELF file")?;
        ensure!(
            header.is_little_endian() && header.e_machine(LE) == HOST_MACHINE,
            "not built for {}",
            std::env::consts::ARCH
        );
        let segments = header.program_headers(LE, &*map)?.iter();
        let segments = segments.map(|segment| Segment {
            kind: segment.p_type(LE),
            flags: segment.p_flags(LE),
            addresses: span(segment.p_vaddr(LE), segment.p_filesz(LE)),
            offset: segment.p_offset(LE),
        });
        let segments = segments.collect();
        Ok(Self { map, segments })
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

    /// The addresses that a section occupies.
    pub fn section_addresses(&self, name: &str) -> Option<Range<u64>> {
        let (_, section) = self.sections().section_by_name(LE, name.as_bytes())?;
        Some(span(section.sh_addr(LE), section.sh_size(LE)))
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

/// The range of `size` bytes from `start`, whatever numbers a file gives.
pub fn span(start: u64, size: u64) -> Range<u64> {
    start..start.saturating_add(size)
}
