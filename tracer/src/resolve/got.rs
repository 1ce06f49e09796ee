//! What a file says about dynamic linking: its GOT, its PLT and the symbols that it exports.

use std::collections::BTreeMap;
use std::ops::Range;

use object::read::elf::{Rela, SectionHeader, Version, VersionTable};
use object::{LittleEndian as LE, SymbolIndex, elf};

use super::elf::{Elf, Header};
use super::symbols::{Symbol, Table};

#[cfg(target_arch = "aarch64")]
use elf::{
    R_AARCH64_GLOB_DAT as GLOB_DAT, R_AARCH64_IRELATIVE as IRELATIVE,
    R_AARCH64_JUMP_SLOT as JUMP_SLOT, R_AARCH64_RELATIVE as RELATIVE,
};
#[cfg(target_arch = "x86_64")]
use elf::{
    R_X86_64_GLOB_DAT as GLOB_DAT, R_X86_64_IRELATIVE as IRELATIVE,
    R_X86_64_JUMP_SLOT as JUMP_SLOT, R_X86_64_RELATIVE as RELATIVE,
};

/// What the loader puts in a GOT slot.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Filling {
    /// The definition of the dynamic symbol with this index.
    Symbol(usize),
    /// What the IFUNC resolver at this address returns.
    Resolver(u64),
    /// This address of the same object.
    Address(u64),
}

/// An object's GOT slots and the PLT sections that jump through them.
pub struct Got {
    pub slots: BTreeMap<u64, Filling>,
    pub plt: Vec<Range<u64>>,
}

impl Got {
    pub fn of(elf: &Elf) -> Self {
        let ranges = |names: &[&str]| -> Vec<_> {
            let found = names.iter().map(|name| elf.section_addresses(name));
            found.flatten().collect()
        };
        // The same relocations also initialise variables, which the program is free to change.
        let tables = ranges(&[".got", ".got.plt"]);
        let relocations = (elf.sections().iter())
            .filter_map(|section| section.rela(LE, elf.bytes()).ok()?)
            .flat_map(|(relocations, _)| relocations)
            .filter(|it| tables.iter().any(|table| table.contains(&it.r_offset(LE))));
        let mut slots: BTreeMap<_, _> = linked_addresses(elf).collect();
        for relocation in relocations {
            let addend = relocation.r_addend(LE) as u64;
            let filling = match relocation.r_type(LE, false) {
                JUMP_SLOT | GLOB_DAT => Filling::Symbol(relocation.r_sym(LE, false) as usize),
                IRELATIVE => Filling::Resolver(addend),
                RELATIVE => Filling::Address(addend),
                _ => continue,
            };
            slots.insert(relocation.r_offset(LE), filling);
        }
        let plt = ranges(&[".plt", ".plt.sec", ".plt.got", ".iplt"]);
        Self { slots, plt }
    }
}

/// The slots that the linker filled with a code address. Packed (RELR) relocations keep their
/// addend there, and a fixed-address executable has no relocation for them at all.
fn linked_addresses(elf: &Elf) -> impl Iterator<Item = (u64, Filling)> {
    let slots = elf.section_addresses(".got").unwrap_or_default().step_by(8);
    slots
        .map_while(|slot| Some((slot, elf.word_at(slot)?)))
        .filter(|&(_, word)| word != 0 && elf.segment_at(word).is_some_and(|it| it.is_executable()))
        .map(|(slot, word)| (slot, Filling::Address(word)))
}

/// The version that the dynamic symbol with this index asks for or defines.
pub fn version(elf: &Elf, index: usize) -> Option<Version<'_>> {
    let versions = versions(elf);
    let index = versions.version_index(LE, SymbolIndex(index));
    versions.version(index).ok()?.copied()
}

/// The symbol that the loader would take from this file for a name and a version.
pub fn export<'a>(elf: &'a Elf, name: &str, wanted: Option<&Version>) -> Option<Symbol<'a>> {
    let (sections, bytes, name) = (elf.sections(), elf.bytes(), name.as_bytes());
    let symbols = sections.symbols(LE, bytes, elf::SHT_DYNSYM).ok()?;
    let look_up = |wanted, versions: &VersionTable<'a, Header>| {
        let found = if let Some((table, _)) = sections.gnu_hash(LE, bytes).ok()? {
            table.find(LE, name, elf::gnu_hash(name), wanted, &symbols, versions)
        } else {
            let (table, _) = sections.hash(LE, bytes).ok()??;
            table.find(LE, name, elf::hash(name), wanted, &symbols, versions)
        };
        found.map(|(index, _)| index.0)
    };
    // Most files lack the name, which shows without parsing their versions.
    look_up(None, &VersionTable::default())?;
    let versions = versions(elf);
    // A definition with no version satisfies any: that is how a preloaded `malloc` wins.
    let unversioned = || look_up(None, &versions).filter(|&index| version(elf, index).is_none());
    let index = look_up(wanted, &versions).or_else(unversioned)?;
    let symbol = Table::of(elf, elf::SHT_DYNSYM)?.get(index)?;
    (!symbol.is_import()).then_some(symbol)
}

fn versions(elf: &Elf) -> VersionTable<'_, Header> {
    let versions = elf.sections().versions(LE, elf.bytes());
    versions.ok().flatten().unwrap_or_default()
}
