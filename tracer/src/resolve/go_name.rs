//! Go's names, as a person types them.

use super::path::is_identifier_char;
use super::pattern::glob_matches;

/// How the compiler's functions for comparing and hashing a type begin, before and since Go 1.20.
/// They end in the type's name, which must not stand for them.
const TYPE_HELPERS: [&str; 2] = ["type..", "type:."];

/// A name or a glob that matches the end of a Go symbol, from any `.` or `/` on.
///
/// The `(*…)` around a receiver and the type arguments count only where they are given.
#[derive(Clone, Debug)]
pub struct GoName {
    glob: String,
    with_receiver: bool,
    arguments: Arguments,
}

/// How much of `Map[go.shape.int]` is compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Arguments {
    None,
    /// `Map[...]`, which is all that Go before 1.21 records.
    Elided,
    Whole,
}

/// Whether this is the name of such a function, whose `:` sets off no object.
pub fn is_type_helper(name: &str) -> bool {
    TYPE_HELPERS.iter().any(|prefix| name.starts_with(prefix))
}

impl GoName {
    pub fn parse(text: &str) -> Self {
        let text = text.strip_suffix(".abi0").unwrap_or(text);
        let mut name = Self {
            glob: String::new(),
            with_receiver: text.contains("(*"),
            arguments: match text.contains('[') {
                false => Arguments::None,
                true if text.contains("[...]") => Arguments::Elided,
                true => Arguments::Whole,
            },
        };
        name.glob = name.spell(text);
        name
    }

    /// Text that every matching symbol contains.
    pub fn needle(&self) -> &str {
        let words = self.glob.split(|c| !is_identifier_char(c));
        words.max_by_key(|word| word.len()).unwrap_or_default()
    }

    pub fn matches(&self, symbol: &str) -> bool {
        let name = self.spell(symbol);
        if is_type_helper(symbol) {
            return glob_matches(&self.glob, &name);
        }
        let mut depth = 0;
        let starts = name.bytes().zip(1..).filter_map(|(byte, next)| {
            depth += i32::from(byte == b'[') - i32::from(byte == b']');
            (depth == 0 && matches!(byte, b'.' | b'/')).then_some(next)
        });
        let mut starts = [0].into_iter().chain(starts);
        starts.any(|start| glob_matches(&self.glob, &name[start..]))
    }

    /// Leaves out what is not compared. A receiver's `*` goes too, so that it is no wildcard.
    fn spell(&self, name: &str) -> String {
        let name = name.replace("%2e", ".").replace("(*", "(");
        let mut spelled = String::with_capacity(name.len());
        let mut depth = 0_u32;
        for c in name.chars() {
            match c {
                '(' | ')' if !self.with_receiver => {}
                _ if self.arguments == Arguments::Whole => spelled.push(c),
                '[' => {
                    if depth == 0 && self.arguments == Arguments::Elided {
                        spelled.push_str("[...]");
                    }
                    depth += 1;
                }
                ']' => depth = depth.saturating_sub(1),
                _ if depth == 0 => spelled.push(c),
                _ => {}
            }
        }
        spelled
    }
}
