//! What debug information knows of the source: lines, and functions that were inlined.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use super::demangle::{Demangled, origin};
use super::dwarf::{Cache, Dwarf, Name, Work};
use super::image::Image;
use super::object::Object;
use super::pattern::Pattern;

/// The bytes of DWARF that can be decompressed and searched in about 20 ms.
const QUICK_BYTES: u64 = 4 << 20;

/// A line of a source file.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SourceLine {
    /// The path as the compiler saw it, which may be relative.
    pub file: String,
    /// Counted from 1.
    pub line: u64,
}

impl fmt::Display for SourceLine {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// One of the source functions that an instruction is part of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InlineFrame {
    /// Qualified, without parameters.
    pub function: String,
    /// That of the instruction in the innermost frame, and of the inlined call in the others.
    pub line: Option<SourceLine>,
}

/// A source function that the compiler copied into its callers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inlined {
    /// Qualified, without parameters.
    pub name: String,
    /// The name of the object with the copies.
    pub object: String,
    /// The out-of-line functions that hold them, sorted.
    pub callers: Vec<String>,
}

/// How hard to look for inlined copies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effort {
    /// In as many of the program's own objects as take about 20 ms in all.
    Quick,
    /// In every object, which can take seconds.
    Thorough,
}

impl Image {
    /// The line of each address. Where several start there, as at a function's entry, the first.
    pub fn source_lines(&self, addresses: &[u64]) -> Vec<Option<SourceLine>> {
        self.ask_objects(addresses, |object, addresses| {
            Some(object.dwarf()?.lines(addresses))
        })
    }

    /// The frames of each address, from the innermost to the function that holds the code. There
    /// are none without debug information.
    pub fn inline_frames(&self, addresses: &[u64]) -> Vec<Vec<InlineFrame>> {
        self.ask_objects(addresses, |object, addresses| {
            let stacks = self.dwarf_of(object)?.stacks(addresses);
            let names = Names::of(object, stacks.iter().flatten().map(|(name, _)| name));
            let frame = |(name, line): &(Name, Option<SourceLine>)| {
                Some(InlineFrame {
                    function: names.written(name)?,
                    line: line.clone(),
                })
            };
            let frames = |stack: &Vec<_>| stack.iter().map(frame).collect::<Option<_>>();
            Some(
                stacks
                    .iter()
                    .map(|it| frames(it).unwrap_or_default())
                    .collect(),
            )
        })
    }

    /// Decompresses the executable's debug information on this thread, ahead of the questions.
    pub fn prefetch_dwarf(&self) {
        if let Some(dwarf) = self.objects().next().and_then(|it| self.dwarf_of(it)) {
            dwarf.prefetch();
        }
    }

    /// The functions that `pattern` names and that were inlined into others, in search order and by
    /// name within an object. Overloads count as one.
    pub fn inlined(&self, pattern: &Pattern, effort: Effort) -> Vec<Inlined> {
        let is_quick = effort == Effort::Quick;
        let mut bytes_left = QUICK_BYTES;
        let mut seen = HashSet::new();
        let mut found = Vec::new();
        for object in self.searched_for(pattern).map(|it| &*it.object) {
            if is_quick && object.is_runtime() || !seen.insert(object.id()) {
                continue;
            }
            let Some(dwarf) = self.dwarf_of(object) else {
                continue;
            };
            if is_quick {
                let Some(left) = bytes_left.checked_sub(dwarf.size()) else {
                    continue;
                };
                bytes_left = left;
            }
            let copies = dwarf.copies(pattern);
            let names = Names::of(
                object,
                copies.iter().flat_map(|(copy, holder)| [copy, holder]),
            );
            let mut callers = BTreeMap::<_, BTreeSet<_>>::new();
            for (copy, holder) in &copies {
                if let Some((copy, holder)) = names.written(copy).zip(names.written(holder)) {
                    callers.entry(copy).or_default().insert(holder);
                }
            }
            found.extend(callers.into_iter().map(|(name, callers)| Inlined {
                name,
                object: object.name().to_owned(),
                callers: callers.into_iter().collect(),
            }));
        }
        found
    }

    fn dwarf_of<'a>(&self, object: &'a Object) -> Option<Dwarf<'a>> {
        Some(object.dwarf()?.with_supplement(self.process.as_deref()))
    }

    /// Asks each object once, about its share of `addresses`: sorted, distinct and in its terms.
    fn ask_objects<T: Clone + Default>(
        &self,
        addresses: &[u64],
        ask: impl Fn(&Object, &[u64]) -> Option<Vec<T>>,
    ) -> Vec<T> {
        let mut places: Vec<_> = (addresses.iter().enumerate())
            .filter_map(|(index, &address)| {
                let (loaded, address) = self.place(address)?;
                Some((&*loaded.object, address, index))
            })
            .collect();
        places.sort_unstable_by_key(|&(object, address, _)| (object.id(), address));
        let mut answers = vec![T::default(); addresses.len()];
        for share in places.chunk_by(|a, b| a.0.id() == b.0.id()) {
            let repeats = || share.chunk_by(|a, b| a.1 == b.1);
            let distinct: Vec<_> = repeats().map(|it| it[0].1).collect();
            for (places, answer) in repeats().zip(ask(share[0].0, &distinct).unwrap_or_default()) {
                for &(_, _, index) in places {
                    answers[index] = answer.clone();
                }
            }
        }
        answers
    }
}

impl Object {
    /// Where each piece of a line's code starts, in the file's terms and in order. `file` is the end of
    /// a path, in whole components. A line without code stands for the next that has some, if near.
    pub(super) fn addresses_of_line(&self, file: &str, line: u64) -> Vec<u64> {
        (self.dwarf()).map_or_else(Vec::new, |it| it.addresses_of_line(file, line))
    }

    fn dwarf(&self) -> Option<Dwarf<'_>> {
        let cache = self.dwarf.get_or_init(Cache::default);
        Dwarf::of(&self.elf, cache).or_else(|| Dwarf::of(self.debug_elf()?, cache))
    }
}

/// The names of an object's functions as a person writes them, each demangled once.
struct Names<'a> {
    object: &'a Object,
    by_symbol: HashMap<&'a str, String>,
    work: Work,
}

impl<'a> Names<'a> {
    fn of(object: &'a Object, names: impl Iterator<Item = &'a Name>) -> Self {
        let symbols: HashSet<_> = names.map(|it| symbol(object, it)).collect();
        let work = Work::start();
        let by_symbol = work.map(&Vec::from_iter(symbols), |&symbol| {
            let name = Demangled::of(&origin(symbol).0).name;
            work.affords(name.len()).then_some((symbol, name))
        });
        Self {
            object,
            by_symbol: by_symbol.into_iter().flatten().collect(),
            work,
        }
    }

    fn written(&self, name: &Name) -> Option<String> {
        let written = self.by_symbol.get(symbol(self.object, name))?;
        self.work.affords(written.len()).then(|| written.clone())
    }
}

/// The symbol table comes before DWARF, because patterns are matched against it.
fn symbol<'a>(object: &'a Object, name: &'a Name) -> &'a str {
    name.entry
        .and_then(|it| object.name_at(it))
        .unwrap_or(&name.raw)
}
