//! A source function, with all the code that the compiler made of it.

use std::sync::Arc;

use super::object::Object;

/// One source function in one process.
#[derive(Clone, Debug)]
pub struct Function {
    /// Qualified, without return type or parameters: `BlueStore::queue_transactions`.
    pub name: String,
    /// Such as `(int, char*) const`; empty in C and Rust.
    pub signature: String,
    /// The raw name, without a clone's suffix.
    pub symbol: String,
    /// The object that holds it.
    pub object: Arc<Object>,
    /// The file offset of the first entry. With the object's id, this is the function's identity.
    pub offset: u64,
    /// The bytes of code at the first entry; zero if nothing gives its bounds.
    pub size: u64,
    /// Whether it runs on a goroutine's stack, unlike the C code that cgo links in.
    pub is_go: bool,
    /// The ways in, by kind and then by address. Never empty.
    pub entries: Vec<Entry>,
    /// The starts of its `.cold` parts, which it enters by jumps.
    pub cold: Vec<u64>,
}

/// A place where a call of a function can begin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    /// Its address in the process.
    pub address: u64,
    /// What the compiler made it for.
    pub kind: EntryKind,
}

/// The kinds of entry. One call can pass through several, as from a thunk to the main entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum EntryKind {
    /// The function under its own symbol.
    Main,
    /// A specialised or renamed copy: `.isra`, `.constprop`, `.llvm`, `.lto_priv`.
    Clone,
    /// The rest of the function, `.part`, called by its head wherever that was inlined.
    Part,
    /// An adjustment of `this`, followed by a jump to the function or by a copy of it.
    Thunk,
}
