//! The units of `.debug_info`, each parsed when first needed, and the references between them.

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::iter::from_fn;
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};

use gimli::{
    Abbreviation, Abbreviations, AttributeValue, DebugAbbrev, DebugAbbrevOffset, DwAt, Section,
    SectionId, UnitHeader, UnitOffset,
};

use super::sections::Sections;
use super::work::Work;
use super::{Dwarf, Slice};

/// The largest first, since the rest can be decompressed meanwhile.
pub const SECTIONS: [SectionId; 7] = [
    SectionId::DebugInfo,
    SectionId::DebugStr,
    SectionId::DebugRngLists,
    SectionId::DebugRanges,
    SectionId::DebugAbbrev,
    SectionId::DebugAddr,
    SectionId::DebugStrOffsets,
];

// Parsed, these take some thirty times the room that they do in the file.
const MAX_UNITS: usize = 1 << 19;
const MAX_ABBREVIATION_BYTES: usize = 32 << 20;

pub type Value<'a> = AttributeValue<Slice<'a>>;
pub type Entries<'u, 'a> = gimli::EntriesRaw<'u, Slice<'a>>;

/// The units of an object and of its supplement.
pub struct Units<'a> {
    own: UnitFile<'a>,
    supplement: Option<UnitFile<'a>>,
    /// As in [`Dwarf`].
    pub text: Range<u64>,
    pub work: Work,
}

struct UnitFile<'a> {
    dwarf: gimli::Dwarf<Slice<'a>>,
    /// In the order of their offsets.
    slots: Vec<Slot<'a>>,
    /// By their offsets, since units share them.
    abbreviations: BTreeMap<usize, OnceLock<Option<Arc<Abbreviations>>>>,
}

struct Slot<'a> {
    header: UnitHeader<Slice<'a>>,
    parsed: OnceLock<Option<Box<Parsed<'a>>>>,
}

/// What is known of a unit.
pub struct Parsed<'a> {
    pub raw: gimli::Unit<Slice<'a>>,
    /// The offset of its line table.
    pub table: Option<usize>,
    /// For the entries asked about so far, the bounds of each child that has children.
    pub branches: Mutex<HashMap<UnitOffset, Vec<UnitOffset>>>,
}

/// A parsed unit, with the way to the others.
#[derive(Clone, Copy)]
pub struct Unit<'u, 'a> {
    pub all: &'u Units<'a>,
    file: &'u UnitFile<'a>,
    pub parsed: &'u Parsed<'a>,
}

/// A debugging information entry.
#[derive(Clone, Copy)]
pub struct Entry<'u, 'a> {
    pub unit: Unit<'u, 'a>,
    pub offset: UnitOffset,
}

impl<'a> Units<'a> {
    pub fn of(dwarf: &Dwarf<'a>) -> Self {
        dwarf.fetch(&SECTIONS);
        let mut own = UnitFile::of(dwarf.own);
        if let Some(sections) = dwarf.supplement {
            own.dwarf.set_sup(load(sections));
        }
        Self {
            own,
            supplement: dwarf.supplement.map(UnitFile::of),
            text: dwarf.text.clone(),
            work: Work::start(),
        }
    }

    /// Runs a job for each of the object's own units, with its index.
    pub fn map<R: Send>(&self, run: impl Fn(usize, Unit<'_, 'a>) -> R + Sync) -> Vec<R> {
        let indices: Vec<_> = (0..self.own.slots.len()).collect();
        let results = self
            .work
            .map(&indices, |&index| Some(run(index, self.get(index)?)));
        results.into_iter().flatten().collect()
    }

    pub fn get(&self, index: usize) -> Option<Unit<'_, 'a>> {
        self.unit(&self.own, index)
    }

    fn unit<'u>(&'u self, file: &'u UnitFile<'a>, index: usize) -> Option<Unit<'u, 'a>> {
        let slot = file.slots.get(index)?;
        let parsed = slot.parsed.get_or_init(|| file.parse(slot.header));
        Some(Unit {
            all: self,
            file,
            parsed: parsed.as_ref()?,
        })
    }

    fn entry<'u>(&'u self, file: &'u UnitFile<'a>, offset: usize) -> Option<Entry<'u, 'a>> {
        let after = file
            .slots
            .partition_point(|it| it.header.offset().0 <= offset);
        let unit = self.unit(file, after.checked_sub(1)?)?;
        Some(unit.entry(UnitOffset(offset - unit.parsed.raw.header.offset().0)))
    }
}

fn load(sections: Sections) -> gimli::Dwarf<Slice> {
    let Ok(dwarf) = gimli::Dwarf::load(|id| {
        let is_needed = SECTIONS.contains(&id);
        Ok::<_, Infallible>(if is_needed {
            sections.get(id)
        } else {
            Slice::default()
        })
    });
    dwarf
}

impl<'a> UnitFile<'a> {
    fn of(sections: Sections<'a>) -> Self {
        let dwarf = load(sections);
        let mut headers = dwarf.units();
        let slots: Vec<_> = from_fn(|| headers.next().ok()?)
            .take(MAX_UNITS)
            .map(|header| Slot {
                header,
                parsed: OnceLock::new(),
            })
            .collect();
        let offsets = slots.iter().map(|it| it.header.debug_abbrev_offset().0);
        let abbreviations = offsets.map(|it| (it, OnceLock::new())).collect();
        Self {
            dwarf,
            slots,
            abbreviations,
        }
    }

