//! Names the data at an address.

use object::elf::PT_LOAD;

use super::{demangle::readable, image::Image, loaded::Loaded};

impl Image {
    /// The variable that holds `address`, and the offset in it. This reads every symbol.
    pub fn variable(&self, address: u64) -> Option<(String, u64)> {
        // `.bss` lies past the segments' bytes in the file, so the nearest object below is asked.
        let below = |it: &Loaded| {
            it.segments(PT_LOAD)
                .map(|it| it.start)
                .filter(|&it| it <= address)
                .max()
        };
        let loaded = self.loaded.iter().max_by_key(|it| below(it))?;
        let address = loaded.to_file(address);
        let around = loaded
            .object
            .variables()
            .filter(|it| it.addresses().contains(&address));
        let symbol = around.min_by_key(|it| it.obscurity())?;
        Some((readable(symbol.name()), address - symbol.address()))
    }
}
