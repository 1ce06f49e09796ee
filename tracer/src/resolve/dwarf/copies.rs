//! Finds the inlined copies of the functions that a pattern names.

use std::collections::{BTreeSet, HashMap};

use gimli::SectionId;
use memchr::memmem;

use super::units::{Entry, Unit, Units};
use super::{Dwarf, Name};
use crate::resolve::Pattern;
use crate::resolve::demangle::origin;
use crate::resolve::path::is_identifier_char;

/// Compilers write a string that is no longer than an offset into the entry itself.
const SHORTEST_SHARED_STRING: usize = 4;

impl Dwarf<'_> {
    /// The raw name of each inlined function that `pattern` names, with each function that holds a
    /// copy of it.
    pub fn copies(&self, pattern: &Pattern) -> BTreeSet<(String, Name)> {
        if !self.may_name(pattern) {
            return BTreeSet::new();
        }
        let found = Units::of(self).map(|_, unit| copies_in(unit, pattern));
        found.into_iter().flatten().collect()
    }

    /// Rules most mistakes out by the strings, which are far quicker to unpack than the entries.
    fn may_name(&self, pattern: &Pattern) -> bool {
        // Go writes every name into its entry.
        if self.own.stored(".note.go.buildid").is_some() || self.own.size(SectionId::DebugStr) == 0
        {
            return true;
        }
        let occurs = |word: &str, ends_name: bool| {
            word.len() < SHORTEST_SHARED_STRING
                || self.files().any(|file| {
                    let strings = file.get(SectionId::DebugStr).slice();
                    let mut after =
                        memmem::find_iter(strings, word).map(|at| strings.get(at + word.len()));
                    after.any(|it| {
                        !ends_name || it.is_some_and(|&it| !is_identifier_char(it.into()))
                    })
                })
        };
        occurs(last_word(pattern), true) && occurs(pattern.sieve.needle(), false)
    }
}

/// A word in the unqualified name of every function that `pattern` names; empty if none is sure.
fn last_word(pattern: &Pattern) -> &str {
    match pattern.path.components.last() {
        Some(last) if last.is_glob() || last.name.starts_with("operator") => "",
        Some(last) => (last.name.rsplit(|c| !is_identifier_char(c)).next()).unwrap_or_default(),
        None => "",
    }
}

fn copies_in(unit: Unit, pattern: &Pattern) -> Vec<(String, Name)> {
    let word = memmem::Finder::new(last_word(pattern));
    let name_if_wanted = |function: Entry| {
        let declaration = function.declaration()?;
        match declaration.linkage {
            Some(linkage) => pattern
                .may_match(str::from_utf8(linkage).ok()?)
                .then_some(())?,
            None => word.find(declaration.plain?).map(drop)?,
        }
        declaration
            .raw()
            .filter(|it| pattern.matches(&origin(it).0))
    };
    let mut verdicts = HashMap::new();
    let mut found = HashMap::new();
    unit.walk(|code, holder| {
        let Some(&(holder, entry)) = holder else {
            return Some((code.function(), code.ranges().next()?.start));
        };
        let function = code.function();
        let verdict = verdicts.entry(function.key());
        if let Some(name) = verdict.or_insert_with(|| name_if_wanted(function)) {
            found
                .entry((function.key(), entry))
                .or_insert_with(|| (name.clone(), holder));
        }
        Some((holder, entry))
    });
    let copies = found
        .into_iter()
        .filter_map(|((_, entry), (name, holder))| {
            let raw = holder.declaration()?.raw()?;
            // GCC splits a function and then inlines the part back, which loses no call.
            (raw != name).then_some((
                name,
                Name {
                    raw,
                    entry: Some(entry),
                },
            ))
        });
    copies.collect()
}
