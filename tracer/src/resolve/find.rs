//! Gathers the symbols that a pattern matches into source functions.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::candidates::Candidates;
use super::demangle::{Demangled, MAIN, Role, origin};
use super::families::{Alias, Derived, Families, Family};
use super::function::{Entry, EntryKind, Function};
use super::image::Image;
use super::loaded::Loaded;
use super::pattern::{Pattern, Position};
use super::symbols::{Obscurity, Symbol};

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
            let admits = |pattern: &Pattern| self.looks_in(loaded, pattern);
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
        let mut seen = FxHashSet::default();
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
        self.loaded.iter().filter(|it| self.looks_in(it, pattern))
    }

    /// An executable that was started through a link also answers to the name that `ps` shows.
    fn looks_in(&self, loaded: &Loaded, pattern: &Pattern) -> bool {
        let is_executable = std::ptr::eq(loaded, &self.loaded[0]);
        let process = self.process.as_ref().filter(|_| is_executable);
        pattern.admits(loaded.object.name()) || process.is_some_and(|it| pattern.admits(&it.name()))
    }

    fn find_in<'a>(
        &self,
        loaded: &'a Loaded,
        candidates: &Candidates<'a>,
        pattern: &Pattern,
    ) -> Vec<Function> {
        let mut verdicts = HashMap::new();
        let is_match = |stem: &Cow<'a, str>| {
            if pattern.is_everything() {
                return !stem.is_empty();
            }
            pattern.may_match(stem)
                && *verdicts
                    .entry(stem.clone())
                    .or_insert_with(|| pattern.matches(stem))
        };
        let (symbols, needle) = (candidates.for_pattern(pattern), pattern.sieve.needle());
        let mut functions = self.gather(loaded, candidates, symbols, needle, is_match);
        let in_go = (loaded.object.go_functions(pattern.go.needle()))
            .filter(|it| pattern.go.matches(it.name()))
            .filter_map(|it| self.lone_function(loaded.to_process(it.address()), it.name()));
        functions.extend(in_go);
        functions
    }

    /// The functions of those `symbols` whose stem matches. `candidates` gave them for `needle`.
    pub(super) fn gather<'a>(
        &self,
        loaded: &'a Loaded,
        candidates: &Candidates<'a>,
        symbols: Vec<Symbol<'a>>,
        needle: &str,
        mut is_match: impl FnMut(&Cow<'a, str>) -> bool,
    ) -> Vec<Function> {
        // Names lie scattered over megabytes, so one pass takes all that is needed from each.
        let (mut wanted, mut mains, mut derived) = (Vec::new(), Vec::new(), Vec::new());
        let mut unchosen = BTreeSet::new();
        for symbol in symbols {
            let (stem, role) = origin(symbol.name());
            if role != MAIN {
                derived.push(symbol);
            }
            if !is_match(&stem) {
                continue;
            }
            wanted.push(stem);
            if role != MAIN || self.is_unused_version(loaded, &symbol) {
                continue;
            }
            let address = self.implementation(loaded, &symbol);
            match address.filter(|&it| self.locate(it).is_some()) {
                Some(address) => mains.push((address, symbol.obscurity())),
                None => drop(unchosen.insert(symbol.name())),
            }
        }
        self.warn_of_unchosen(loaded, unchosen);
        // From here on, every table that is sorted by address is read from end to end.
        mains.sort_unstable_by_key(|&(address, _)| address);
        let (mut families, aliases) = start_families(loaded, &mains);
        let stems = aliases.iter().map(|it| &it.stem).chain(&wanted);
        let derived = candidates.derived_from(stems.map(Cow::as_ref), needle, derived);
        families.adopt(&derived_symbols(loaded, derived), &aliases, &wanted);
        families
            .0
            .iter()
            .filter_map(|it| self.function(it))
            .collect()
    }

    /// Tells of the IFUNCs whose calls arrive at no known place.
    fn warn_of_unchosen(&self, loaded: &Loaded, names: BTreeSet<&str>) {
        if self.process.is_some() && !names.is_empty() {
            log::warn!(
                "{} in {} cannot be traced: the process has not yet chosen an implementation, or \
                 has chosen one that is in no file",
                Vec::from_iter(names).join(", ").escape_debug(),
                loaded.object.name()
            );
        }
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

    fn function(&self, family: &Family) -> Option<Function> {
        let (mut entries, mut cold) = (Vec::new(), Vec::new());
        for (address, role) in family.members() {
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

/// A family for each address of the sorted `mains`, under its best known name, and all its aliases.
fn start_families<'a>(
    loaded: &'a Loaded,
    mains: &[(u64, Obscurity<'a>)],
) -> (Families<'a>, Vec<Alias<'a>>) {
    let (mut families, mut aliases) = (Families::default(), Vec::new());
    let by_address = mains.chunk_by(|a, b| a.0 == b.0);
    for &(address, best) in by_address.filter_map(|names| names.iter().min()) {
        let family = families.start(origin(best.name).0, Some(address));
        // Clones and cold parts are named after whichever alias the compiler saw.
        for symbol in loaded.object.functions_at(loaded.to_file(address)) {
            if let (stem, MAIN) = origin(symbol.name()) {
                let unit = symbol.unit;
                aliases.push(Alias { stem, unit, family });
            }
        }
    }
    (families, aliases)
}

/// The clones, thunks and cold parts among `symbols`.
fn derived_symbols<'a>(loaded: &Loaded, symbols: Vec<Symbol<'a>>) -> Vec<Derived<'a>> {
    let derived = |symbol: Symbol<'a>| {
        let (stem, role) = origin(symbol.name());
        (role != MAIN && !symbol.is_ifunc()).then(|| Derived {
            stem,
            unit: symbol.unit,
            address: loaded.to_process(symbol.address()),
            role,
        })
    };
    symbols.into_iter().filter_map(derived).collect()
}
