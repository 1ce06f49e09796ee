//! The functions of a Go program, from the `pclntab` that its runtime needs even when stripped.

use std::collections::HashSet;
use std::ops::Range;

use memchr::{memchr, memmem};

use super::elf::Elf;
use super::got::relocated_word;
use super::ranges::value_at;
use super::symbols::{OwnedTable, Table};

const SECTIONS: [&str; 2] = [".gopclntab", ".data.rel.ro.gopclntab"];
const MARKS: [&str; 2] = [".go.buildinfo", ".note.go.buildid"];
/// What follows the first byte of a table, which is its version.
const MAGIC: [u8; 5] = [0xff, 0xff, 0xff, 0, 0];
const GO_1_18: u8 = 0xf0;
const GO_1_20: u8 = 0xf1;
const MAX_FUNCTIONS: u64 = 1 << 22;
const MAX_NAME_BYTES: u64 = 1 << 28;

// Field offsets in the runtime's `pcHeader`, `_func` and `moduledata`.
const HEADER_COUNT: u64 = 8;
const HEADER_TEXT: u64 = 24;
const HEADER_NAMES: u64 = 32;
const HEADER_UNITS: u64 = 40;
const HEADER_FUNCTIONS: u64 = 64;
const FUNC_NAME: usize = 4;
const FUNC_STACK_TABLE: usize = 16;
const FUNC_KIND_1_18: usize = 36;
const FUNC_KIND_1_20: usize = 40;
const MODULE_TEXT: u64 = 176;

/// Whether Go's linker made this file, whatever its version.
pub fn is_marked(elf: &Elf) -> bool {
    (SECTIONS.iter().chain(&MARKS)).any(|name| elf.section_addresses(name).is_some())
}

/// What a `pclntab` says.
pub struct Go {
    /// Go's functions, and the C functions of the file's own table.
    symbols: OwnedTable,
    /// Each function in address order, and whether it is a wrapper.
    code: Vec<(Range<u64>, bool)>,
}

/// One function of the table.
struct Record {
    addresses: Range<u64>,
    name: u32,
    kind: u8,
}

impl Go {
    /// Reads the table of Go 1.18 or later. `others` has the names of the C code that cgo links in.
    pub fn of(elf: &Elf, others: Option<Table>) -> Option<Self> {
        let (names, records) = headers(elf).find_map(|header| read(elf, header))?;
        let name_of = |record: &Record| {
            let rest = names.get(record.name as usize..)?;
            Some(&rest[..memchr(0, &rest[..rest.len().min(1 << 12)])?])
        };
        // The number that means "wrapper" changes between versions, but is always the highest.
        let wrapper = records.iter().map(|it| it.kind).max().filter(|&it| it > 0);
        let proper = records.iter().filter(|it| Some(it.kind) != wrapper);
        let proper: HashSet<_> = proper.filter_map(name_of).collect();
        let (mut symbols, mut code) = (OwnedTable::new(names), Vec::new());
        for record in &records {
            let is_wrapper = Some(record.kind) == wrapper
                && name_of(record).is_some_and(|name| proper.contains(name));
            symbols.define(record.name, &record.addresses);
            code.push((record.addresses.clone(), is_wrapper));
        }
        if let Some(others) = others {
            symbols.append(others, |it| value_at(&code, it.address()).is_none());
        }
        Some(Self { symbols, code })
    }

    pub fn table(&self) -> Table<'_> {
        self.symbols.table()
    }

    pub fn contains(&self, address: u64) -> bool {
        value_at(&self.code, address).is_some()
    }

    /// Whether the function at `address` only adapts the arguments for another of the same name:
    /// between calling conventions, or for a generic function.
    pub fn is_wrapper(&self, address: u64) -> bool {
        value_at(&self.code, address) == Some(&true)
    }
}

/// Where the table may start. The system's linker merges a PIE's table into `.data.rel.ro`.
fn headers(elf: &Elf) -> impl Iterator<Item = u64> {
    let named = SECTIONS.iter().filter_map(|it| elf.section_addresses(it));
    let merged = [".data.rel.ro"].into_iter().filter_map(|name| {
        let start = elf.section_addresses(name)?.start;
        let hits = memmem::find_iter(elf.section_bytes(name)?, &MAGIC);
        let hits = hits.map(move |at| start.wrapping_add(at as u64).wrapping_sub(1));
        Some(hits.filter(|it| it % 8 == 0))
    });
    let is_header = |&address: &u64| {
        let first = elf.bytes_at(address).and_then(|it| it.first_chunk::<8>());
        matches!(first, Some([GO_1_18 | GO_1_20, magic @ .., 1 | 4, 8]) if *magic == MAGIC)
    };
    let all = named.map(|it| it.start).chain(merged.flatten());
    all.filter(is_header).take(8)
}

/// The names and the functions of the table at `header`.
fn read(elf: &Elf, header: u64) -> Option<(&[u8], Vec<Record>)> {
    let bytes = elf.bytes_at(header)?;
    let field = |offset| elf.word_at(header.checked_add(offset)?);
    let kind_at = match *bytes.first()? {
        GO_1_18 => FUNC_KIND_1_18,
        _ => FUNC_KIND_1_20,
    };
    let count = field(HEADER_COUNT).filter(|&it| it <= MAX_FUNCTIONS)? as usize;
    let names_end = field(HEADER_UNITS).filter(|&it| it <= MAX_NAME_BYTES)?;
    let names = bytes.get(field(HEADER_NAMES)? as usize..names_end as usize)?;
    let functions = bytes.get(field(HEADER_FUNCTIONS)? as usize..)?;
    let number = |at: usize| Some(u32::from_le_bytes(*functions.get(at..)?.first_chunk()?));
    let pointer = |base: u64, offset| relocated_word(elf, base.checked_add(offset)?);
    // Go 1.26 leaves the header's field empty.
    let text = pointer(header, HEADER_TEXT)
        .or_else(|| pointer(elf.section_addresses(".go.module")?.start, MODULE_TEXT))?;
    let start_of = |index: usize| text.checked_add(number(index * 8)?.into());

    let mut records = Vec::new();
    for index in 0..count {
        let addresses = start_of(index)?..start_of(index + 1)?;
        if addresses.start > addresses.end {
            return None;
        }
        let record = number(index * 8 + 4)? as usize;
        // Go's linker also lists the C code that it links itself, but knows nothing of its stack.
        if number(record + FUNC_STACK_TABLE)? != 0 && !addresses.is_empty() {
            records.push(Record {
                addresses,
                name: number(record + FUNC_NAME)?,
                kind: *functions.get(record + kind_at)?,
            });
        }
    }
    (!records.is_empty()).then_some((names, records))
}
