//! Gathers the symbols that a pattern matches into source functions.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::candidates::Candidates;
use super::demangle::{Demangled, MAIN, Role, may_be_static, origin};
use super::function::{Entry, EntryKind, Function};
use super::image::Image;
use super::loaded::Loaded;
use super::pattern::{Pattern, Position};
use super::symbols::Symbol;

impl Image {
    /// The functions that `pattern` names, in search order and by name within an object.
    ///
    /// The C and C++ runtimes have many functions with common names such as `step` and `put`. When
    /// the program has its own, theirs count only if it imports them or the pattern is a glob.
    pub fn find(&self, pattern: &Pattern) -> Vec<Function> {
        self.find_all(&[pattern]).swap_remove(0)
    }

    /// What [`Self::find`] gives for each of `patterns`, in little more time than for one.
    ///
    /// Downloads are made for the executable and for objects that a pattern names, and for the
    /// others only when a name matches nothing.
    pub fn find_all(&self, patterns: &[&Pattern]) -> Vec<Vec<Function>> {
        for pattern in patterns {
            let likely = pattern.object().map_or(1, |_| usize::MAX);
            for loaded in self.searched_for(pattern).take(likely) {
                loaded.object.allow_download();
            }
        }
        let found = self.search(patterns);
        let is_missing = patterns.iter().zip(&found).any(|(pattern, found)| {
            let is_address = matches!(pattern.position, Some(Position::Address(_)));
            found.is_empty() && pattern.object().is_none() && !is_address
        });
        if is_missing && self.objects().filter(|it| it.allow_download()).count() > 0 {
            return self.search(patterns);
        }
        found
    }

    fn search(&self, patterns: &[&Pattern]) -> Vec<Vec<Function>> {
        let mut found = vec![Vec::new(); patterns.len()];
        for loaded in &self.loaded {
            let admits = |pattern: &Pattern| pattern.admits(loaded.object.name());
            let wanted = patterns.iter().copied().filter(|it| admits(it));
            let candidates = Candidates::new(&loaded.object, wanted);
            for (pattern, found) in patterns.iter().zip(&mut found).filter(|it| admits(it.0)) {
                let mut functions = match &pattern.position {
                    Some(position) => self.find_around(loaded, pattern, position),
                    None => self.find_in(loaded, &candidates, pattern),
                };
                functions.sort_by(|a, b| {
                    (&a.name, &a.signature, a.offset).cmp(&(&b.name, &b.signature, b.offset))
                });
                found.append(&mut functions);
            }
        }
        for (pattern, found) in patterns.iter().zip(&mut found) {
            self.weed(pattern, found);
        }
        found
    }

    /// Drops repeats, and the runtimes' namesakes of the program's own functions.
    fn weed(&self, pattern: &Pattern, found: &mut Vec<Function>) {
        let mut seen = HashSet::new();
        found.retain(|function| seen.insert((function.object.id(), function.offset)));
        if !pattern.is_glob() && found.iter().any(|it| !it.object.is_runtime()) {
            found.retain(|function| {
                !function.object.is_runtime()
                    || self
                        .objects()
                        .any(|it| !it.is_runtime() && it.imports(&function.symbol))
            });
        }
    }

    pub(super) fn searched_for(&self, pattern: &Pattern) -> impl Iterator<Item = &Loaded> {
        self.loaded
            .iter()
            .filter(|it| pattern.admits(it.object.name()))
    }

    fn find_in<'a>(
        &self,
        loaded: &'a Loaded,
        candidates: &Candidates<'a>,
        pattern: &Pattern,
    ) -> Vec<Function> {
        let mut verdicts = HashMap::new();
        let mut matched = candidates.for_pattern(pattern);
        matched.retain(|symbol| {
            let (stem, _) = origin(symbol.name());
            pattern.may_match(&stem)
                && *verdicts
                    .entry(stem)
                    .or_insert_with_key(|it| pattern.matches(it))
        });
        let mut functions = self.gather(loaded, candidates, matched, pattern.sieve.needle());
        let in_go = (loaded.object.go_functions(pattern.go.needle()))
            .filter(|it| pattern.go.matches(it.name()))
            .filter_map(|it| self.lone_function(loaded.to_process(it.address()), it.name()));
        functions.extend(in_go);
        functions
    }

    /// The functions that the `matched` symbols belong to. Most of these contain `needle`.
    pub(super) fn gather<'a>(
        &self,
        loaded: &'a Loaded,
        candidates: &Candidates<'a>,
        mut matched: Vec<Symbol<'a>>,
        needle: &str,
    ) -> Vec<Function> {
        if matched.is_empty() {
            return Vec::new();
        }
        let mut families = Families::default();
        let mut wanted = HashSet::new();
        matched.sort_by_cached_key(Symbol::obscurity);
        for symbol in matched {
            let (stem, role) = origin(symbol.name());
            wanted.insert(stem.clone());
            if role != MAIN || self.is_unused_version(loaded, &symbol) {
                continue;
            }
            match self
                .implementation(loaded, &symbol)
                .filter(|&it| self.locate(it).is_some())
            {
                Some(address) => families.found(address, stem),
                None if self.process.is_none() => {}
                None => log::warn!(
                    "{} in {} cannot be traced: the process has not yet chosen its implementation, \
                     or has chosen one that is in no file",
                    symbol.name().escape_debug(),
                    loaded.object.name()
                ),
            }
        }
        // Clones and cold parts are named after whichever alias the compiler saw.
        for address in Vec::from_iter(families.by_main_entry.keys().copied()) {
            for symbol in loaded.object.functions_at(loaded.to_file(address)) {
                families.note_alias(address, &symbol);
            }
        }
        let stems = families.by_stem.keys().chain(&wanted).map(|it| &**it);
        for symbol in candidates.derived_from(&BTreeSet::from_iter(stems), needle) {
            let (stem, role) = origin(symbol.name());
            if role != MAIN && !symbol.is_ifunc() {
                let is_wanted = wanted.contains(&stem);
                let address = loaded.to_process(symbol.address());
                families.adopt(stem, symbol.unit, (address, role), is_wanted);
            }
        }

        let families = families.all.into_iter();
        families.filter_map(|it| self.function(it)).collect()
    }

    /// A function with one entry, whose `symbol` is its name.
    pub(super) fn lone_function(&self, address: u64, symbol: &str) -> Option<Function> {
        let (object, offset) = self.locate(address)?;
        let kind = EntryKind::Main;
        Some(Function {
            name: symbol.replace(char::is_control, "?"),
            signature: String::new(),
            symbol: symbol.to_owned(),
            object: Arc::clone(object),
            offset,
            size: self
                .extent(address)
                .map_or(0, |it| it.range.end.saturating_sub(address)),
            is_go: self.is_go_code(address),
            entries: vec![Entry { address, kind }],
            cold: Vec::new(),
        })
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
        let first = self.lone_function(entries.first()?.address, &family.stem)?;
        let Demangled { name, signature } = Demangled::of(&family.stem);
        Some(Function {
            name,
            signature,
            entries,
            cold,
            ..first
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
