//! Picks the symbols of one object that are worth comparing with a pattern.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};

use super::demangle::{MAIN, is_mangled, origin};
use super::object::Object;
use super::path::is_identifier_char;
use super::pattern::Pattern;
use super::symbols::Symbol;

/// From this many patterns on, reading every name once beats searching the strings for each.
const INDEX_FROM: usize = 12;

/// The function symbols of an object, Go's apart, made ready for some patterns.
pub struct Candidates<'a> {
    object: &'a Object,
    index: Option<Index<'a>>,
}

struct Index<'a> {
    /// By [`Pattern::key`].
    by_key: HashMap<&'a str, Vec<Symbol<'a>>>,
    /// Clones, thunks and cold parts, by the symbol that they were derived from.
    derived: HashMap<Cow<'a, str>, Vec<Symbol<'a>>>,
}

impl<'a> Candidates<'a> {
    pub fn new(object: &'a Object, patterns: impl IntoIterator<Item = &'a Pattern>) -> Self {
        let keys: Vec<_> = patterns.into_iter().filter_map(Pattern::key).collect();
        let index = (keys.len() >= INDEX_FROM).then(|| Index::new(object, &keys));
        Self { object, index }
    }

    /// Includes all that `pattern` matches.
    pub fn for_pattern(&self, pattern: &Pattern) -> Vec<Symbol<'a>> {
        let indexed = (self.index.as_ref()).and_then(|index| index.by_key.get(pattern.key()?));
        indexed.map_or_else(|| self.containing(pattern.sieve.needle()), Vec::clone)
    }

    /// Includes all that were derived from `stems`. `seen` has the derived symbols that came up in
    /// the search for `needle`, which suffice unless a function has an alias without it.
    pub fn derived_from<'s>(
        &self,
        mut stems: impl Iterator<Item = &'s str>,
        needle: &str,
        seen: Vec<Symbol<'a>>,
    ) -> Vec<Symbol<'a>> {
        let Some(index) = &self.index else {
            let is_common = stems.all(|stem| stem.contains(needle));
            return if is_common { seen } else { self.containing("") };
        };
        let stems = BTreeSet::from_iter(stems);
        let lists = stems.iter().filter_map(|&stem| index.derived.get(stem));
        lists.flatten().copied().collect()
    }

    /// Those with `text` in their name.
    pub fn containing(&self, text: &str) -> Vec<Symbol<'a>> {
        let symbols = self.object.functions_containing(text);
        (symbols.filter(|it| !self.object.is_in_pclntab(it.address()))).collect()
    }
}

impl<'a> Index<'a> {
    fn new(object: &'a Object, keys: &[&'a str]) -> Self {
        let mut by_key: HashMap<_, _> = keys.iter().map(|&key| (key, Vec::new())).collect();
        let mut derived: HashMap<_, Vec<_>> = HashMap::new();
        let has_identifiers = keys.iter().any(|key| !is_mangled(key));
        // Most words differ from every key in their length or their last byte, which saves hashing.
        let sketch =
            |word: &str| word.len() % 256 * 256 + usize::from(word.bytes().last().unwrap_or(0));
        let mut sketches = vec![false; 1 << 16];
        keys.iter().for_each(|key| sketches[sketch(key)] = true);

        for symbol in (object.functions()).filter(|it| !object.is_in_pclntab(it.address())) {
            let (stem, role) = origin(symbol.name());
            let mut file_under = |word: &str| {
                if sketches[sketch(word)]
                    && let Some(symbols) = by_key.get_mut(word)
                {
                    symbols.push(symbol);
                }
            };
            file_under(&stem);
            if !is_mangled(&stem) {
                let first = stem.split_once(|c| !is_identifier_char(c));
                first.into_iter().for_each(|(word, _)| file_under(word));
            } else if has_identifiers {
                possible_identifiers(&stem).for_each(file_under);
            }
            if role != MAIN {
                derived.entry(stem).or_default().push(symbol);
            }
        }
        Self { by_key, derived }
    }
}

/// Whatever follows a number that could be its length. Only a parser could tell which are real.
fn possible_identifiers(symbol: &str) -> impl Iterator<Item = &str> {
    let digits = (symbol.bytes().enumerate()).filter(|(_, byte)| matches!(byte, b'1'..=b'9'));
    digits
        .filter_map(|(at, _)| {
            let count = symbol[at..]
                .bytes()
                .take(5)
                .position(|it| !it.is_ascii_digit())?;
            let (length, rest) = symbol[at..].split_at(count);
            let length: usize = length.parse().ok()?;
            // Rust's v0 puts a `_` before an identifier that starts with one.
            let escaped = rest.strip_prefix('_').and_then(|it| it.get(..length));
            Some([rest.get(..length), escaped])
        })
        .flatten()
        .flatten()
}
