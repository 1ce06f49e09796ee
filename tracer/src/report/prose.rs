//! Sentences for a terminal, as every text form writes them.

use std::io::{self, Write};

use super::names::printable;

/// No line is longer.
pub const WIDTH: usize = 100;
/// The most things of one kind to list.
pub const LISTED: usize = 5;

/// Writes prose, wrapped.
pub fn paragraph(out: &mut dyn Write, indent: &str, text: &str) -> io::Result<()> {
    hanging(out, indent, indent, text)
}

/// The same, with another indent for the lines after the first.
pub fn hanging(out: &mut dyn Write, first: &str, rest: &str, text: &str) -> io::Result<()> {
    let options = textwrap::Options::new(WIDTH)
        .initial_indent(first)
        .subsequent_indent(rest);
    writeln!(out, "{}", textwrap::fill(&printable(text), options))
}

/// The first few, and how many more there are.
pub fn some_of(all: impl ExactSizeIterator<Item = String>) -> String {
    let more = (all.len() > LISTED).then(|| format!("{} more", all.len() - LISTED));
    Vec::from_iter(all.take(LISTED).chain(more)).join(", ")
}
