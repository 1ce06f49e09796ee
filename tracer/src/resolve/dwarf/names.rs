//! Finds what the function behind an entry is called.

use std::sync::PoisonError;

use gimli::{DwTag, UnitOffset};

use super::text;
use super::units::{Entry, Unit, skip_tree};
use crate::resolve::demangle::Demangled;

/// References may be circular.
const MAX_REFERENCES: usize = 16;
const MAX_SCOPES: usize = 32;
const MAX_SYMBOL: usize = 1 << 16;
/// How many functions around a local class still count for its name.
const MAX_ENCLOSING: usize = 4;

/// What a function is called, and where to look for its symbol.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name {
    /// The linkage name, or else the qualified one.
    pub raw: String,
    /// Absent for an inlined copy.
    pub entry: Option<u64>,
}

impl Name {
    pub fn of_copy(raw: &str) -> Self {
        Self {
            raw: raw.to_owned(),
            entry: None,
        }
    }
}

/// The names on an entry and on those that it completes.
pub struct Declaration<'u, 'a> {
    /// C has none, and GCC leaves it out for what other units cannot call.
    pub linkage: Option<&'a [u8]>,
    /// Without the scopes.
    pub plain: Option<&'a [u8]>,
    entry: Entry<'u, 'a>,
    tag: DwTag,
}

impl<'u, 'a> Entry<'u, 'a> {
    pub fn declaration(self) -> Option<Declaration<'u, 'a>> {
        let (mut entry, mut plain) = (self, None);
        for _ in 0..MAX_REFERENCES {
            let (mut name, mut linkage, mut completes) = (None, None, None);
            let kind = entry.read(|attribute, value| match attribute {
                gimli::DW_AT_name => name = Some(value),
                gimli::DW_AT_linkage_name | gimli::DW_AT_MIPS_linkage_name => linkage = Some(value),
                gimli::DW_AT_abstract_origin | gimli::DW_AT_specification => {
                    completes = Some(value)
                }
                _ => {}
            })?;
            let string = |value| Some(entry.unit.reader().attr_string(value).ok()?.slice());
            let linkage = linkage.and_then(string);
            if linkage.is_none() {
                plain = plain.or_else(|| name.and_then(string));
            }
            match completes.filter(|_| linkage.is_none()) {
                Some(reference) => entry = entry.unit.follow(reference)?,
                None => {
                    return Some(Declaration {
                        linkage,
                        plain,
                        entry,
                        tag: kind.tag(),
                    });
                }
            }
        }
        None
    }

    /// The entries around this one, from the outermost, without the unit's own.
    fn scopes(self) -> Vec<Self> {
        let Self { unit, offset } = self;
        let mut known = (unit.parsed.branches.lock()).unwrap_or_else(PoisonError::into_inner);
        let mut scopes = Vec::new();
        let mut scope = unit.root().offset;
        while scopes.len() < MAX_SCOPES {
            let branches = known.entry(scope).or_insert_with(|| branches(unit, scope));
            // Starts and ends alternate, so an odd count of them means the inside of a branch.
            let passed = branches.partition_point(|&it| it <= offset);
            if passed.is_multiple_of(2) || branches[passed - 1] == offset {
                break;
            }
            scope = branches[passed - 1];
            scopes.push(unit.entry(scope));
        }
        scopes
    }
}

/// The start and the end of each child of `parent` that has children.
fn branches(unit: Unit, parent: UnitOffset) -> Vec<UnitOffset> {
    let mut bounds = Vec::new();
    let mut collect = || -> Option<()> {
        let mut entries = unit.entry(parent).onwards()?;
        let kind = entries.read_abbreviation().ok()??;
        entries.skip_attributes(kind.attributes()).ok()?;
        loop {
            let start = entries.next_offset();
            let kind = entries.read_abbreviation().ok()??;
            skip_tree(unit, &mut entries, kind)?;
            if kind.has_children() {
                bounds.extend([start, entries.next_offset()]);
            }
        }
    };
    collect();
    bounds
}

impl Declaration<'_, '_> {
    /// The linkage name, or else the name with its scopes.
    pub fn raw(&self) -> Option<String> {
        match self.linkage {
            Some(linkage) => {
                Some(String::from_utf8_lossy(linkage.get(..MAX_SYMBOL).unwrap_or(linkage)).into())
            }
            None => self.qualified(MAX_ENCLOSING),
        }
    }

    fn qualified(&self, enclosing: usize) -> Option<String> {
        let mut parts = vec![text(self.plain?)];
        for scope in self.entry.scopes().into_iter().rev() {
            let Some(scope) = scope.declaration() else {
                continue;
            };
            let unnamed = match scope.tag {
                gimli::DW_TAG_namespace => "(anonymous namespace)",
                gimli::DW_TAG_class_type
                | gimli::DW_TAG_structure_type
                | gimli::DW_TAG_union_type
                | gimli::DW_TAG_enumeration_type => "{unnamed type}",
                gimli::DW_TAG_subprogram => {
                    parts.extend(match scope.linkage {
                        Some(_) => scope.raw().map(|it| Demangled::of(&it).name),
                        None => enclosing.checked_sub(1).and_then(|it| scope.qualified(it)),
                    });
                    break;
                }
                _ => continue,
            };
            parts.push(scope.plain.map_or(unnamed.to_owned(), text));
        }
        parts.reverse();
        Some(parts.join("::"))
    }
}
