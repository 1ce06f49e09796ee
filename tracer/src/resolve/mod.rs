//! From names to addresses: the ELF objects that a target has loaded, and the functions in them.
//!
//! An [`Object`] is a file, and speaks of the addresses that it was linked for. An [`Image`] places
//! objects in one process, and speaks of that process's addresses, as does everything public here.

mod binding;
mod candidates;
mod data;
mod debug_file;
mod debuginfod;
mod demangle;
mod dwarf;
mod elf;
mod families;
mod find;
mod frames;
mod function;
mod go;
mod go_name;
mod got;
mod image;
mod index;
mod loaded;
mod nearest;
mod object;
mod path;
mod pattern;
mod position;
mod ranges;
mod sieve;
mod source;
mod symbols;
#[cfg(test)]
mod tests;
mod unwinding;

pub use self::binding::Slot;
pub use self::debug_file::DebugSearch;
pub use self::demangle::readable;
pub use self::frames::Extent;
pub use self::function::{Entry, EntryKind, Function};
pub use self::image::Image;
pub use self::object::{Object, ObjectId, Objects};
pub use self::pattern::{Pattern, PatternError, glob_matches};
pub(crate) use self::ranges::value_at;
pub use self::source::{Effort, InlineFrame, Inlined, SourceLine};
pub use self::unwinding::{Owner, Rule, Saved};
