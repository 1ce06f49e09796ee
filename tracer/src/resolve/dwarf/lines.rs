//! Maps addresses to source lines and back, from the line tables alone.

use std::collections::{BTreeMap, HashMap};
use std::iter::successors;
use std::ops::Range;

use gimli::{AttributeValue, DebugLine, DebugLineOffset, Reader, SectionId};

use super::work::Work;
use super::{Dwarf, Slice, text, within};
use crate::resolve::SourceLine;

pub const SECTIONS: [SectionId; 2] = [SectionId::DebugLine, SectionId::DebugLineStr];

/// How far a line without code may be from the one that stands in for it.
const MAX_LINES_AHEAD: u64 = 20;
/// A parsed list of files can be a hundred times the size of the stored one.
const MAX_HEADER_SIZE: usize = 1 << 20;
const MAX_TABLES: usize = 1 << 20;

/// The line table of one unit.
pub struct Table<'d, 'a> {
    dwarf: &'d Dwarf<'a>,
    program: gimli::IncompleteLineProgram<Slice<'a>>,
}

/// A line in a file, which is an index into a table's list. Line 0 is none.
#[derive(Clone, Copy, Default)]
pub struct Position {
    pub file: u64,
    pub line: u64,
}

/// The instructions of one position. There are none if the next row has the same address.
struct Row {
    addresses: Range<u64>,
    position: Position,
    starts_statement: bool,
}

/// Which line counts where several begin at one instruction.
#[derive(Clone, Copy, PartialEq)]
pub enum Tie {
    /// At a function's entry, this is the function's own line, and not that of an inlined callee.
    FirstStatement,
    /// The line that the instruction itself belongs to.
    Last,
}

impl<'a> Dwarf<'a> {
    /// The line of each of the sorted `addresses`.
    pub fn lines(&self, addresses: &[u64]) -> Vec<Option<SourceLine>> {
        let found = self.map_tables(|table, _| table.lines(addresses, Tie::FirstStatement));
        let mut lines = vec![None; addresses.len()];
        // Of the units that describe one template instance, the linker kept the first.
        for (index, line) in found.into_iter().flatten() {
            lines[index].get_or_insert(line);
        }
        lines
    }

    /// Where each piece of the code for a line starts, or else for the next line that has any.
    pub fn addresses_of_line(&self, file: &str, line: u64) -> Vec<u64> {
        let file = normalized(file);
        let found = self.map_tables(|table, work| table.code_from(&file, line, work));
        let mut by_file = BTreeMap::<_, LowestLine>::new();
        for (path, lowest) in found.into_iter().flatten() {
            let nearest = by_file.entry(path).or_default();
            for address in lowest.addresses {
                nearest.offer(lowest.line, address);
            }
        }
        let mut addresses: Vec<_> = by_file.into_values().flat_map(|it| it.addresses).collect();
        addresses.sort_unstable();
        addresses.dedup();
        addresses
    }

    /// The table at an offset in `.debug_line`.
    pub(super) fn table(&self, offset: usize) -> Option<Table<'_, 'a>> {
        let section = self.own.get(SectionId::DebugLine);
        (header_size(section, offset).ok()? <= MAX_HEADER_SIZE).then_some(())?;
        let program = DebugLine::from(section).program(DebugLineOffset(offset), 8, None, None);
        Some(Table {
            dwarf: self,
            program: program.ok()?,
        })
    }

    fn map_tables<R: Default + Send>(&self, run: impl Fn(Table, &Work) -> R + Sync) -> Vec<R> {
        self.fetch(&SECTIONS);
        let section = self.own.get(SectionId::DebugLine);
        let after = |&offset: &usize| {
            let mut rest = section.range_from(offset..);
            let (length, _) = rest.read_initial_length().ok()?;
            rest.skip(length).ok()?;
            (!rest.is_empty()).then(|| section.len() - rest.len())
        };
        let offsets: Vec<_> = successors(Some(0), after).take(MAX_TABLES).collect();
        let work = Work::start();
        work.map(&offsets, |&offset| {
            self.table(offset)
                .map(|it| run(it, &work))
                .unwrap_or_default()
        })
    }
}

fn header_size(mut section: Slice, offset: usize) -> gimli::Result<usize> {
    section.skip(offset)?;
    let (_, format) = section.read_initial_length()?;
    if section.read_u16()? >= 5 {
        // The sizes of an address and of a segment selector.
        section.skip(2)?;
    }
    section.read_length(format)
}

impl Table<'_, '_> {
    /// The lines of those of the sorted `addresses` that this table covers, by their indices.
    pub fn lines(&self, addresses: &[u64], tie: Tie) -> Vec<(usize, SourceLine)> {
        let mut positions = BTreeMap::new();
        // Most rows lie in the same gap between wanted addresses as the row before.
        let mut gap = 0..0;
        self.for_each_row(|row| {
            let Range { start, mut end } = row.addresses;
            if tie == Tie::FirstStatement && row.starts_statement {
                end = end.max(start.saturating_add(1));
            }
            if gap.start <= start && end <= gap.end {
                return;
            }
            let hits = within(addresses, start..end);
            let before = addresses[..hits.end].last();
            gap = before.map_or(0, |it| it + 1)..addresses.get(hits.end).map_or(u64::MAX, |&it| it);
            for index in hits {
                positions.entry(index).or_insert(row.position);
            }
        });
        let mut paths = HashMap::new();
        let lines = positions.into_iter().filter(|(_, it)| it.line != 0);
        lines
            .filter_map(|(index, Position { file, line })| {
                let file = paths
                    .entry(file)
                    .or_insert_with(|| self.path(file))
                    .clone()?;
                Some((index, SourceLine { file, line }))
            })
            .collect()
    }

