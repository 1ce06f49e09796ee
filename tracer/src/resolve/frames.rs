//! The bounds of functions, from the unwind tables that even a stripped object keeps.

use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, EhFrame, EhFrameHdr, EndianSlice, FrameDescriptionEntry,
    LittleEndian, Register, RegisterRule, UnwindContext, UnwindSection, UnwindTableRow,
};
use object::elf::PT_GNU_EH_FRAME;

use super::elf::Elf;
use super::ranges::{span, value_at};

const ADDRESS_SIZE: u8 = 8;

/// The stack pointer, and how far above it the caller's frame is when a function is entered.
#[cfg(target_arch = "x86_64")]
pub const FRAME_AT_ENTRY: (Register, i64) = (gimli::X86_64::RSP, 8);
#[cfg(target_arch = "aarch64")]
pub const FRAME_AT_ENTRY: (Register, i64) = (gimli::AArch64::SP, 0);

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// One contiguous piece of a function.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Extent {
    /// Its addresses.
    pub range: Range<u64>,
    /// Whether the unwinder can enter it, to run a destructor or a `catch`.
    pub has_landing_pads: bool,
}

impl Extent {
    fn of(entry: &FrameDescriptionEntry<Bytes>) -> Self {
        Self {
            range: span(entry.initial_address(), entry.len()),
            has_landing_pads: entry.lsda().is_some(),
        }
    }
}

/// An unwind entry, with what it takes to read its rules.
pub struct Description<'a> {
    pub entry: FrameDescriptionEntry<Bytes<'a>>,
    pub section: EhFrame<Bytes<'a>>,
    bases: BaseAddresses,
}

impl Description<'_> {
    /// The rules that hold at `address`.
    pub fn row<'c>(
        &self,
        context: &'c mut UnwindContext<usize>,
        address: u64,
    ) -> Option<&'c UnwindTableRow<usize>> {
        let row = self
            .entry
            .unwind_info_for_address(&self.section, &self.bases, context, address);
        row.ok()
    }

    pub fn return_address(&self) -> Register {
        self.entry.cie().return_address_register()
    }
}

/// The way to search an object's `.eh_frame`.
pub enum Frames {
    /// By the linker's sorted table.
    Indexed { header: u64, frames: u64 },
    /// By a sorted list of our own: static executables often come without that table.
    Listed(Vec<(Range<u64>, usize)>),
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
        Some(Extent::of(&self.describe(elf, address)?.entry))
    }

    /// Whether the stack at `address` is as a call leaves it. `None` without an unwind entry.
    pub fn is_entry(&self, elf: &Elf, address: u64) -> Option<bool> {
        let description = self.describe(elf, address)?;
        let mut context = UnwindContext::new();
        let row = description.row(&mut context, address)?;
        let (register, offset) = FRAME_AT_ENTRY;
        // The first function of a process or a thread has nowhere to return to.
        let return_address = row.register(description.return_address());
        Some(
            *row.cfa() == CfaRule::RegisterAndOffset { register, offset }
                && return_address != Some(RegisterRule::Undefined),
        )
    }

    /// The unwind entry around `address`.
    pub fn describe<'a>(&self, elf: &'a Elf, address: u64) -> Option<Description<'a>> {
        let (entry, section, bases) = match *self {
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
                (entry.ok()?, frames, bases)
            }
            Self::Listed(ref entries) => {
                let offset = value_at(entries, address)?;
                let (frames, bases) = section(elf)?;
                let entry =
                    frames.fde_from_offset(&bases, (*offset).into(), EhFrame::cie_from_offset);
                (entry.ok()?, frames, bases)
            }
        };
        Some(Description {
            entry,
            section,
            bases,
        })
    }
}

fn section(elf: &Elf) -> Option<(EhFrame<Bytes<'_>>, BaseAddresses)> {
    let Range { start, end } = elf.section_addresses(".eh_frame")?;
    let bytes = elf.bytes_at(start)?.get(..(end - start) as usize)?;
    let bases = BaseAddresses::default().set_eh_frame(start);
    Some((EhFrame::new(bytes, LittleEndian), bases))
}

/// The addresses that each entry covers, and its offset in the section.
fn list(elf: &Elf) -> Option<Vec<(Range<u64>, usize)>> {
    let (frames, bases) = section(elf)?;
    let mut entries = frames.entries(&bases);
    let mut extents = Vec::new();
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(partial) = entry
            && let Ok(entry) = partial.parse(EhFrame::cie_from_offset)
        {
            extents.push((Extent::of(&entry).range, entry.offset()));
        }
    }
    extents.sort_unstable_by_key(|(range, _)| (range.start, range.end));
    Some(extents)
}
