//! Symbol tables, searched where they lie in the file.

use std::num::NonZeroU32;
use std::ops::Range;

use memchr::{memchr, memchr2, memmem, memrchr};
use object::elf::{self, Sym64};
use object::read::elf::{SectionHeader, Sym};
use object::{LittleEndian as LE, SectionIndex, U16, U32, U64};

use super::elf::Elf;
use super::ranges::span;

/// A longer name reads as none, or a file could make every symbol as long as all its strings.
const MAX_NAME: usize = 1 << 16;

/// Tells apart the source files of local symbols; `None` for a symbol of the whole object.
pub type Unit = Option<NonZeroU32>;

/// One entry of a symbol table. Its name is read only on demand, since that touches another page.
#[derive(Clone, Copy)]
pub struct Symbol<'a> {
    entry: &'a Sym64<LE>,
    strings: &'a [u8],
    pub unit: Unit,
}

impl<'a> Symbol<'a> {
    /// The raw name, without the `@VERSION` that `.symtab` may append.
    pub fn name(&self) -> &'a str {
        let rest = self.strings.get(self.name_offset()..).unwrap_or_default();
        let end = memchr2(0, b'@', &rest[..rest.len().min(MAX_NAME)]).unwrap_or(0);
        str::from_utf8(&rest[..end]).unwrap_or_default()
    }

    pub fn in_unit(self, unit: Unit) -> Self {
        Self { unit, ..self }
    }

    pub fn address(&self) -> u64 {
        self.entry.st_value(LE)
    }

    pub fn addresses(&self) -> Range<u64> {
        span(self.address(), self.entry.st_size(LE))
    }

    pub fn is_local(&self) -> bool {
        self.entry.is_local()
    }

    pub fn is_import(&self) -> bool {
        self.entry.is_undefined(LE)
    }

    /// Whether this defines a function, directly or as an IFUNC.
    pub fn is_function(&self) -> bool {
        !self.is_import() && (self.entry.st_type() == elf::STT_FUNC || self.is_ifunc())
    }

    pub fn is_variable(&self) -> bool {
        !self.is_import() && self.entry.st_type() == elf::STT_OBJECT
    }

    /// Whether the address is not the function's, but that of a resolver that chooses it.
    pub fn is_ifunc(&self) -> bool {
        self.entry.st_type() == elf::STT_GNU_IFUNC
    }

    pub fn obscurity(&self) -> Obscurity<'a> {
        let name = self.name();
        Obscurity {
            is_local: self.is_local(),
            length: name.len(),
            name,
        }
    }

    fn name_offset(&self) -> usize {
        self.entry.st_name(LE) as usize
    }
}

/// Orders aliases from the best known: `malloc` before `__libc_malloc`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Obscurity<'a> {
    is_local: bool,
    length: usize,
    pub name: &'a str,
}

/// A `.symtab` or a `.dynsym`, with its strings.
#[derive(Clone, Copy)]
pub struct Table<'a> {
    entries: &'a [Sym64<LE>],
    strings: &'a [u8],
}

impl<'a> Table<'a> {
    /// The table of one `SHT_*` kind.
    pub fn of(elf: &'a Elf, kind: u32) -> Option<Self> {
        let section = elf.section_of_kind(kind)?;
        let strings = SectionIndex(section.sh_link(LE) as usize);
        let strings = elf.sections().section(strings).ok()?;
        Some(Self {
            entries: section.data_as_array(LE, elf.bytes()).ok()?,
            strings: strings.data(LE, elf.bytes()).ok()?,
        })
    }

    pub fn len(self) -> usize {
        self.entries.len()
    }

