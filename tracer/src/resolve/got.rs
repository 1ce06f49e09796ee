//! What a file says about dynamic linking: its GOT, its PLT and the symbols that it exports.

use std::collections::BTreeMap;
use std::ops::Range;

use object::read::elf::{Rela, SectionHeader, Version, VersionTable};
use object::{LittleEndian as LE, SymbolIndex, U32, elf};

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
        let relocations = relocations(elf)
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

/// The pointer at `address`, unless it is null. Some linkers leave it to the relocation alone.
pub fn relocated_word(elf: &Elf, address: u64) -> Option<u64> {
    elf.word_at(address).filter(|&it| it != 0).or_else(|| {
        let relocation = relocations(elf).find(|it| it.r_offset(LE) == address)?;
        (relocation.r_type(LE, false) == RELATIVE).then(|| relocation.r_addend(LE) as u64)
    })
}

fn relocations(elf: &Elf) -> impl Iterator<Item = &elf::Rela64<LE>> {
    (elf.sections().iter())
        .filter_map(|section| section.rela(LE, elf.bytes()).ok()?)
        .flat_map(|(relocations, _)| relocations)
}

/// The version that the dynamic symbol with this index asks for or defines.
pub fn version(elf: &Elf, index: usize) -> Option<Version<'_>> {
    let versions = versions(elf);
    let index = versions.version_index(LE, SymbolIndex(index));
    versions.version(index).ok()?.copied()
}

/// The symbol that the loader would take from this file for a name and a version.
pub fn export<'a>(elf: &'a Elf, name: &str, wanted: Option<&Version>) -> Option<Symbol<'a>> {
    let symbols = Table::of(elf, elf::SHT_DYNSYM)?;
    let chain = hash_chain(elf, name).unwrap_or(0..usize::MAX);
    chain
        .map_while(|index| Some((index, symbols.get(index)?)))
        .filter(|(_, symbol)| !symbol.is_import() && !symbol.is_local() && symbol.name() == name)
        // A definition with no version satisfies any: that is how a preloaded `malloc` wins.
        .find(|&(index, _)| {
            version(elf, index).is_none() || versions(elf).matches(LE, SymbolIndex(index), wanted)
        })
        .map(|(_, symbol)| symbol)
}

/// The dynamic symbols that share a bucket of `.gnu.hash` with `name`. The `object` crate's own
/// lookup can panic on a damaged table.
fn hash_chain(elf: &Elf, name: &str) -> Option<Range<usize>> {
    let section = elf.section_of_kind(elf::SHT_GNU_HASH)?;
    let words: &[U32<LE>] = section.data_as_array(LE, elf.bytes()).ok()?;
    let (header, rest) = words.split_first_chunk()?;
    let [buckets, first_hashed, bloom_words, _] = header.map(|word| word.get(LE) as usize);
    let (buckets, hashes) = rest.get(2 * bloom_words..)?.split_at_checked(buckets)?;
    let bucket = (elf::gnu_hash(name.as_bytes()) as usize).checked_rem(buckets.len())?;
    let start = buckets[bucket].get(LE) as usize;
    let Some(skipped) = start.checked_sub(first_hashed) else {
        return Some(0..0);
    };
    // The lowest bit of a hash marks the end of its chain.
    let last = hashes
        .iter()
        .skip(skipped)
        .position(|hash| hash.get(LE) & 1 == 1)?;
    Some(start..start + last + 1)
}

fn versions(elf: &Elf) -> VersionTable<'_, Header> {
    let versions = elf.sections().versions(LE, elf.bytes());
    versions.ok().flatten().unwrap_or_default()
}
