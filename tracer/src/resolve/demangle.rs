//! Reads raw symbols: which source function they belong to, and how a person writes its name.

use std::borrow::Cow;
use std::fmt::{self, Write};

use cpp_demangle::{DemangleOptions, ParseOptions};

use super::function::EntryKind;
use super::path::split_signature;

/// Back-references let a short symbol stand for an exponentially long name.
const MAX_LENGTH: usize = 1 << 16;
const MAX_DEPTH: u32 = 192;
const MAX_NAME_ENDS: usize = 32;

/// What a symbol is to its source function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Entry(EntryKind),
    Cold,
}

pub const MAIN: Role = Role::Entry(EntryKind::Main);

/// The symbol of the source function that `raw` was derived from, and `raw`'s role in it.
pub fn origin(raw: &str) -> (Cow<'_, str>, Role) {
    let suffix_start = memchr::memchr_iter(b'.', raw.as_bytes())
        .find(|&dot| is_compiler_suffix(&raw[dot + 1..]))
        .unwrap_or(raw.len());
    let (stem, suffix) = raw.split_at(suffix_start);
    let thunk_of = thunk_target(stem);
    let role = match suffix {
        "" | ".localalias" if thunk_of.is_none() => MAIN,
        _ if suffix.contains(".cold") => Role::Cold,
        _ if suffix.contains(".part.") => Role::Entry(EntryKind::Part),
        _ if thunk_of.is_some() => Role::Entry(EntryKind::Thunk),
        _ => Role::Entry(EntryKind::Clone),
    };
    let stem = thunk_of.map_or(stem.into(), |target| format!("_Z{target}").into());
    (stem, role)
}

fn is_compiler_suffix(suffix: &str) -> bool {
    let (word, rest) = suffix.split_once('.').unwrap_or((suffix, ""));
    match word {
        "cold" | "localalias" => !rest.starts_with('.'),
        "isra" | "constprop" | "part" | "llvm" | "lto_priv" | "specialized" => {
            rest.starts_with(|c: char| c.is_ascii_hexdigit())
        }
        _ => false,
    }
}

/// What follows the adjustments in the symbol of a C++ thunk: the encoding of its target.
fn thunk_target(symbol: &str) -> Option<&str> {
    fn skip_adjustment(text: &str) -> Option<&str> {
        match text.split_at_checked(1)? {
            ("h", offset) => Some(offset.split_once('_')?.1),
            ("v", offsets) => offsets.splitn(3, '_').nth(2),
            _ => None,
        }
    }
    let rest = symbol.strip_prefix("_ZT")?;
    match rest.strip_prefix('c') {
        Some(covariant) => skip_adjustment(skip_adjustment(covariant)?),
        None => skip_adjustment(rest),
    }
}

/// The name of a symbol's source function, as a person writes it.
pub fn readable(symbol: &str) -> String {
    Demangled::of(&origin(symbol).0).name
}

pub fn is_mangled(symbol: &str) -> bool {
    symbol.starts_with("_Z") || symbol.starts_with("_R")
}

/// Whether functions in different source files can have this symbol and yet be unrelated.
pub fn may_be_static(symbol: &str) -> bool {
    let has_static_marker = |pair: &[u8]| pair[0] == b'L' && pair[1].is_ascii_digit();
    !is_mangled(symbol)
        || symbol.contains("_GLOBAL__N")
        || symbol.as_bytes().windows(2).any(has_static_marker)
}

/// A function's name as a person writes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Demangled {
    pub name: String,
    /// Parameters and qualifiers; empty where the symbol has none, as in C and Rust.
    pub signature: String,
}

impl Demangled {
    /// A symbol that cannot be demangled is its own name.
    pub fn of(symbol: &str) -> Self {
        // Nested and merged functions get a number to keep them apart.
        let symbol = match symbol.rsplit_once('.') {
            Some((stem, number)) if number.parse::<u64>().is_ok() => stem,
            _ => symbol,
        };
        let text = rust(symbol)
            .or_else(|| cpp(symbol))
            .or_else(|| cpp_name_alone(symbol));
        let (name, signature) = text.as_deref().map_or((symbol, ""), split_signature);
        Self {
            name: name.replace(char::is_control, "?"),
            signature: signature.replace(char::is_control, "?"),
        }
    }
}

fn rust(symbol: &str) -> Option<String> {
    // Rust's legacy symbols are valid C++ too, but end in a hash: `17h`, 16 digits and `E`.
    let hash = symbol.len().checked_sub(20).and_then(|at| symbol.get(at..));
    if !symbol.starts_with("_R") && !hash?.starts_with("17h") {
        return None;
    }
    let mut text = Capped::default();
    write!(text, "{:#}", rustc_demangle::try_demangle(symbol).ok()?).ok()?;
    Some(text.0)
}

fn cpp(symbol: &str) -> Option<String> {
    // Without the prefix, the C function `f` would read as the type `float`.
    symbol.strip_prefix("_Z")?;
    let limits = ParseOptions::default().recursion_limit(MAX_DEPTH);
    let parsed = cpp_demangle::Symbol::new_with_options(symbol, &limits).ok()?;
    let style = DemangleOptions::new()
        .no_return_type()
        .hide_expression_literal_types()
        .recursion_limit(MAX_DEPTH);
    let mut text = Capped::default();
    parsed.structured_demangle(&mut text, &style).ok()?;
    Some(text.0)
}

/// The demangler gives up on some of the expressions that types can hold. The name comes before
/// the types and ends in an `E`, so it can still be read.
fn cpp_name_alone(symbol: &str) -> Option<String> {
    let mut ends = symbol.match_indices('E').take(MAX_NAME_ENDS);
    let text = ends.find_map(|(end, _)| cpp(&symbol[..=end]))?;
    Some(split_signature(&text).0.to_owned())
}

/// Text that refuses to grow beyond `MAX_LENGTH`.
#[derive(Default)]
struct Capped(String);

impl Write for Capped {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > MAX_LENGTH {
            return Err(fmt::Error);
        }
        self.0.write_str(text)
    }
}