    /// The symbol at `index`, without its unit.
    pub fn get(self, index: usize) -> Option<Symbol<'a>> {
        Some(self.symbol(self.entries.get(index)?, None))
    }

    pub fn iter(self) -> impl Iterator<Item = Symbol<'a>> {
        let mut unit = None;
        self.entries.iter().zip(1..).map(move |(entry, number)| {
            // GNU ld lists the hidden symbols of all units after a file symbol with no name.
            if entry.st_type() == elf::STT_FILE {
                unit = NonZeroU32::new(number).filter(|_| entry.st_name(LE) != 0);
            }
            self.symbol(entry, unit.filter(|_| entry.is_local()))
        })
    }

    /// The symbols with `text` in their name, by one pass over the strings.
    pub fn containing(self, text: &str) -> impl Iterator<Item = Symbol<'a>> + use<'a> {
        let starts = self.name_starts(text);
        let worth_a_look = if starts.is_empty() { 0 } else { self.len() };
        // Names lie in no useful order, so a coarse map saves most of the binary searches.
        const BLOCK: usize = 64;
        let mut has_start = vec![false; self.strings.len() / BLOCK + 1];
        for range in &starts {
            has_start[range.start / BLOCK..=range.end / BLOCK].fill(true);
        }
        self.iter().take(worth_a_look).filter(move |symbol| {
            let offset = symbol.name_offset();
            has_start.get(offset / BLOCK) == Some(&true) && {
                let candidate = starts.partition_point(|range| range.end <= offset);
                starts.get(candidate).is_some_and(|it| it.start <= offset)
            }
        })
    }

    /// The offsets at which a name containing `text` can start. They are ranges because linkers
    /// store a name that is the tail of another inside that one.
    fn name_starts(self, text: &str) -> Vec<Range<usize>> {
        if text.is_empty() {
            return std::iter::once(0..self.strings.len()).collect();
        }
        let (forwards, backwards) = (memmem::Finder::new(text), memmem::FinderRev::new(text));
        let mut starts = Vec::new();
        let mut done = 0;
        while let Some(hit) = forwards.find(&self.strings[done..]) {
            let (before, after) = self.strings[done..].split_at(hit);
            let after = &after[..memchr(0, after).unwrap_or(after.len())];
            let first = memrchr(0, before).map_or(0, |nul| nul + 1);
            let last = hit + backwards.rfind(after).unwrap_or(0);
            starts.push(done + first..done + last + 1);
            done += hit + after.len().max(1);
        }
        starts
    }

    fn symbol(self, entry: &'a Sym64<LE>, unit: Unit) -> Symbol<'a> {
        Symbol {
            entry,
            strings: self.strings,
            unit,
        }
    }
}

/// A table for functions that a file lists in some other form.
pub struct OwnedTable {
    entries: Vec<Sym64<LE>>,
    strings: Vec<u8>,
}

impl OwnedTable {
    const MAX_STRINGS: usize = 1 << 29;

    pub fn new(strings: &[u8]) -> Self {
        Self {
            entries: Vec::new(),
            strings: strings.to_vec(),
        }
    }

    /// Adds the function whose name is at offset `name` of the strings.
    pub fn define(&mut self, name: u32, addresses: &Range<u64>) {
        self.entries.push(Sym64 {
            st_name: U32::new(LE, name),
            st_info: elf::STB_GLOBAL << 4 | elf::STT_FUNC,
            st_other: 0,
            st_shndx: U16::new(LE, elf::SHN_ABS),
            st_value: U64::new(LE, addresses.start),
            st_size: U64::new(LE, addresses.end - addresses.start),
        });
    }

    /// Adds the wanted symbols of `other`.
    pub fn append(&mut self, other: Table, is_wanted: impl Fn(&Symbol) -> bool) {
        if self.strings.len() + other.strings.len() > Self::MAX_STRINGS {
            return;
        }
        let base = self.strings.len() as u32;
        self.strings.extend(other.strings);
        self.entries
            .extend(other.iter().filter(is_wanted).map(|symbol| Sym64 {
                st_name: U32::new(LE, symbol.entry.st_name(LE).saturating_add(base)),
                ..*symbol.entry
            }));
    }

    pub fn table(&self) -> Table<'_> {
        Table {
            entries: &self.entries,
            strings: &self.strings,
        }
    }
}
