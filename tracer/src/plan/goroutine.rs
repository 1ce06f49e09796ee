//! Tells where a call's slot is counted from its goroutine.

use super::{arch, code::Code};

/// Whether a register points to the goroutine throughout the function around `address`.
///
/// Go's assembly may borrow that register. Such code is never preempted and calls nothing that grows
/// the stack, so its slots are plain addresses, as in C.
pub fn knows_goroutine(code: &dyn Code, address: u64) -> bool {
    let borrows = |range| arch::borrows_goroutine_register(code, range);
    code.is_go(address) && !code.extent(address).is_some_and(|it| borrows(it.range))
}
