//! The name of a function as a user gives it, and what it matches.

use std::fmt;
use std::str::FromStr;

use super::demangle::{Demangled, is_mangled, origin};
use super::go_name::{GoName, is_type_helper};
use super::path::{Component, Path, canonical, split_signature};
use super::sieve::Sieve;

/// `[OBJECT:]NAME`, where the name is bare, qualified, mangled, a glob, `0xADDRESS` or `FILE:LINE`.
///
/// A name matches whole trailing components of a function's path. Template arguments, a signature
/// and inline namespaces count only where they are given. In a glob, `*` also crosses `::`.
#[derive(Clone, Debug)]
pub struct Pattern {
    text: String,
    object: Option<String>,
    /// The name read as a raw symbol.
    symbol: String,
    pub(super) path: Path,
    signature: String,
    pub(super) sieve: Sieve,
    /// The name read as one of Go.
    pub(super) go: GoName,
    /// If it has one, the pattern is no name.
    pub(super) position: Option<Position>,
}

/// A place inside a function.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Position {
    Address(u64),
    Line { file: String, line: u64 },
}

/// Why some text is not a [`Pattern`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PatternError {
    /// It names no function.
    NoFunction,
    /// It starts with a lone colon.
    NoObject,
    /// It starts with `0x`, but is no address.
    BadAddress,
}

impl fmt::Display for PatternError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::NoFunction => "no function is named; write `malloc`, `Class::name` or `Class::*`",
            Self::NoObject => "no object comes before the `:`; write `libc:malloc` or `malloc`",
            Self::BadAddress => "an address has 1 to 16 hexadecimal digits; write `0x1a40`",
        })
    }
}

impl std::error::Error for PatternError {}

impl FromStr for Pattern {
    type Err = PatternError;

    fn from_str(text: &str) -> Result<Self, PatternError> {
        let text = text.trim();
        let (rest, line) = split_line(text);
        let (object, name) = match rest.split_once(':').filter(|_| !is_type_helper(rest)) {
            Some((object, name)) if !name.starts_with(':') && !object.ends_with("[abi") => {
                (object.trim_end().rsplit('/').next(), name.trim_start())
            }
            _ => (None, rest),
        };
        if object == Some("") {
            return Err(PatternError::NoObject);
        }
        let position = match (line, name.strip_prefix("0x")) {
            (Some(line), _) => Some(Position::Line {
                file: name.to_owned(),
                line,
            }),
            (None, Some(digits)) => {
                let address = u64::from_str_radix(digits, 16);
                Some(Position::Address(
                    address.map_err(|_| PatternError::BadAddress)?,
                ))
            }
            (None, None) => None,
        };
        let go = GoName::parse(name);
        let (symbol, _) = origin(name.split('@').next().unwrap_or(name));
        let (name, signature) = split_signature(&symbol);
        let path = Path::parse(name);
        if path.components.is_empty() || name.trim_end().ends_with(':') {
            return Err(PatternError::NoFunction);
        }
        Ok(Self {
            text: text.to_owned(),
            object: object.map(str::to_owned),
            signature: canonical(signature).replace("(void)", "()"),
            sieve: match is_mangled(&symbol) {
                true => Sieve::for_symbol(&symbol),
                false => Sieve::for_path(&path),
            },
            symbol: symbol.into_owned(),
            path,
            go,
            position,
        })
    }
}

/// Splits `x.cc:12` into `x.cc` and 12. No function's name is a number.
fn split_line(text: &str) -> (&str, Option<u64>) {
    let split = (text.rsplit_once(':'))
        .filter(|(file, _)| !file.is_empty() && !file.ends_with(':'))
        .and_then(|(file, line)| Some((file.trim_end(), Some(line.trim_start().parse().ok()?))));
    split.unwrap_or((text, None))
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&self.text)
    }
}

impl Pattern {
    /// The `OBJECT` that it is confined to, without a folder.
    pub fn object(&self) -> Option<&str> {
        self.object.as_deref()
    }

    /// A whole symbol or a whole identifier that every match has, if there is one.
    pub(super) fn key(&self) -> Option<&str> {
        match is_mangled(&self.symbol) {
            _ if self.position.is_some() || self.is_glob() => None,
            true => Some(&self.symbol),
            false => self.sieve.identifier(),
        }
    }

