//! Finds functions by an address or a source line inside them.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};

use super::candidates::Candidates;
use super::demangle::origin;
use super::function::Function;
use super::image::Image;
use super::loaded::Loaded;
use super::pattern::{Pattern, Position};

impl Image {
    /// The functions of one object around `position`.
    pub(super) fn find_around(
        &self,
        loaded: &Loaded,
        pattern: &Pattern,
        position: &Position,
    ) -> Vec<Function> {
        let addresses = match position {
            Position::Address(address) => Vec::from_iter(self.meant(loaded, pattern, *address)),
            Position::Line { file, line } => loaded.object.addresses_of_line(file, *line),
        };
        // The copies of an inlined line lie close together, and each function is looked up once.
        let start = |address| {
            loaded
                .object
                .extent(address)
                .map_or(address, |it| it.range.start)
        };
        let starts: BTreeSet<_> = addresses.into_iter().map(start).collect();
        let found = starts.into_iter().filter_map(|start| {
            self.function_from(loaded, start)
                .inspect_err(|error| log::warn!("{pattern} in {}: {error}", loaded.object.name()))
                .ok()
        });
        found.collect()
    }

    /// The address in `loaded`'s file that a user means. It is read as one of the named object or
    /// of the executable, and failing that as one of the process.
    fn meant(&self, loaded: &Loaded, pattern: &Pattern, address: u64) -> Option<u64> {
        let is_code = |it: &Loaded| it.code_offset(it.to_process(address)).is_some();
        let owners = pattern.object().map_or(1, |_| usize::MAX);
        match self
            .searched_for(pattern)
            .take(owners)
            .find(|it| is_code(it))
        {
            Some(owner) => std::ptr::eq(owner, loaded).then_some(address),
            None => loaded.code_offset(address).map(|_| loaded.to_file(address)),
        }
    }

    /// The function that the piece of code at the file's address `start` belongs to.
    fn function_from(&self, loaded: &Loaded, start: u64) -> Result<Function> {
        let (object, address) = (&loaded.object, loaded.to_process(start));
        ensure!(
            !self.is_plt(address),
            "this is a stub of the PLT; name the function that it leads to"
        );
        let function = match object.name_at(start) {
            Some(name) if object.is_in_pclntab(start) => self.lone_function(address, name),
            Some(name) => {
                let (stem, _) = origin(name);
                let needle = stem.get(2..).unwrap_or_default();
                let candidates = Candidates::new(object, []);
                let symbols = candidates.containing(needle);
                let namesakes = self.gather(loaded, &candidates, symbols, needle, |it| *it == stem);
                namesakes.into_iter().find(|it| {
                    it.cold.contains(&address) || it.entries.iter().any(|it| it.address == address)
                })
            }
            None => {
                let is_entry = object.frames().is_entry(&object.elf, start).context(
                    "neither a symbol nor an unwind entry gives the bounds of a function here; \
                     check the address with `objdump -d`",
                )?;
                ensure!(
                    is_entry,
                    "the code at {start:#x} is not entered by a call, as with the cold part of a \
                     function; give an address in the function's main part"
                );
                self.lone_function(address, &format!("{start:#x}"))
            }
        };
        function.context("no function starts here; check the address with `objdump -d`")
    }
}
