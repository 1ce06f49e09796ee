//! Walks a unit's functions, and the inlined copies of other functions inside them.

use std::iter::from_fn;
use std::ops::Range;

use gimli::{Abbreviation, DwAt};

use super::lines::Position;
use super::units::{Entry, Unit, Value, read_attributes, skip_tree};

/// Deeper than compilers nest.
const MAX_DEPTH: usize = 1 << 10;
const ENTRIES_BETWEEN_CLOCKS: u32 = 1 << 10;

/// Where a walk looks for functions.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    /// Not in the types outside functions, which fill most of a C++ unit and seldom hold code.
    Likely,
    Everywhere,
}

/// An entry that can have instructions: a unit, a function or an inlined copy.
pub struct Code<'u, 'a> {
    pub entry: Entry<'u, 'a>,
    /// For an inlined copy, the place of the call that it replaces.
    pub call: Position,
    origin: Option<Value<'a>>,
    low_pc: Option<Value<'a>>,
    high_pc: Option<Value<'a>>,
    ranges: Option<Value<'a>>,
}

impl<'u, 'a> Code<'u, 'a> {
    pub fn of_unit(unit: Unit<'u, 'a>) -> Self {
        let mut code = Self::new(unit.root());
        unit.root().read(|name, value| code.note(name, value));
        code
    }

    fn new(entry: Entry<'u, 'a>) -> Self {
        Self {
            entry,
            call: Position::default(),
            origin: None,
            low_pc: None,
            high_pc: None,
            ranges: None,
        }
    }

    fn note(&mut self, name: DwAt, value: Value<'a>) {
        match name {
            gimli::DW_AT_abstract_origin => self.origin = Some(value),
            gimli::DW_AT_low_pc => self.low_pc = Some(value),
            gimli::DW_AT_high_pc => self.high_pc = Some(value),
            gimli::DW_AT_ranges => self.ranges = Some(value),
            gimli::DW_AT_call_file => self.call.file = value.udata_value().unwrap_or(u64::MAX),
            gimli::DW_AT_call_line => self.call.line = value.udata_value().unwrap_or(0),
            _ => {}
        }
    }

    /// The source function, which all its copies in a unit share.
    pub fn function(&self) -> Entry<'u, 'a> {
        let origin = self.origin.and_then(|it| self.entry.unit.follow(it));
        origin.unwrap_or(self.entry)
    }

    /// The instructions that the linker kept. A function's entry comes first.
    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> + use<'u, 'a> {
        let unit = self.entry.unit;
        let reader = unit.reader();
        let address = |value| reader.attr_address(value).ok()?;
        let single = self.low_pc.and_then(address).and_then(|start| {
            let end = match self.high_pc?.udata_value() {
                Some(size) => start.checked_add(size),
                None => address(self.high_pc?),
            };
            Some(start..end?)
        });
        let mut list = self.ranges.and_then(|value| match value {
            Value::SecOffset(offset) => {
                let offset = reader.ranges_offset_from_raw(gimli::RawRangeListsOffset(offset));
                reader.ranges(offset).ok()
            }
            _ => reader.attr_ranges(value).ok()?,
        });
        let listed = from_fn(move || list.as_mut()?.next().ok()?).map(|it| it.begin..it.end);
        let ranges = single.into_iter().chain(listed);
        ranges.filter(move |it| !it.is_empty() && unit.all.text.contains(&it.start))
    }
}

impl<'u, 'a> Unit<'u, 'a> {
    /// Visits each function, and each copy directly inside a function or copy for which `visit`
    /// returned something, which it gets back as the second argument.
    ///
    /// No function can be skipped whole: a lambda's code is described inside the function around it,
    /// even where that function has none.
    pub fn walk<T>(
        self,
        reach: Reach,
        mut visit: impl FnMut(&Code<'u, 'a>, Option<&T>) -> Option<T>,
    ) -> Option<()> {
        let mut entries = self.root().onwards()?;
        // The open functions and copies, each with the depth of its children.
        let mut open: Vec<(isize, Option<T>)> = Vec::new();
        let mut depth = 0_isize;
        let mut count = 0_u32;
        while !entries.is_empty() && open.len() < MAX_DEPTH {
            count = count.wrapping_add(1);
            if count.is_multiple_of(ENTRIES_BETWEEN_CLOCKS) && self.all.work.is_spent() {
                break;
            }
            let offset = entries.next_offset();
            let Some(kind) = entries.read_abbreviation().ok()? else {
                open.pop_if(|(inside, _)| *inside == depth);
                depth -= 1;
                continue;
            };
            let around = match (kind.tag(), open.last()) {
                (gimli::DW_TAG_subprogram, _) => None,
                (gimli::DW_TAG_inlined_subroutine, Some((_, Some(around)))) => Some(around),
                (gimli::DW_TAG_class_type | gimli::DW_TAG_structure_type, None)
                | (gimli::DW_TAG_inlined_subroutine, _)
                    if reach == Reach::Likely && has(kind, gimli::DW_AT_sibling) =>
                {
                    skip_tree(self, &mut entries, kind)?;
                    continue;
                }
                _ => {
                    depth += isize::from(kind.has_children());
                    entries.skip_attributes(kind.attributes()).ok()?;
                    continue;
                }
            };
            let has_code = has(kind, gimli::DW_AT_low_pc) || has(kind, gimli::DW_AT_ranges);
            let state = if has_code || around.is_some() {
                let mut code = Code::new(self.entry(offset));
                read_attributes(&mut entries, kind, |name, value| code.note(name, value))?;
                visit(&code, around)
            } else {
                entries.skip_attributes(kind.attributes()).ok()?;
                None
            };
            if kind.has_children() {
                depth += 1;
                open.push((depth, state));
            }
        }
        Some(())
    }
}

fn has(kind: &Abbreviation, attribute: DwAt) -> bool {
    kind.attributes().iter().any(|it| it.name() == attribute)
}
