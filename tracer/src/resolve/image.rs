//! The objects of one process, and what lies at its addresses.

use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};
use object::elf::PT_LOAD;

use super::demangle::readable;
use super::frames::Extent;
use super::loaded::{self, Loaded};
use super::object::{Object, ObjectId, Objects};
use super::pattern::Pattern;
use super::ranges::value_at;
use crate::target::Process;

/// The objects that a process had loaded at one moment.
#[derive(Debug)]
pub struct Image {
    /// `None` for a file that is looked at by itself.
    pub(super) process: Option<Arc<Process>>,
    /// The executable, then the libraries in search order.
    pub(super) loaded: Vec<Loaded>,
    is_loading: bool,
    /// Every segment in address order, with its object's index in `loaded`.
    segments: Vec<(Range<u64>, usize)>,
    hookless_glibc: OnceLock<Option<ObjectId>>,
}

impl Image {
    /// Looks at what `process` has loaded by now. It may be stopped anywhere after its `exec`.
    pub fn of(process: &Arc<Process>, objects: &mut Objects) -> Result<Self> {
        let loaded = loaded::all(process, objects)?;
        Ok(Self::new(Some(Arc::clone(process)), loaded))
    }

    /// Looks at a program or a library by itself, at the addresses that it was linked for.
    pub fn of_file(path: &Path, objects: &mut Objects) -> Result<Self> {
        let loaded =
            Loaded::from_file(path, objects).with_context(|| format!("cannot read {path:?}"))?;
        Ok(Self::new(None, vec![loaded]))
    }

    fn new(process: Option<Arc<Process>>, loaded: Vec<Loaded>) -> Self {
        let mut segments: Vec<_> = (loaded.iter().enumerate())
            .flat_map(|(index, it)| it.segments(PT_LOAD).map(move |range| (range, index)))
            .collect();
        segments.sort_unstable_by_key(|(range, _)| (range.start, range.end));
        Self {
            is_loading: (loaded.first().zip(process.as_deref()))
                .is_some_and(|(executable, process)| loaded::is_loading(executable, process)),
            process,
            loaded,
            segments,
            hookless_glibc: OnceLock::new(),
        }
    }

    /// The process, unless this is of a file.
    pub fn process(&self) -> Option<&Arc<Process>> {
        self.process.as_ref()
    }

    /// Whether any loaded object is one that `pattern` looks in.
    pub fn has_object_for(&self, pattern: &Pattern) -> bool {
        self.searched_for(pattern).next().is_some()
    }

    /// Whether the code at `address` is Go's. If a Go program's table of functions cannot be read,
    /// all of its code counts.
    pub fn is_go_code(&self, address: u64) -> bool {
        self.place(address)
            .is_some_and(|(loaded, address)| loaded.object.is_go_code(address))
    }

    /// The executable, then the libraries in the order in which symbols are looked up.
    pub fn objects(&self) -> impl Iterator<Item = &Arc<Object>> {
        self.loaded.iter().map(|loaded| &loaded.object)
    }

    /// Whether the dynamic loader had yet to start, or was in the middle of its work.
    pub fn is_loading(&self) -> bool {
        self.is_loading
    }

    /// The object and the file offset of the code at `address`.
    pub fn locate(&self, address: u64) -> Option<(&Arc<Object>, u64)> {
        let (loaded, _) = self.place(address)?;
        Some((&loaded.object, loaded.code_offset(address)?))
    }

    /// The file's bytes, which no breakpoint alters, from `address` to the end of its executable
    /// segment.
    pub fn code(&self, address: u64) -> Option<&[u8]> {
        let (loaded, address) = self.place(address)?;
        let elf = &loaded.object.elf;
        let is_code = elf.segment_at(address)?.is_executable();
        elf.bytes_at(address).filter(|_| is_code)
    }

    /// The file's bytes from `address` to the end of its segment, if that is not writable.
    pub fn constant(&self, address: u64) -> Option<&[u8]> {
        let (loaded, address) = self.place(address)?;
        let elf = &loaded.object.elf;
        let is_constant = !elf.segment_at(address)?.is_writable();
        elf.bytes_at(address).filter(|_| is_constant)
    }

    /// The piece of a function around `address`, by its unwind entry or else by its symbol's size.
    pub fn extent(&self, address: u64) -> Option<Extent> {
        let (loaded, address) = self.place(address)?;
        let mut extent = loaded.object.extent(address)?;
        extent.range = loaded.to_process(extent.range.start)..loaded.to_process(extent.range.end);
        Some(extent)
    }

    /// Whether `address` is in one of the linker's stubs that jump through the GOT.
    pub fn is_plt(&self, address: u64) -> bool {
        self.place(address).is_some_and(|(loaded, address)| {
            let sections = &loaded.object.got().plt;
            sections.iter().any(|section| section.contains(&address))
        })
    }

    /// The raw name of the function that starts at `address`. Of aliases, the shortest global one.
    pub fn name_at(&self, address: u64) -> Option<&str> {
        let (loaded, address) = self.place(address)?;
        loaded.object.name_at(address)
    }

    /// The function around `address` as a person would name it: by its symbol, or else by its place.
    pub fn label(&self, address: u64) -> Option<String> {
        let start = self
            .extent(address)
            .map_or(address, |extent| extent.range.start);
        let (loaded, in_file) = self.place(start)?;
        Some(match self.name_at(start) {
            Some(symbol) => readable(symbol),
            None => format!("{}:{in_file:#x}", loaded.object.name()),
        })
    }

    /// The address of every function with this raw name, in search order.
    pub fn definitions(&self, raw_name: &str) -> Vec<u64> {
        let mut addresses = Vec::new();
        for loaded in &self.loaded {
            let symbols = loaded.object.functions_named(raw_name);
            for address in symbols.filter_map(|symbol| self.implementation(loaded, &symbol)) {
                if !addresses.contains(&address) {
                    addresses.push(address);
                }
            }
        }
        addresses
    }

    /// Whether the program may call this function.
    pub fn uses(&self, raw_name: &str) -> bool {
        self.users_of(raw_name).next().is_some()
    }

    /// The objects other than the C library that import a function, and the executable if it is
    /// linked into that.
    pub fn users_of(&self, raw_name: &str) -> impl Iterator<Item = &Arc<Object>> {
        let importers = (self.objects()).filter(|it| !it.is_c_library() && it.imports(raw_name));
        let executable = self.objects().take(1);
        importers.chain(executable.filter(|it| it.functions_named(raw_name).next().is_some()))
    }

    /// Whether `address` is in glibc 2.34 or later. That release dropped the allocator's hooks, and
    /// brought `_Fork`.
    pub fn is_hookless_glibc(&self, address: u64) -> bool {
        let glibc = self.hookless_glibc.get_or_init(|| {
            let glibc = self.objects().find(|it| it.name() == "libc.so.6")?;
            glibc.functions_named("_Fork").next().map(|_| glibc.id())
        });
        (self.place(address)).is_some_and(|(loaded, _)| Some(loaded.object.id()) == *glibc)
    }

    /// The object that holds `address`, and the address in that object's terms.
    pub(super) fn place(&self, address: u64) -> Option<(&Loaded, u64)> {
        let loaded = &self.loaded[*value_at(&self.segments, address)?];
        Some((loaded, loaded.to_file(address)))
    }
}
