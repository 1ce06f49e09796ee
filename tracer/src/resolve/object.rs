//! An executable or a shared library, parsed once for all the processes that map it.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use object::elf::{SHT_DYNSYM, SHT_SYMTAB};

use super::debug_file;
use super::elf::Elf;
use super::frames::{Extent, Frames};
use super::got::Got;
use super::symbols::{AddressIndex, Symbol, Table};
use crate::target::{Process, descriptor_path};

/// How the files of the C library and of its loader are named, in glibc and musl.
const C_LIBRARY: [&str; 8] = [
    "libc.so",
    "libc-2.",
    "libpthread.so",
    "libpthread-2.",
    "ld.so",
    "ld-2.",
    "ld-linux",
    "ld-musl",
];

/// The libraries that compilers add to it.
const COMPILER_RUNTIME: [&str; 5] = [
    "libm.so",
    "libm-2.",
    "libgcc_s.so",
    "libstdc++.so",
    "libc++",
];

/// The identity of an object's file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ObjectId {
    device: u64,
    inode: u64,
}

/// The objects seen so far. Each keeps its file open, so no inode number is reused meanwhile.
#[derive(Debug, Default)]
pub struct Objects(HashMap<ObjectId, Arc<Object>>);

impl Objects {
    /// The object in `file`, which `process` has mapped.
    pub(super) fn get(&mut self, file: File, name: &str, process: &Process) -> Result<Arc<Object>> {
        let metadata = file.metadata()?;
        let id = ObjectId {
            device: metadata.dev(),
            inode: metadata.ino(),
        };
        if let Some(known) = self.0.get(&id) {
            return Ok(Arc::clone(known));
        }
        let elf = Elf::map(&file)?;
        let debug = match elf.section_of_kind(SHT_SYMTAB) {
            Some(_) => None,
            None => debug_file::find(&elf, process),
        };
        let object = Arc::new(Object {
            id,
            name: name.replace(char::is_control, "?"),
            file,
            elf,
            debug,
            by_address: OnceLock::new(),
            frames: OnceLock::new(),
            got: OnceLock::new(),
            imports: OnceLock::new(),
            dwarf: OnceLock::new(),
        });
        self.0.insert(id, Arc::clone(&object));
        Ok(object)
    }
}

/// An executable or a shared library.
pub struct Object {
    id: ObjectId,
    name: String,
    file: File,
    pub(super) elf: Elf,
    /// Good for symbols only: its segments hold no bytes, and its offsets are its own.
    debug: Option<Elf>,
    by_address: OnceLock<AddressIndex>,
    frames: OnceLock<Frames>,
    got: OnceLock<Got>,
    imports: OnceLock<HashSet<Box<str>>>,
    pub(super) dwarf: OnceLock<super::dwarf::Cache>,
}

impl Object {
    /// What tells this object from all others.
    pub fn id(&self) -> ObjectId {
        self.id
    }

    /// The file's name, without its folder.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// A path to the very file that is mapped, valid in this process while the object lives.
    pub fn probe_path(&self) -> PathBuf {
        descriptor_path(&self.file)
    }

    pub(super) fn debug_elf(&self) -> Option<&Elf> {
        self.debug.as_ref()
    }

    pub(super) fn is_c_library(&self) -> bool {
        C_LIBRARY.iter().any(|it| self.name.starts_with(it))
    }

    /// Whether it comes with the language rather than with the program.
    pub(super) fn is_runtime(&self) -> bool {
        self.is_c_library() || COMPILER_RUNTIME.iter().any(|it| self.name.starts_with(it))
    }

    pub(super) fn dynamic_symbols(&self) -> Option<Table<'_>> {
        Table::of(&self.elf, SHT_DYNSYM)
    }

    /// Every source of symbols. They overlap.
    fn tables(&self) -> Vec<Table<'_>> {
        let full = Table::of(self.debug.as_ref().unwrap_or(&self.elf), SHT_SYMTAB);
        self.dynamic_symbols().into_iter().chain(full).collect()
    }

    pub(super) fn functions(&self) -> impl Iterator<Item = Symbol<'_>> {
        let symbols = self.tables().into_iter().flat_map(Table::iter);
        symbols.filter(Symbol::is_function)
    }

    pub(super) fn functions_containing(&self, text: &str) -> impl Iterator<Item = Symbol<'_>> {
        let symbols = self.tables().into_iter().flat_map(|it| it.containing(text));
        symbols.filter(Symbol::is_function)
    }

    pub(super) fn functions_named(&self, name: &str) -> impl Iterator<Item = Symbol<'_>> {
        self.functions_containing(name)
            .filter(move |symbol| symbol.name() == name)
    }

    pub(super) fn imports(&self, name: &str) -> bool {
        let imports = self.imports.get_or_init(|| {
            let symbols = self.dynamic_symbols().into_iter().flat_map(Table::iter);
            symbols
                .filter(Symbol::is_import)
                .map(|symbol| symbol.name().into())
                .collect()
        });
        imports.contains(name)
    }

    /// Of the names for the function that starts at `address`, the most public.
    pub(super) fn name_at(&self, address: u64) -> Option<&str> {
        self.functions_down_from(address)
            .take_while(|symbol| symbol.address() == address)
            .min_by_key(Symbol::obscurity)
            .map(|symbol| symbol.name())
    }

    pub(super) fn extent(&self, address: u64) -> Option<Extent> {
        let frames = self.frames.get_or_init(|| Frames::of(&self.elf));
        frames.extent(&self.elf, address).or_else(|| {
            let range = self.sized_symbol_around(address)?;
            Some(Extent {
                range,
                has_landing_pads: false,
            })
        })
    }

    pub(super) fn got(&self) -> &Got {
        self.got.get_or_init(|| Got::of(&self.elf))
    }

    fn sized_symbol_around(&self, address: u64) -> Option<Range<u64>> {
        self.functions_down_from(address)
            .map(|symbol| symbol.addresses())
            .find(|range| !range.is_empty())
            .filter(|range| range.contains(&address))
    }

    fn functions_down_from(&self, address: u64) -> impl Iterator<Item = Symbol<'_>> {
        let tables = self.tables();
        let index = self.by_address.get_or_init(|| AddressIndex::new(&tables));
        index.down_from(address, tables)
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Object").field(&self.name).finish()
    }
}