    /// Whether to look in the object with this file name. `libc` is `libc.so.6` or `libc-2.31.so`,
    /// but not `libcrypto.so` or `libc-client.so`.
    pub(super) fn admits(&self, file_name: &str) -> bool {
        self.object.as_deref().is_none_or(|object| {
            let is_version =
                |rest: &str| matches!(rest.as_bytes(), [b'.', ..] | [b'-', b'0'..=b'9', ..]);
            glob_matches(object, file_name)
                || file_name.strip_prefix(object).is_some_and(is_version)
        })
    }

    /// Whether it names the function with this symbol in the object with this file name.
    pub fn names(&self, object: &str, symbol: &str) -> bool {
        self.admits(object) && self.matches(symbol)
    }

    /// Whether it holds a wildcard.
    pub fn is_glob(&self) -> bool {
        self.path.components.iter().any(Component::is_glob)
    }

    /// Whether the name is a lone `*`, for which no symbol needs to be demangled.
    pub(super) fn is_everything(&self) -> bool {
        self.symbol == "*"
    }

    /// A quick test that every symbol that [`Self::matches`] passes.
    pub(super) fn may_match(&self, symbol: &str) -> bool {
        self.symbol == symbol || self.sieve.passes(symbol)
    }

    /// Whether this names the source function with the raw name `symbol`.
    pub(super) fn matches(&self, symbol: &str) -> bool {
        if is_mangled(&self.symbol) {
            return glob_matches(&self.symbol, symbol);
        }
        if self.symbol == symbol {
            return true;
        }
        let Demangled { name, signature } = Demangled::of(symbol);
        let path = Path::parse(&name);
        ends_with(&path.components, &self.path.components)
            && ends_with(&path.as_trait, &self.path.as_trait)
            && self.admits_signature(&signature)
    }

    /// Qualifiers count only where they are given. A C function's symbol has nothing to compare.
    fn admits_signature(&self, signature: &str) -> bool {
        if self.signature.is_empty() || signature.is_empty() {
            return true;
        }
        let signature = canonical(signature);
        let parameters = signature.trim_end_matches(|c| c != ')');
        self.signature == signature || self.signature == parameters
    }
}

fn ends_with(path: &[Component], wanted: &[Component]) -> bool {
    if wanted.iter().any(Component::is_glob) {
        return ends_with_glob(path, wanted);
    }
    let mut path = path.iter().rev();
    wanted.iter().rev().enumerate().all(|(position, wanted)| {
        let fits = |it: &Component| {
            it.name == wanted.name
                && (matches!(&*wanted.arguments, "" | "<*>") || it.arguments == wanted.arguments)
        };
        // A function may well be called `v2`; only namespaces are skipped.
        path.find(|it| fits(it) || position == 0 || !it.is_implicit())
            .is_some_and(fits)
    })
}

fn ends_with_glob(path: &[Component], wanted: &[Component]) -> bool {
    let with_arguments = wanted.iter().any(|it| !it.arguments.is_empty());
    let join = |components: &[Component], with_implicit: bool| {
        let mut text = String::new();
        for (it, position) in components.iter().zip(1..) {
            if with_implicit || !it.is_implicit() || position == components.len() {
                text.extend([
                    "::",
                    &it.name,
                    if with_arguments { &it.arguments } else { "" },
                ]);
            }
        }
        text
    };
    let glob = format!("*{}", join(wanted, true));
    glob_matches(&glob, &join(path, false)) || glob_matches(&glob, &join(path, true))
}

/// `*` stands for any bytes and `?` for one.
pub fn glob_matches(glob: &str, text: &str) -> bool {
    let (mut glob, mut text) = (glob.as_bytes(), text.as_bytes());
    // On a mismatch it is enough to let the latest `*` take one more byte.
    let mut retry: Option<(&[u8], &[u8])> = None;
    loop {
        (glob, text) = match (glob, text, retry) {
            ([], [], _) => return true,
            ([b'*', glob @ ..], _, _) => *retry.insert((glob, text)),
            ([want, glob @ ..], [have, text @ ..], _) if want == have || *want == b'?' => {
                (glob, text)
            }
            (_, _, Some((glob, [_, text @ ..]))) => *retry.insert((glob, text)),
            _ => return false,
        };
    }
}