    /// A list is cut off where the next starts, so that no byte is parsed twice.
    fn abbreviations(&self, offset: usize) -> Option<Arc<Abbreviations>> {
        let mut lists = self.abbreviations.range(offset..);
        let (_, list) = lists.next()?;
        let parse = || {
            let section = self.dwarf.debug_abbrev.reader().slice();
            let end = lists.next().map_or(section.len(), |(&next, _)| next);
            let bytes = section.get(offset..end.min(MAX_ABBREVIATION_BYTES))?;
            let list = DebugAbbrev::new(bytes, gimli::LittleEndian);
            list.abbreviations(DebugAbbrevOffset(0)).ok().map(Arc::new)
        };
        list.get_or_init(parse).clone()
    }

    /// Unlike gimli's constructor, this leaves the line table alone.
    fn parse(&self, header: UnitHeader<Slice<'a>>) -> Option<Box<Parsed<'a>>> {
        let abbreviations = self.abbreviations(header.debug_abbrev_offset().0)?;
        let root = header.entry(&abbreviations, header.root_offset()).ok()?;
        let offset = |name| root.attr_value_raw(name)?.offset_value();
        let base = |name| offset(name).unwrap_or(0);
        let mut raw = gimli::Unit {
            header,
            abbreviations,
            name: None,
            comp_dir: None,
            low_pc: 0,
            str_offsets_base: gimli::DebugStrOffsetsBase(base(gimli::DW_AT_str_offsets_base)),
            addr_base: gimli::DebugAddrBase(base(gimli::DW_AT_addr_base)),
            loclists_base: gimli::DebugLocListsBase(0),
            rnglists_base: gimli::DebugRngListsBase(base(gimli::DW_AT_rnglists_base)),
            line_program: None,
            dwo_id: None,
        };
        if let Some(low_pc) = root.attr_value(gimli::DW_AT_low_pc) {
            raw.low_pc = self.dwarf.attr_address(&raw, low_pc).ok()??;
        }
        let table = offset(gimli::DW_AT_stmt_list);
        Some(Box::new(Parsed {
            raw,
            table,
            branches: Mutex::default(),
        }))
    }
}

impl<'u, 'a> Unit<'u, 'a> {
    /// The unit with the sections that its attributes point into.
    pub fn reader(self) -> gimli::UnitRef<'u, Slice<'a>> {
        self.parsed.raw.unit_ref(&self.file.dwarf)
    }

    pub fn root(self) -> Entry<'u, 'a> {
        self.entry(self.parsed.raw.header.root_offset())
    }

    pub fn entry(self, offset: UnitOffset) -> Entry<'u, 'a> {
        Entry { unit: self, offset }
    }

    /// The entry that an attribute of this unit refers to.
    pub fn follow(self, reference: Value<'a>) -> Option<Entry<'u, 'a>> {
        match reference {
            Value::UnitRef(offset) => Some(self.entry(offset)),
            Value::DebugInfoRef(offset) => self.all.entry(self.file, offset.0),
            Value::DebugInfoRefSup(offset) => {
                self.all.entry(self.all.supplement.as_ref()?, offset.0)
            }
            _ => None,
        }
    }
}

impl<'u, 'a> Entry<'u, 'a> {
    /// This entry and all that follow it in its unit.
    pub fn onwards(self) -> Option<Entries<'u, 'a>> {
        self.unit.parsed.raw.entries_raw(Some(self.offset)).ok()
    }

    /// Visits the attributes, and returns what kind of entry this is.
    pub fn read(self, visit: impl FnMut(DwAt, Value<'a>)) -> Option<&'u Abbreviation> {
        let mut entries = self.onwards()?;
        let kind = entries.read_abbreviation().ok()??;
        read_attributes(&mut entries, kind, visit)?;
        Some(kind)
    }

    /// Tells this entry from all others.
    pub fn key(self) -> (usize, usize) {
        (std::ptr::from_ref(self.unit.parsed).addr(), self.offset.0)
    }
}

/// Visits the attributes of the entry whose abbreviation has just been read.
pub fn read_attributes<'a>(
    entries: &mut Entries<'_, 'a>,
    kind: &Abbreviation,
    mut visit: impl FnMut(DwAt, Value<'a>),
) -> Option<()> {
    for &spec in kind.attributes() {
        visit(spec.name(), entries.read_attribute(spec).ok()?.raw_value());
    }
    Some(())
}

/// Moves past the entry whose abbreviation has just been read, and all inside it.
pub fn skip_tree<'u, 'a>(
    unit: Unit<'u, 'a>,
    entries: &mut Entries<'u, 'a>,
    kind: &Abbreviation,
) -> Option<()> {
    if !kind.has_children() {
        return entries.skip_attributes(kind.attributes()).ok();
    }
    let mut sibling = None;
    read_attributes(entries, kind, |name, value| {
        if let (gimli::DW_AT_sibling, Value::UnitRef(offset)) = (name, value) {
            sibling = Some(offset);
        }
    })?;
    if let Some(sibling) = sibling.filter(|&it| it > entries.next_offset()) {
        *entries = unit.entry(sibling).onwards()?;
        return Some(());
    }
    let depth = entries.next_depth();
    while entries.next_depth() >= depth {
        if let Some(kind) = entries.read_abbreviation().ok()? {
            entries.skip_attributes(kind.attributes()).ok()?;
        }
    }
    Some(())
}