    pub fn line(&self, Position { file, line }: Position) -> Option<SourceLine> {
        let file = self.path(file).filter(|_| line != 0)?;
        Some(SourceLine { file, line })
    }

    /// For each file whose path ends in `wanted`, the code of the first line at or after `line`.
    fn code_from(&self, wanted: &str, line: u64, work: &Work) -> Vec<(String, LowestLine)> {
        let header = self.program.header();
        let base_name = wanted.rsplit('/').next().unwrap_or(wanted);
        let mut files: BTreeMap<_, _> = (0..=header.file_names().len() as u64)
            .filter_map(|index| {
                let name = self.string(header.file(index)?.path_name())?;
                name.ends_with(base_name.as_bytes()).then_some(())?;
                let path = self.path(index)?;
                let folder = path.strip_suffix(wanted)?;
                let is_whole = folder.is_empty() || folder.ends_with('/');
                (is_whole && work.affords(path.len()))
                    .then(|| (index, (path, LowestLine::default())))
            })
            .collect();
        if !files.is_empty() {
            let near = line.max(1)..=line.saturating_add(MAX_LINES_AHEAD);
            self.for_each_row(|row| {
                // GCC marks no statement on some lines of an inlined function.
                if (row.starts_statement || !row.addresses.is_empty())
                    && near.contains(&row.position.line)
                    && let Some((_, lowest)) = files.get_mut(&row.position.file)
                    && work.affords(size_of::<u64>())
                {
                    lowest.offer(row.position.line, row.addresses.start);
                }
            });
        }
        files.into_values().collect()
    }

    /// Visits the rows of the code that the linker kept.
    fn for_each_row(&self, mut visit: impl FnMut(Row)) {
        let mut rows = self.program.clone().rows();
        let mut open: Option<Row> = None;
        let mut is_kept = false;
        while let Ok(Some((_, next))) = rows.next_row() {
            let address = next.address();
            match open.take() {
                // A row at the very end of a sequence speaks of no instruction in it.
                Some(row) if next.end_sequence() && row.addresses.start == address => {}
                Some(mut row) if is_kept => {
                    row.addresses.end = address;
                    visit(row);
                }
                Some(_) => {}
                None => is_kept = self.dwarf.text.contains(&address),
            }
            open = (!next.end_sequence()).then(|| Row {
                addresses: address..address,
                position: Position {
                    file: next.file_index(),
                    line: next.line().map_or(0, u64::from),
                },
                starts_statement: next.is_stmt(),
            });
        }
    }

    /// Before DWARF 5, the compiler's working folder is not in the table, so a path can be relative.
    fn path(&self, file: u64) -> Option<String> {
        let header = self.program.header();
        let file = header.file(file)?;
        let folder = |index| self.string(header.directory(index)?);
        // A reproducible build rewrites every folder to start from the top of the sources.
        let working = folder(0).filter(|it| it.starts_with(b"/"));
        let parts = [
            working,
            folder(file.directory_index()),
            Some(self.string(file.path_name())?),
        ];
        let mut path = String::new();
        for part in parts.into_iter().flatten().map(text) {
            path = match path.is_empty() || part.starts_with('/') {
                true => part,
                false => format!("{path}/{part}"),
            };
        }
        Some(normalized(&path))
    }

    fn string<'s>(&'s self, value: AttributeValue<Slice<'s>>) -> Option<&'s [u8]> {
        let (id, offset) = match value {
            AttributeValue::String(text) => return Some(text.slice()),
            AttributeValue::DebugLineStrRef(offset) => (SectionId::DebugLineStr, offset.0),
            AttributeValue::DebugStrRef(offset) => (SectionId::DebugStr, offset.0),
            _ => return None,
        };
        let rest = self.dwarf.own.get(id).slice().get(offset..)?;
        Some(&rest[..memchr::memchr(0, rest)?])
    }
}

/// The addresses of the lowest line offered.
#[derive(Default)]
struct LowestLine {
    line: u64,
    addresses: Vec<u64>,
}

impl LowestLine {
    fn offer(&mut self, line: u64, address: u64) {
        if self.addresses.is_empty() || line < self.line {
            self.line = line;
            self.addresses.clear();
        }
        if line == self.line {
            self.addresses.push(address);
        }
    }
}

/// Without `.`, and without `..` where there is a folder to take back.
fn normalized(path: &str) -> String {
    let mut parts = Vec::new();
    for part in path.split('/').filter(|it| !matches!(*it, "" | ".")) {
        if part != ".." || parts.pop_if(|last| *last != "..").is_none() {
            parts.push(part);
        }
    }
    let root = if path.starts_with('/') { "/" } else { "" };
    format!("{root}{}", parts.join("/"))
}
