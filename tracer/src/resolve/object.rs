//! An executable or a shared library, parsed once for all the processes that map it.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use object::elf::{SHT_DYNSYM, SHT_SYMTAB};

use super::debug_file::{self, DebugSearch, Whereabouts};
use super::elf::Elf;
use super::frames::{Extent, Frames};
use super::go::{self, Go};
use super::got::Got;
use super::index::{AddressIndex, Tables};
use super::symbols::{Symbol, Table};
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

impl ObjectId {
    pub(super) fn of(file: &File) -> io::Result<Self> {
        let metadata = file.metadata()?;
        Ok(Self {
            device: metadata.dev(),
            inode: metadata.ino(),
        })
    }
}

/// The objects seen so far. Each keeps its file open, so no inode number is reused meanwhile.
#[derive(Debug, Default)]
pub struct Objects {
    known: HashMap<ObjectId, Arc<Object>>,
    search: Arc<DebugSearch>,
}

impl Objects {
    /// No objects yet. Those to come will look for their debug files as `search` says.
    pub fn new(search: DebugSearch) -> Self {
        Self {
            known: HashMap::new(),
            search: Arc::new(search),
        }
    }

    /// The object in `file`, which is at `path` for `process`, or else for tracer.
    pub(super) fn get(
        &mut self,
        file: File,
        path: &Path,
        process: Option<&Arc<Process>>,
    ) -> Result<Arc<Object>> {
        let id = ObjectId::of(&file)?;
        if let Some(known) = self.known.get(&id) {
            return Ok(Arc::clone(known));
        }
        let elf = Elf::map(&file)?;
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let object = Arc::new(Object {
            id,
            name: name.replace(char::is_control, "?"),
            file,
            build_id: elf.build_id_text(),
            is_go: go::is_marked(&elf),
            elf,
            whereabouts: Whereabouts {
                search: Arc::clone(&self.search),
                process: process.cloned(),
                path: path.to_owned(),
            },
            on_disk: OnceLock::new(),
            may_download: AtomicBool::new(false),
            downloaded: OnceLock::new(),
            embedded: OnceLock::new(),
            go: OnceLock::new(),
            by_address: Default::default(),
            frames: OnceLock::new(),
            got: OnceLock::new(),
            imports: OnceLock::new(),
            dwarf: OnceLock::new(),
        });
        // The way into the target's file system closes when the target exits.
        object.local_symbols();
        self.known.insert(id, Arc::clone(&object));
        Ok(object)
    }
}

/// An executable or a shared library.
pub struct Object {
    id: ObjectId,
    name: String,
    file: File,
    pub(super) elf: Elf,
    build_id: Option<String>,
    is_go: bool,
    whereabouts: Whereabouts,
    on_disk: OnceLock<Option<Elf>>,
    may_download: AtomicBool,
    downloaded: OnceLock<Option<Elf>>,
    embedded: OnceLock<Option<Elf>>,
    go: OnceLock<Option<Go>>,
    /// Before and after a download, which adds symbols.
    by_address: [OnceLock<AddressIndex>; 2],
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

    /// The linker's identifier of this build, in hexadecimal.
    pub fn build_id(&self) -> Option<String> {
        self.build_id.clone()
    }

    /// Whether it has Go code.
    pub fn is_go(&self) -> bool {
        self.is_go
    }

    /// Whether only its exported functions have names, from every source consulted so far.
    pub fn is_stripped(&self) -> bool {
        self.full_table().is_none() && self.go().is_none()
    }

    /// Gives back the memory that reading its files has taken so far.
    pub fn release_pages(&self) {
        let debug_files = [&self.on_disk, &self.downloaded].map(|it| it.get()?.as_ref());
        self.elf.release_pages();
        debug_files
            .into_iter()
            .flatten()
            .for_each(Elf::release_pages);
    }

    /// The separate debug file, downloaded if that is allowed. Its segments hold no bytes, and its
    /// offsets are its own. An object with DWARF and symbols of its own has none.
    pub(super) fn debug_elf(&self) -> Option<&Elf> {
        if self.elf.has_dwarf() && self.elf.section_of_kind(SHT_SYMTAB).is_some() {
            return None;
        }
        let on_disk = self.on_disk();
        (on_disk.filter(|it| it.has_dwarf()))
            .or_else(|| self.download())
            .or(on_disk)
    }

