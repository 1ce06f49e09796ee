//! The planner's view of a process: bytes and a few facts about them, by virtual address.

use crate::resolve::{Extent, Image, Slot};

/// The code of one process. See [`Image`] for the meaning of each method.
pub trait Code {
    /// Executable bytes from `address` on.
    fn code(&self, address: u64) -> Option<&[u8]>;
    /// Bytes that cannot change, from `address` on.
    fn constant(&self, address: u64) -> Option<&[u8]>;
    /// The function, or the part of one, around `address`.
    fn extent(&self, address: u64) -> Option<Extent>;
    /// Whether `address` is in a stub that leads to another object.
    fn is_plt(&self, address: u64) -> bool;
    /// The entry of the global offset table at `address`.
    fn slot(&self, address: u64) -> Option<Slot>;
    /// The symbol that starts at `address`.
    fn name_at(&self, address: u64) -> Option<&str>;
    /// Whether `address` is in a glibc whose allocator has no hooks.
    fn is_hookless_glibc(&self, address: u64) -> bool;
    /// Whether the code at `address` is Go's.
    fn is_go(&self, address: u64) -> bool;
}

impl Code for Image {
    fn code(&self, address: u64) -> Option<&[u8]> {
        self.code(address)
    }

    fn constant(&self, address: u64) -> Option<&[u8]> {
        self.constant(address)
    }

    fn extent(&self, address: u64) -> Option<Extent> {
        let mut extent = self.extent(address)?;
        // After a recovered panic, Go's runtime enters a function as an unwinder does.
        extent.has_landing_pads |= self.is_go_code(address);
        Some(extent)
    }

    fn is_plt(&self, address: u64) -> bool {
        self.is_plt(address)
    }

    fn slot(&self, address: u64) -> Option<Slot> {
        self.slot(address)
    }

    fn name_at(&self, address: u64) -> Option<&str> {
        self.name_at(address)
    }

    fn is_hookless_glibc(&self, address: u64) -> bool {
        self.is_hookless_glibc(address)
    }

    fn is_go(&self, address: u64) -> bool {
        self.is_go_code(address)
    }
}
