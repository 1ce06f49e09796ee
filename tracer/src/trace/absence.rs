//! Explains why a name has no function, or a function no calls.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Error, anyhow};

use crate::{
    collect::Update,
    report::{fit, printable},
    resolve::{Effort, Image, Pattern},
};

/// The most callers that an error names.
const LISTED: usize = 8;
/// Each pattern costs a search of the debug information, so a long list of them gets none.
const MAX_SEARCHES: usize = 4;

fn lines<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    names
        .into_iter()
        .map(|name| format!("\n  {}", fit(name, 200)))
        .collect()
}

/// Why `pattern` matches nothing.
pub fn explain(image: &Image, pattern: &Pattern) -> Error {
    let executable = image.objects().next();
    let program = printable(executable.map_or("the target", |object| object.name()));
    if let Some(object) = pattern.object().filter(|_| !image.has_object_for(pattern)) {
        let names: Vec<_> = image.objects().map(|it| printable(it.name())).collect();
        return anyhow!(
            "{program} has loaded nothing called `{object}`; it has {}",
            names.join(", ")
        );
    }
    if !image.find(pattern).is_empty() {
        return anyhow!("--exclude leaves nothing of `{pattern}`; drop one of the two");
    }
    let copies = image.inlined(pattern, Effort::Thorough);
    let callers: BTreeSet<_> = copies.iter().flat_map(|it| &it.callers).collect();
    if !callers.is_empty() {
        let rest = match callers.len().saturating_sub(LISTED) {
            0 => String::new(),
            more => format!("\n  and {more} more"),
        };
        let callers = lines(callers.into_iter().take(LISTED));
        return anyhow!(
            "`{pattern}` is inlined everywhere in {program}, so it has no calls of its own; trace one of its callers:{callers}{rest}"
        );
    }
    let mut message = format!("no function in {program} or its libraries is called `{pattern}`");
    if executable.is_some_and(|object| object.is_stripped()) {
        message += &format!(
            "; {program} is stripped, so install its debug symbols, or give --debug-dir or an address"
        );
    }
    let nearest = image.nearest(pattern);
    let hint = if nearest.is_empty() {
        "; `tracer list` shows what there is"
    } else {
        "; the nearest names are:"
    };
    anyhow!("{message}{hint}{}", lines(&nearest))
}

/// Finds the callers into which the traced functions are inlined. Large debug files are read only
/// for a pattern that has had no calls at all.
pub fn inlined(
    image: &Image,
    matches: &[(Pattern, BTreeSet<u16>)],
    names: &BTreeMap<u16, String>,
    was_called: impl Fn(u16) -> bool,
) -> Vec<Update> {
    let mut updates = Vec::new();
    if matches.len() > MAX_SEARCHES {
        return updates;
    }
    for (pattern, ids) in matches.iter().filter(|(_, ids)| !ids.is_empty()) {
        let effort = if ids.iter().any(|&id| was_called(id)) || pattern.is_glob() {
            Effort::Quick
        } else {
            Effort::Thorough
        };
        for copy in image.inlined(pattern, effort) {
            let namesakes = ids.iter().filter(|id| names.get(id) == Some(&copy.name));
            updates.extend(namesakes.map(|&id| Update::Inlined(id, copy.callers.clone())));
        }
    }
    updates
}
