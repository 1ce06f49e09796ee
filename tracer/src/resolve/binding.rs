//! Where calls between objects land in a process: GOT slots, interposition and IFUNCs.

use std::sync::Arc;

use object::elf::SHT_GNU_VERDEF;

use super::function::Function;
use super::got::{self, Filling};
use super::image::Image;
use super::loaded::Loaded;
use super::object::Object;
use super::symbols::Symbol;

/// An entry of a GOT.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slot {
    /// The raw name of what it stands for.
    pub name: Option<String>,
    /// Where a jump through it lands, now or once it is bound.
    pub target: Option<u64>,
}

impl Image {
    /// The GOT entry at `address`. A pointer that the program can change is never one.
    pub fn slot(&self, address: u64) -> Option<Slot> {
        let (loaded, slot) = self.place(address)?;
        let object = &loaded.object;
        let (name, target) = match *object.got().slots.get(&slot)? {
            Filling::Address(target) => (object.name_at(target), Some(loaded.to_process(target))),
            Filling::Resolver(resolver) => {
                let ifuncs = object.functions().filter(|it| it.is_ifunc());
                let aliases = ifuncs.filter(|it| it.address() == resolver);
                let name = aliases.min_by_key(Symbol::obscurity).map(|it| it.name());
                (name, self.bound(loaded, slot))
            }
            Filling::Symbol(index) => {
                let target = self.bound(loaded, slot).or_else(|| {
                    let (owner, symbol) = self.definition_for(loaded, index)?;
                    (!symbol.is_ifunc()).then(|| owner.to_process(symbol.address()))
                });
                (Some(object.dynamic_symbols()?.get(index)?.name()), target)
            }
        };
        let name = name.map(str::to_owned);
        Some(Slot { name, target })
    }

    /// The other object whose definition the loader prefers to this exported function.
    pub fn interposer(&self, function: &Function) -> Option<&Arc<Object>> {
        // Nothing comes before the executable.
        self.objects()
            .next()
            .filter(|it| it.id() != function.object.id())?;
        let exports = |object: &Object| {
            let symbol = got::export(&object.elf, &function.symbol, None)?;
            Some((symbol.address(), symbol.is_ifunc()))
        };
        let (exported, is_ifunc) = exports(&function.object)?;
        // A static function can share its name with an exported one.
        let (_, address) = self.place(function.entries.first()?.address)?;
        let winner = self.objects().find(|it| exports(it).is_some())?;
        let is_exported = is_ifunc || exported == address;
        (is_exported && winner.id() != function.object.id()).then_some(winner)
    }

    /// The code that runs for a function symbol. For an IFUNC only a bound slot can tell.
    pub(super) fn implementation(&self, loaded: &Loaded, symbol: &Symbol) -> Option<u64> {
        if !symbol.is_ifunc() {
            return Some(loaded.to_process(symbol.address()));
        }
        let own_slots = (loaded.object.got().slots.iter())
            .filter(|&(_, &filling)| filling == Filling::Resolver(symbol.address()))
            .map(|(&slot, _)| (loaded, slot));
        own_slots
            .chain(self.slots_for(loaded, symbol))
            .filter_map(|(user, slot)| self.bound(user, slot))
            .find(|&target| !self.is_plt(target))
    }

    /// Whether `symbol` is an old version, kept for old programs, that nothing here asks for.
    pub(super) fn is_unused_version(&self, loaded: &Loaded, symbol: &Symbol) -> bool {
        !symbol.is_local()
            && loaded.object.elf.section_of_kind(SHT_GNU_VERDEF).is_some()
            && got::export(&loaded.object.elf, symbol.name(), None)
                .is_some_and(|current| current.address() != symbol.address())
            && self.slots_for(loaded, symbol).next().is_none()
    }

    /// The slots, in any object, that the loader binds to this symbol of `owner`.
    fn slots_for(&self, owner: &Loaded, symbol: &Symbol) -> impl Iterator<Item = (&Loaded, u64)> {
        let (name, address) = (symbol.name(), owner.to_process(symbol.address()));
        self.loaded.iter().flat_map(move |user| {
            let symbols = user.object.dynamic_symbols();
            let slots = user.object.got().slots.iter();
            slots.filter_map(move |(&slot, &filling)| {
                let Filling::Symbol(index) = filling else {
                    return None;
                };
                symbols?.get(index).filter(|it| it.name() == name)?;
                let (found_in, found) = self.definition_for(user, index)?;
                (found_in.to_process(found.address()) == address).then_some((user, slot))
            })
        })
    }

    /// The definition that the loader would choose for a dynamic symbol of `user`.
    fn definition_for(&self, user: &Loaded, index: usize) -> Option<(&Loaded, Symbol<'_>)> {
        let name = user.object.dynamic_symbols()?.get(index)?.name();
        let version = got::version(&user.object.elf, index);
        self.loaded.iter().find_map(|loaded| {
            let symbol = got::export(&loaded.object.elf, name, version.as_ref())?;
            Some((loaded, symbol))
        })
    }

    /// The value of a slot, once the loader has bound it. Until then it holds what the file does:
    /// as it is before relocation, and moved with the object while it waits for its first call.
    fn bound(&self, loaded: &Loaded, slot: u64) -> Option<u64> {
        let initial = loaded.object.elf.word_at(slot)?;
        let value = self.process.as_ref()?.read_u64(loaded.to_process(slot))?;
        (![0, initial, loaded.to_process(initial)].contains(&value)).then_some(value)
    }
}
