//! Finds the function that holds an address, and the inlined calls that lead to it.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::code::{Code, Reach};
use super::lines::{self, Position, Tie};
use super::units::{self, Entry, Unit, Units};
use super::{Dwarf, Name, within};
use crate::resolve::SourceLine;

/// Functions and the line in each, from the innermost.
pub type Stack = Vec<(Name, Option<SourceLine>)>;

/// A function or an inlined copy around an address.
#[derive(Clone, Copy)]
struct Level<'u, 'a> {
    function: Entry<'u, 'a>,
    entry: Option<u64>,
    call: Position,
}

impl Dwarf<'_> {
    /// The stack at each of the sorted `addresses`.
    pub fn stacks(&self, addresses: &[u64]) -> Vec<Stack> {
        self.fetch(&[units::SECTIONS.as_slice(), &lines::SECTIONS].concat());
        let units = Units::of(self);
        let jobs = Vec::from_iter(by_unit(&units, addresses));
        let found = units.work.map(&jobs, |(unit, indices)| {
            let addresses: Vec<_> = indices.iter().map(|&it| addresses[it]).collect();
            let stacks = units.get(*unit).map(|it| self.stacks_in(it, &addresses));
            indices.iter().zip(stacks.unwrap_or_default())
        });
        let mut stacks = vec![Stack::new(); addresses.len()];
        for (&index, stack) in found.into_iter().flatten() {
            stacks[index] = stack;
        }
        stacks
    }

    fn stacks_in(&self, unit: Unit, addresses: &[u64]) -> Vec<Stack> {
        let table = unit.parsed.table.and_then(|offset| self.table(offset));
        let lines = table.iter().flat_map(|it| it.lines(addresses, Tie::Last));
        let mut lines: HashMap<_, _> = lines.collect();
        let mut names = HashMap::new();
        let stack = |(index, levels): (usize, Vec<Level>)| {
            let mut line = lines.remove(&index);
            let frames = levels.into_iter().rev().map(|level| {
                let Level {
                    function,
                    entry,
                    call,
                } = level;
                let raw =
                    (names.entry(function.key())).or_insert_with(|| function.declaration()?.raw());
                let outer_line = table.as_ref().and_then(|it| it.line(call));
                let line = std::mem::replace(&mut line, outer_line);
                let raw = raw.clone()?;
                let size = raw.len() + line.as_ref().map_or(0, |it| it.file.len());
                (unit.all.work.affords(size)).then_some((Name { raw, entry }, line))
            });
            // Without one of its frames, a stack would show a call that the source does not have.
            frames.collect::<Option<_>>().unwrap_or_default()
        };
        let mut found = levels(unit, addresses, Reach::Likely);
        if found.iter().any(Vec::is_empty) {
            found = levels(unit, addresses, Reach::Everywhere);
        }
        found.into_iter().enumerate().map(stack).collect()
    }
}

/// The indices of the addresses in each unit. Of the units that describe one template instance,
/// the linker kept the first.
fn by_unit(units: &Units, addresses: &[u64]) -> BTreeMap<usize, Vec<usize>> {
    let owners: Vec<_> = addresses
        .iter()
        .map(|_| AtomicUsize::new(usize::MAX))
        .collect();
    units.map(|index, unit| {
        for range in Code::of_unit(unit).ranges() {
            for owner in &owners[within(addresses, range)] {
                owner.fetch_min(index, Relaxed);
            }
        }
    });
    let mut by_unit = BTreeMap::<_, Vec<_>>::new();
    for (index, owner) in owners.into_iter().enumerate() {
        by_unit.entry(owner.into_inner()).or_default().push(index);
    }
    by_unit
}

/// What lies around each address, from the outermost.
fn levels<'u, 'a>(unit: Unit<'u, 'a>, addresses: &[u64], reach: Reach) -> Vec<Vec<Level<'u, 'a>>> {
    let mut levels = vec![Vec::new(); addresses.len()];
    unit.walk(reach, |code, around: Option<&usize>| {
        let depth = around.map_or(0, |it| it + 1);
        let mut entry = None;
        let mut is_hit = false;
        for range in code.ranges() {
            entry = entry.or(Some(range.start)).filter(|_| depth == 0);
            let hits = levels[within(addresses, range)].iter_mut();
            for levels in hits.filter(|it| it.len() == depth) {
                levels.push(Level {
                    function: code.function(),
                    entry,
                    call: code.call,
                });
                is_hit = true;
            }
        }
        is_hit.then_some(depth)
    });
    levels
}
