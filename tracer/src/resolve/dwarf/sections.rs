//! The bytes of debug sections, decompressed on first use and under a cap.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Result, bail, ensure};
use flate2::{Decompress, FlushDecompress, Status};
use gimli::SectionId;
use memmap2::{Advice, MmapMut};
use object::LittleEndian as LE;
use object::elf::{self, CompressionHeader64};
use object::read::elf::SectionHeader;
use ruzstd::decoding::FrameDecoder;

use super::Slice;
use crate::resolve::elf::Elf;

/// The cap on the decompressed sections of all objects together. ceph-osd needs 520 MiB.
const MAX_INFLATED: u64 = 2 << 30;
static INFLATED: AtomicU64 = AtomicU64::new(0);

/// The sections that are ever read.
const USED: [SectionId; 10] = [
    SectionId::DebugAbbrev,
    SectionId::DebugAddr,
    SectionId::DebugAranges,
    SectionId::DebugInfo,
    SectionId::DebugLine,
    SectionId::DebugLineStr,
    SectionId::DebugRanges,
    SectionId::DebugRngLists,
    SectionId::DebugStr,
    SectionId::DebugStrOffsets,
];

/// The sections of one file that have been decompressed, in the order of `USED`.
#[derive(Default)]
pub struct Inflated([OnceLock<Option<Buffer>>; USED.len()]);

/// The debug sections of one file.
#[derive(Clone, Copy)]
pub struct Sections<'a> {
    pub elf: &'a Elf,
    inflated: &'a Inflated,
}

/// A section as the file holds it.
struct Packed<'a> {
    bytes: &'a [u8],
    /// An `ELFCOMPRESS_*` value.
    compression: Option<u32>,
    size: u64,
}

impl<'a> Sections<'a> {
    pub fn new(elf: &'a Elf, inflated: &'a Inflated) -> Self {
        Self { elf, inflated }
    }

    /// A section's contents; empty if it is absent, damaged or too large.
    pub fn get(self, id: SectionId) -> Slice<'a> {
        let bytes = self.packed(id).and_then(|packed| {
            if packed.compression.is_none() {
                return Some(packed.bytes);
            }
            let warn = |error: &_| log::warn!("ignoring a {} section: {error}", id.name());
            let buffer = (self.slot(id)?).get_or_init(|| packed.inflate().inspect_err(warn).ok());
            Some(&buffer.as_ref()?.bytes[..])
        });
        Slice::new(bytes.unwrap_or_default(), gimli::LittleEndian)
    }

    /// The size that a section claims to have once it is decompressed.
    pub fn size(self, id: SectionId) -> u64 {
        self.packed(id).map_or(0, |it| it.size)
    }

    pub fn needs_inflating(self, id: SectionId) -> bool {
        self.packed(id).is_some_and(|it| it.compression.is_some())
            && self.slot(id).is_some_and(|it| it.get().is_none())
    }

    fn slot(self, id: SectionId) -> Option<&'a OnceLock<Option<Buffer>>> {
        Some(&self.inflated.0[USED.iter().position(|&it| it == id)?])
    }

    fn packed(self, id: SectionId) -> Option<Packed<'a>> {
        let Some(header) = self.elf.section(id.name()) else {
            let name = id.name().replacen('.', ".z", 1);
            return Packed::after_magic(self.elf.section_bytes(&name)?);
        };
        let bytes = header.data(LE, self.elf.bytes()).ok()?;
        if header.sh_flags(LE) & u64::from(elf::SHF_COMPRESSED) != 0 {
            return Packed::after_header(bytes);
        }
        Some(Packed {
            bytes,
            compression: None,
            size: bytes.len() as u64,
        })
    }
}

impl<'a> Packed<'a> {
    /// A section with `SHF_COMPRESSED`.
    fn after_header(bytes: &'a [u8]) -> Option<Self> {
        // Read by bytes, because linkers do not always align it.
        let (header, bytes) = bytes.split_at_checked(size_of::<CompressionHeader64<LE>>())?;
        Some(Self {
            bytes,
            compression: Some(u32::from_le_bytes(*header.first_chunk()?)),
            size: u64::from_le_bytes(*header[8..].first_chunk()?),
        })
    }

    /// A `.zdebug_*` section, as Go writes until 1.18.
    fn after_magic(bytes: &'a [u8]) -> Option<Self> {
        let (size, bytes) = bytes.strip_prefix(b"ZLIB")?.split_first_chunk()?;
        Some(Self {
            bytes,
            compression: Some(elf::ELFCOMPRESS_ZLIB),
            size: u64::from_be_bytes(*size),
        })
    }

    fn inflate(&self) -> Result<Buffer> {
        let mut buffer = Buffer::new(self.size)?;
        let out = &mut buffer.bytes[..];
        let is_whole = match self.compression {
            Some(elf::ELFCOMPRESS_ZLIB) => {
                let mut zlib = Decompress::new(true);
                let status = zlib.decompress(self.bytes, out, FlushDecompress::Finish)?;
                status == Status::StreamEnd && zlib.total_out() == self.size
            }
            Some(elf::ELFCOMPRESS_ZSTD) => {
                FrameDecoder::new().decode_all(self.bytes, out)? == out.len()
            }
            _ => bail!("it is compressed with neither zlib nor zstd"),
        };
        ensure!(is_whole, "it does not have the size that it claims");
        Ok(buffer)
    }
}

/// Memory that counts against `MAX_INFLATED`.
struct Buffer {
    bytes: MmapMut,
    _share: Share,
}

struct Share(u64);

impl Buffer {
    fn new(size: u64) -> Result<Self> {
        let add = |total: u64| total.checked_add(size).filter(|&it| it <= MAX_INFLATED);
        ensure!(
            INFLATED.fetch_update(Relaxed, Relaxed, add).is_ok(),
            "its {size} bytes would take debug information beyond {} GiB of memory",
            MAX_INFLATED >> 30
        );
        let share = Share(size);
        let bytes = MmapMut::map_anon(size as usize)?;
        // Only a hint, which saves most of the page faults.
        let _ = bytes.advise(Advice::HugePage);
        Ok(Self {
            bytes,
            _share: share,
        })
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        INFLATED.fetch_sub(self.0, Relaxed);
    }
}
