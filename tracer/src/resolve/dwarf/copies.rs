//! Finds the inlined copies of the functions that a pattern names.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use gimli::SectionId;
use memchr::memmem;

use super::code::Reach;
use super::units::{Entry, Unit, Units};
use super::{Dwarf, Name};
use crate::resolve::Pattern;
use crate::resolve::demangle::origin;
use crate::resolve::path::is_identifier_char;

impl Dwarf<'_> {
    /// Each inlined function that `pattern` names, with each function that holds a
    /// copy of it.
    pub fn copies(&self, pattern: &Pattern) -> BTreeSet<(Name, Name)> {
        if !self.may_name(pattern) {
            return BTreeSet::new();
        }
        let found = Units::of(self).map(|_, unit| copies_in(unit, pattern));
        found.into_iter().flatten().collect()
    }

    /// Rules most mistakes out by the strings, which are far quicker to unpack than the entries.
    fn may_name(&self, pattern: &Pattern) -> bool {
        // Go writes every name into its entry.
        if self.own.elf.section(".note.go.buildid").is_some()
            || self.own.size(SectionId::DebugStr) == 0
        {
            return true;
        }
        // GCC does so with a string that is shorter than an offset, whose size this section shows.
        let is_wide = self
            .own
            .get(SectionId::DebugAranges)
            .starts_with(&[0xff; 4]);
        let offset_size = if is_wide { 8 } else { 4 };
        let occurs = |word: &str, ends_name: bool| {
            word.len() < offset_size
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

fn copies_in(unit: Unit, pattern: &Pattern) -> Vec<(Name, Name)> {
    let work = &unit.all.work;
    let word = memmem::Finder::new(last_word(pattern));
    let name_if_wanted = |function: Entry| {
        let declaration = function.declaration()?;
        match declaration.linkage {
            Some(linkage) => pattern
                .may_match(str::from_utf8(linkage).ok()?)
                .then_some(())?,
            None => word.find(declaration.plain?).map(drop)?,
        }
        let raw = declaration.raw()?;
        (pattern.matches(&origin(&raw).0) && work.affords(raw.len())).then(|| Rc::<str>::from(raw))
    };
    let mut verdicts = HashMap::new();
    let mut found = HashMap::new();
    unit.walk(Reach::Everywhere, |code, holder| {
        let Some(&(holder, entry)) = holder else {
            return Some((code.function(), code.ranges().next()?.start));
        };
        let function = code.function();
        let verdict = verdicts.entry(function.key());
        if let Some(name) = verdict.or_insert_with(|| name_if_wanted(function)) {
            found
                .entry((function.key(), entry))
                .or_insert_with(|| (Rc::clone(name), holder));
        }
        Some((holder, entry))
    });
    let copies = found
        .into_iter()
        .filter_map(|((_, entry), (name, holder))| {
            let raw = holder.declaration()?.raw()?;
            // GCC splits a function and then inlines the part back, which loses no call.
            let is_wanted = raw != *name && work.affords(name.len() + raw.len());
            is_wanted.then(|| {
                (
                    Name::of_copy(&name),
                    Name {
                        raw,
                        entry: Some(entry),
                    },
                )
            })
        });
    copies.collect()
}
