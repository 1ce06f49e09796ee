//! The bounds of functions, from the unwind tables that even a stripped object keeps.

use std::ops::Range;

use gimli::{
    BaseAddresses, CieOrFde, EhFrame, EhFrameHdr, EndianSlice, FrameDescriptionEntry, LittleEndian,
    UnwindSection,
};
use object::elf::PT_GNU_EH_FRAME;

use super::elf::{Elf, span};

const ADDRESS_SIZE: u8 = 8;

/// One contiguous piece of a function.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Extent {
    /// Its addresses.
    pub range: Range<u64>,
    /// Whether the unwinder can enter it, to run a destructor or a `catch`.
    pub has_landing_pads: bool,
}

impl Extent {
    fn of(entry: &FrameDescriptionEntry<EndianSlice<LittleEndian>>) -> Self {
        Self {
            range: span(entry.initial_address(), entry.len()),
            has_landing_pads: entry.lsda().is_some(),
        }
    }
}

/// The way to search an object's `.eh_frame`.
pub enum Frames {
    /// By the linker's sorted table.
    Indexed { header: u64, frames: u64 },
    /// By a sorted list of our own: static executables often come without that table.
    Listed(Vec<Extent>),
}

impl Frames {
    pub fn of(elf: &Elf) -> Self {
        Self::indexed(elf).unwrap_or_else(|| Self::Listed(list(elf).unwrap_or_default()))
    }

    fn indexed(elf: &Elf) -> Option<Self> {
        let header = elf.segments(PT_GNU_EH_FRAME).next()?.addresses.start;
        let bases = BaseAddresses::default().set_eh_frame_hdr(header);
        let parsed = EhFrameHdr::new(elf.bytes_at(header)?, LittleEndian);
        let parsed = parsed.parse(&bases, ADDRESS_SIZE).ok()?;
        let frames = parsed.eh_frame_ptr().direct().ok()?;
        parsed.table().map(|_| Self::Indexed { header, frames })
    }

    pub fn extent(&self, elf: &Elf, address: u64) -> Option<Extent> {
        match *self {
            Self::Indexed { header, frames } => {
                let bases = BaseAddresses::default()
                    .set_eh_frame_hdr(header)
                    .set_eh_frame(frames);
                let header = EhFrameHdr::new(elf.bytes_at(header)?, LittleEndian);
                let header = header.parse(&bases, ADDRESS_SIZE).ok()?;
                let frames = EhFrame::new(elf.bytes_at(frames)?, LittleEndian);
                let table = header.table()?;
                let entry =
                    table.fde_for_address(&frames, &bases, address, EhFrame::cie_from_offset);
                entry.ok().as_ref().map(Extent::of)
            }
            Self::Listed(ref extents) => {
                let after = extents.partition_point(|it| it.range.start <= address);
                let nearest = extents[..after].last()?;
                nearest.range.contains(&address).then(|| nearest.clone())
            }
        }
    }
}

fn list(elf: &Elf) -> Option<Vec<Extent>> {
    let Range { start, end } = elf.section_addresses(".eh_frame")?;
    let bytes = elf.bytes_at(start)?.get(..(end - start) as usize)?;
    let frames = EhFrame::new(bytes, LittleEndian);
    let bases = BaseAddresses::default().set_eh_frame(start);
    let mut entries = frames.entries(&bases);
    let mut extents = Vec::new();
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(partial) = entry
            && let Ok(entry) = partial.parse(EhFrame::cie_from_offset)
        {
            extents.push(Extent::of(&entry));
        }
    }
    extents.sort_unstable_by_key(|extent| (extent.range.start, extent.range.end));
    Some(extents)
}
