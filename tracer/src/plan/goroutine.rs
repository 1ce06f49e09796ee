//! Tells where a call's slot is counted from its goroutine.

use rustc_hash::FxHashMap;

use super::{arch, code::Code};

/// The answers so far for one process, by the start of each Go function.
#[derive(Default)]
pub struct GoroutineRegister(FxHashMap<u64, bool>);

impl GoroutineRegister {
    /// Whether it points to the goroutine throughout the function around `address`.
    ///
    /// Go's assembly may borrow that register. Such code is never preempted and calls nothing that
    /// grows the stack, so its slots are plain addresses, as in C.
    pub fn holds(&mut self, code: &dyn Code, address: u64) -> bool {
        code.is_go(address)
            && code.extent(address).is_none_or(|extent| {
                let known = self.0.entry(extent.range.start);
                *known.or_insert_with(|| !arch::borrows_goroutine_register(code, extent.range))
            })
    }
}
