//! Gathers the symbols that a pattern matches into source functions.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use super::demangle::{Demangled, Role, may_be_static, origin};
use super::function::{Entry, EntryKind, Function};
use super::image::Image;
use super::loaded::Loaded;
use super::pattern::Pattern;
use super::symbols::Symbol;

const MAIN: Role = Role::Entry(EntryKind::Main);

impl Image {
    /// The functions that `pattern` names, in search order and by name within an object.
    ///
    /// The C and C++ runtimes have many functions with common names such as `step` and `put`. When
    /// the program has its own, theirs count only if it imports them or the pattern is a glob.
    pub fn find(&self, pattern: &Pattern) -> Vec<Function> {
        let mut seen = HashSet::new();
        let mut found: Vec<_> = self
            .searched_for(pattern)
            .flat_map(|loaded| self.find_in(loaded, pattern))
            .filter(|function| seen.insert((function.object.id(), function.offset)))
            .collect();
        if !pattern.is_glob() && found.iter().any(|it| !it.object.is_runtime()) {
            found.retain(|function| {
                !function.object.is_runtime()
                    || self
                        .objects()
                        .any(|it| !it.is_runtime() && it.imports(&function.symbol))
            });
        }
        found
    }

    pub(super) fn searched_for(&self, pattern: &Pattern) -> impl Iterator<Item = &Loaded> {
        self.loaded
            .iter()
            .filter(|it| pattern.admits(it.object.name()))
    }

    fn find_in(&self, loaded: &Loaded, pattern: &Pattern) -> Vec<Function> {
        let needle = pattern.sieve.needle();
        let mut verdicts = HashMap::new();
        let mut matched = Vec::new();
        for symbol in loaded.object.functions_containing(needle) {
            let (stem, role) = origin(symbol.name());
            if !pattern.may_match(&stem) {
                continue;
            }
            let verdict = verdicts
                .entry(stem)
                .or_insert_with_key(|it| pattern.matches(it));
            if *verdict {
                matched.push((symbol, role));
            }
        }
        if matched.is_empty() {
            return Vec::new();
        }

        let mut families = Families::default();
        matched.sort_by_cached_key(|(symbol, _)| symbol.obscurity());
        for (symbol, role) in matched {
            if role != MAIN || self.is_unused_version(loaded, &symbol) {
                continue;
            }
            match self
                .implementation(loaded, &symbol)
                .filter(|&it| self.locate(it).is_some())
            {
                Some(address) => families.found(address, origin(symbol.name()).0),
                None => log::warn!(
                    "{} in {} cannot be traced: the process has not yet chosen its implementation, \
                     or has chosen one that is in no file",
                    symbol.name().escape_debug(),
                    loaded.object.name()
                ),
            }
        }
        // Clones and cold parts are named after whichever alias the compiler saw.
        for symbol in loaded.object.functions().filter(|it| !it.is_ifunc()) {
            families.note_alias(loaded.to_process(symbol.address()), &symbol);
        }
        let is_common = families.by_stem.keys().all(|stem| stem.contains(needle));
        let common = if is_common { needle } else { "" };
        for symbol in loaded.object.functions_containing(common) {
            let (stem, role) = origin(symbol.name());
            if role != MAIN && !symbol.is_ifunc() {
                let is_wanted = verdicts.get(&stem) == Some(&true);
                let address = loaded.to_process(symbol.address());
                families.adopt(stem, symbol.unit, (address, role), is_wanted);
            }
        }

        let families = families.all.into_iter();
        let mut functions: Vec<_> = families.filter_map(|it| self.function(it)).collect();
        functions.sort_by(|a, b| {
            (&a.name, &a.signature, a.offset).cmp(&(&b.name, &b.signature, b.offset))
        });
        functions
    }

    fn function(&self, family: Family) -> Option<Function> {
        let (mut entries, mut cold) = (Vec::new(), Vec::new());
        for (address, role) in family.members {
            match role {
                _ if self.locate(address).is_none() => {}
                Role::Entry(kind) => entries.push(Entry { address, kind }),
                Role::Cold => cold.push(address),
            }
        }
        entries.sort_by_key(|entry| (entry.kind, entry.address));
        let (object, offset) = self.locate(entries.first()?.address)?;
        let Demangled { name, signature } = Demangled::of(&family.stem);
        Some(Function {
            name,
            signature,
            symbol: family.stem.into_owned(),
            object: Arc::clone(object),
            offset,
            entries,
            cold,
        })
    }
}

/// The symbols of one source function.
struct Family<'a> {
    stem: Cow<'a, str>,
    members: BTreeMap<u64, Role>,
}

/// The source file of a local symbol, as in [`Symbol::unit`].
type Unit = Option<usize>;

/// The families found in one object, with indices into `all`.
#[derive(Default)]
struct Families<'a> {
    all: Vec<Family<'a>>,
    by_main_entry: BTreeMap<u64, usize>,
    by_stem: HashMap<Cow<'a, str>, Vec<(Unit, usize)>>,
}

impl<'a> Families<'a> {
    /// Starts a family at a main entry, unless an alias already has.
    fn found(&mut self, address: u64, stem: Cow<'a, str>) {
        self.by_main_entry.entry(address).or_insert_with(|| {
            let members = BTreeMap::from([(address, MAIN)]);
            self.all.push(Family { stem, members });
            self.all.len() - 1
        });
    }

    fn note_alias(&mut self, address: u64, symbol: &Symbol<'a>) {
        if let Some(&family) = self.by_main_entry.get(&address)
            && let (stem, MAIN) = origin(symbol.name())
        {
            let namesakes = self.by_stem.entry(stem).or_default();
            namesakes.push((symbol.unit, family));
        }
    }

    /// Gives a clone, thunk or cold part to its family. One that `is_wanted` starts a family if it
    /// has none, since a compiler drops the main entry when every caller uses a clone.
    fn adopt(
        &mut self,
        stem: Cow<'a, str>,
        unit: Unit,
        (address, role): (u64, Role),
        is_wanted: bool,
    ) {
        if let Some(family) = self.family_of(&stem, unit) {
            self.all[family].members.entry(address).or_insert(role);
        } else if is_wanted {
            let namesakes = self.by_stem.entry(stem.clone()).or_default();
            namesakes.push((unit, self.all.len()));
            let members = BTreeMap::from([(address, role)]);
            self.all.push(Family { stem, members });
        }
    }

    /// A static function of the same source file comes before a function of the whole object.
    fn family_of(&self, stem: &str, unit: Unit) -> Option<usize> {
        let namesakes = self.by_stem.get(stem)?;
        let in_unit = |unit| namesakes.iter().find(|it| it.0 == unit);
        let anywhere = || namesakes.first().filter(|_| !may_be_static(stem));
        let (_, family) = in_unit(unit).or_else(|| in_unit(None)).or_else(anywhere)?;
        Some(*family)
    }
}
