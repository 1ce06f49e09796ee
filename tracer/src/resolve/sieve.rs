//! Rules symbols out by their mangled bytes, so that few need to be demangled.

use super::demangle::is_mangled;
use super::path::{Component, Path, is_identifier_char};

/// Words that a demangled name can contain although its symbol does not.
const UNSPELLED: &str = "std allocator basic_string basic_istream basic_ostream basic_iostream \
    string istream ostream iostream \
    bool str u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize f32 f64";

/// Tests that the symbol of any function with a given name passes.
#[derive(Clone, Debug, Default)]
pub struct Sieve {
    /// It contains all of these.
    words: Vec<String>,
    /// It has this identifier whole.
    identifier: Option<String>,
    /// It has one of these operator codes.
    codes: &'static [&'static str],
}

impl Sieve {
    /// For a symbol or a glob of symbols. The first two bytes go, because thunks differ there.
    pub fn for_symbol(symbol: &str) -> Self {
        let words = symbol.get(2..).unwrap_or_default().split(['*', '?']);
        Self {
            words: words.map(str::to_owned).collect(),
            ..Self::default()
        }
    }

    pub fn for_path(path: &Path) -> Self {
        let last = path.components.last();
        let whole = last
            .and_then(|it| spelled_words(it).find(|word| *word == it.name.trim_start_matches('~')));
        Self {
            words: (path.components.iter().flat_map(spelled_words))
                .map(str::to_owned)
                .collect(),
            identifier: whole
                .filter(|_| !path.components.iter().any(Component::is_glob))
                .map(str::to_owned),
            codes: last.and_then(Component::operator).map_or(&[], |it| it.1),
        }
    }

    /// The best text to search the string tables for; empty if there is none.
    pub fn needle(&self) -> &str {
        match (self.words.iter().max_by_key(|word| word.len()), self.codes) {
            (Some(word), _) => word,
            (None, [code]) => code,
            (None, _) => "",
        }
    }

    /// An identifier that the symbol has whole.
    pub fn identifier(&self) -> Option<&str> {
        self.identifier.as_deref()
    }

    pub fn passes(&self, symbol: &str) -> bool {
        self.words.iter().all(|word| symbol.contains(word))
            && (self.identifier.iter()).all(|identifier| has_identifier(symbol, identifier))
            && (self.codes.is_empty() || self.codes.iter().any(|code| has_operator(symbol, code)))
    }
}

/// The parts of a component that are sure to appear in a symbol as they are.
fn spelled_words(component: &Component) -> impl Iterator<Item = &str> {
    let name = component.name.as_str();
    let is_plain = name.is_ascii() && !name.starts_with("operator") && !name.contains(['{', '(']);
    let is_glob = component.is_glob();
    // A glob does not see into the abbreviations, or `*alloc*` would have to demangle everything.
    let may_be_unspelled = move |word: &str| {
        UNSPELLED.split(' ').any(|it| it == word)
            || is_glob && "operatornew operatordelete".contains(word)
    };
    name.split(|c| !is_identifier_char(c))
        .filter(move |word| is_plain && !word.is_empty() && !may_be_unspelled(word))
}

/// Mangling puts an identifier's length before it, and Rust's v0 sometimes a `_` between them.
fn has_identifier(symbol: &str, identifier: &str) -> bool {
    let length = identifier.len();
    symbol.trim_start_matches('~').starts_with(identifier)
        || is_mangled(symbol)
            && (symbol.contains(&format!("{length}{identifier}"))
                || symbol.contains(&format!("{length}_{identifier}")))
}

/// An operator's code starts the name, or comes before its end, its arguments or its tags.
fn has_operator(symbol: &str, code: &str) -> bool {
    symbol.match_indices(code).any(|(at, _)| {
        matches!(&symbol[..at], "_Z" | "_ZL" | "_ZSt")
            || symbol[at + code.len()..].starts_with(['E', 'I', 'B'])
    })
}