    /// Lets the servers be asked for what this machine lacks: now for symbols, and for DWARF when
    /// it is needed. Returns whether that is new.
    pub(super) fn allow_download(&self) -> bool {
        let is_new = !self.whereabouts.search.servers.is_empty()
            && !self.may_download.swap(true, Ordering::Relaxed);
        if is_new && !self.is_go && self.local_symbols().is_none() {
            self.download();
        }
        is_new
    }

    fn on_disk(&self) -> Option<&Elf> {
        let search = || self.whereabouts.on_disk(&self.elf);
        self.on_disk.get_or_init(search).as_ref()
    }

    fn download(&self) -> Option<&Elf> {
        self.may_download.load(Ordering::Relaxed).then_some(())?;
        let search = || self.whereabouts.on_servers(&self.elf, &self.name);
        self.downloaded.get_or_init(search).as_ref()
    }

    fn downloaded(&self) -> Option<&Elf> {
        self.downloaded.get()?.as_ref()
    }

    fn local_symbols(&self) -> Option<Table<'_>> {
        Table::of(&self.elf, SHT_SYMTAB).or_else(|| Table::of(self.on_disk()?, SHT_SYMTAB))
    }

    fn full_table(&self) -> Option<Table<'_>> {
        let unpack = || debug_file::embedded(&self.elf, &self.name);
        (self.local_symbols())
            .or_else(|| Table::of(self.downloaded()?, SHT_SYMTAB))
            .or_else(|| Table::of(self.embedded.get_or_init(unpack).as_ref()?, SHT_SYMTAB))
    }

    fn go(&self) -> Option<&Go> {
        let read = || self.is_go.then(|| Go::of(&self.elf, self.full_table()))?;
        self.go.get_or_init(read).as_ref()
    }

    pub(super) fn is_in_pclntab(&self, address: u64) -> bool {
        self.go().is_some_and(|go| go.contains(address))
    }

    pub(super) fn is_go_code(&self, address: u64) -> bool {
        self.go().map_or(self.is_go, |go| go.contains(address))
    }

    /// Go's functions with `text` in their name. A wrapper is left to the function that it calls.
    pub(super) fn go_functions(&self, text: &str) -> impl Iterator<Item = Symbol<'_>> {
        let symbols = self.go().map(|go| go.table().containing(text));
        (symbols.into_iter().flatten())
            .filter(|it| it.is_function() && self.is_in_pclntab(it.address()))
            .filter(|it| !self.is_go_wrapper(it))
    }

    fn is_go_wrapper(&self, symbol: &Symbol) -> bool {
        self.go().is_some_and(|go| go.is_wrapper(symbol.address()))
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

    fn tables(&self) -> Tables<'_> {
        let full = self.go().map(Go::table).or_else(|| self.full_table());
        [self.dynamic_symbols(), full]
    }

    pub(super) fn functions(&self) -> impl Iterator<Item = Symbol<'_>> {
        let symbols = self.tables().into_iter().flatten().flat_map(Table::iter);
        symbols.filter(Symbol::is_function)
    }

    pub(super) fn variables(&self) -> impl Iterator<Item = Symbol<'_>> {
        let tables = self.dynamic_symbols().into_iter().chain(self.full_table());
        tables.flat_map(Table::iter).filter(Symbol::is_variable)
    }

    pub(super) fn functions_containing(&self, text: &str) -> impl Iterator<Item = Symbol<'_>> {
        let symbols = self
            .tables()
            .into_iter()
            .flatten()
            .flat_map(|it| it.containing(text));
        symbols.filter(Symbol::is_function)
    }

    pub(super) fn functions_named(&self, name: &str) -> impl Iterator<Item = Symbol<'_>> {
        self.functions_containing(name)
            .filter(move |symbol| symbol.name() == name && !self.is_go_wrapper(symbol))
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
        self.functions_at(address)
            .min_by_key(Symbol::obscurity)
            .map(|symbol| symbol.name())
    }

    /// The aliases of the function that starts at `address`, IFUNCs apart.
    pub(super) fn functions_at(&self, address: u64) -> impl Iterator<Item = Symbol<'_>> {
        self.functions_down_from(address)
            .take_while(move |symbol| symbol.address() == address)
    }

    pub(super) fn frames(&self) -> &Frames {
        self.frames.get_or_init(|| Frames::of(&self.elf))
    }

    pub(super) fn extent(&self, address: u64) -> Option<Extent> {
        self.frames().extent(&self.elf, address).or_else(|| {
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
        let index = self.by_address[usize::from(self.downloaded().is_some())]
            .get_or_init(|| AddressIndex::new(tables));
        index.down_from(address, tables)
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Object").field(&self.name).finish()
    }
}
