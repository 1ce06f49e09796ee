//! Suggests what a user may have meant by a name that matches nothing.

use std::collections::{BTreeSet, HashMap};

use strsim::osa_distance;

use super::demangle::{Demangled, Role, is_mangled, origin};
use super::image::Image;
use super::path::{Component, Path};
use super::pattern::Pattern;

const SUGGESTIONS: usize = 5;
/// Bounds the demangling for a word that is part of very many names.
const MAX_CANDIDATES: usize = 2_000;

impl Image {
    /// Up to five names close to `pattern`, best first: in another case, with a typing mistake, or
    /// containing it.
    pub fn nearest(&self, pattern: &Pattern) -> Vec<String> {
        if pattern.position.is_some() {
            return Vec::new();
        }
        let wanted = &pattern.path.components;
        let last = plain(&wanted[wanted.len().saturating_sub(1)..]);
        let word = after_dots(&last);
        let mut distances = HashMap::new();
        let mut candidates = BTreeSet::new();
        for symbol in self
            .searched_for(pattern)
            .flat_map(|it| it.object.functions())
        {
            let (stem, role) = origin(symbol.name());
            let closest = identifiers(symbol.name())
                .filter_map(|it| *distances.entry(it).or_insert_with(|| distance(word, it)))
                .min();
            if let Some(closest) = closest.filter(|_| role != Role::Cold) {
                candidates.insert((closest, stem.len(), stem));
            }
        }

        let ranked = candidates
            .iter()
            .take(MAX_CANDIDATES)
            .filter_map(|(_, _, stem)| {
                let Demangled { name, .. } = Demangled::of(stem);
                let path = Path::parse(&name).components;
                let own = distance(word, after_dots(&path.last()?.name))?;
                let tail = plain(&path[path.len().saturating_sub(wanted.len())..]);
                Some((own + osa_distance(&plain(wanted), &tail), name.len(), name))
            });
        let ranked: BTreeSet<_> = ranked.collect();
        let names = ranked.into_iter().map(|(_, _, name)| name);
        names.take(SUGGESTIONS).collect()
    }
}

/// The components in lower case, without wildcards or template arguments.
fn plain(components: &[Component]) -> String {
    let names: Vec<_> = components.iter().map(|it| it.name.as_str()).collect();
    names.join("::").replace(['*', '?'], "").to_lowercase()
}

/// The last component of a Go name, and the whole of any other.
fn after_dots(name: &str) -> &str {
    let name = name.trim_end_matches("[...]");
    let mut components = name.rsplit('.');
    (components.find(|it| it.starts_with(|c: char| !c.is_ascii_digit()))).unwrap_or(name)
}

/// How far `identifier` is from the lower-case `word`, if it is near at all.
fn distance(word: &str, identifier: &str) -> Option<usize> {
    let identifier = identifier.to_lowercase();
    let tolerance = (word.len() / 4).clamp(1, 3);
    (word.len().abs_diff(identifier.len()) <= tolerance)
        .then(|| osa_distance(word, &identifier))
        .filter(|&edits| edits <= tolerance)
        .or_else(|| identifier.contains(word).then_some(tolerance + 1))
}

/// The identifiers in a symbol, going by their length prefixes alone.
fn identifiers(symbol: &str) -> impl Iterator<Item = &str> {
    let (whole, mut rest) = match is_mangled(symbol) {
        true => (None, symbol),
        false => (Some(after_dots(&symbol[..origin(symbol).0.len()])), ""),
    };
    whole.into_iter().chain(std::iter::from_fn(move || {
        loop {
            let number = &rest[rest.find(|c: char| c.is_ascii_digit())?..];
            rest = number.trim_start_matches(|c: char| c.is_ascii_digit());
            let length = number[..number.len() - rest.len()].parse().ok()?;
            if let Some((identifier, after)) = rest.split_at_checked(length) {
                rest = after;
                return Some(identifier);
            }
        }
    }))
}
