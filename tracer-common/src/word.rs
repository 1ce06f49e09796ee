//! A shared 64-bit word. `AtomicU64` will not do: the BPF target cannot compile its operations.

use core::cell::UnsafeCell;

/// A word that the programs and user space both read and write.
#[repr(transparent)]
pub struct Word(UnsafeCell<u64>);

// SAFETY: every access is a single aligned instruction.
unsafe impl Sync for Word {}

#[cfg(target_arch = "bpf")]
impl Word {
    /// Views a plain word, for an update that a context switch must not split.
    #[inline(always)]
    pub fn from_mut(word: &mut u64) -> &Self {
        // SAFETY: the layouts are the same, and the borrow is exclusive.
        unsafe { &*core::ptr::from_mut(word).cast() }
    }

    /// Reads it.
    #[inline(always)]
    pub fn get(&self) -> u64 {
        // SAFETY: the pointer comes from a reference.
        unsafe { self.0.get().read_volatile() }
    }

    /// Writes it.
    #[inline(always)]
    pub fn set(&self, value: u64) {
        // SAFETY: the pointer comes from a reference.
        unsafe { self.0.get().write_volatile(value) }
    }

    /// Adds to it.
    #[inline(always)]
    pub fn add(&self, amount: u64) {
        use core::intrinsics::{AtomicOrdering::SeqCst, atomic_xadd};
        // SAFETY: the pointer comes from a reference.
        unsafe { atomic_xadd::<u64, u64, { SeqCst }>(self.0.get(), amount) };
    }

    /// Replaces `old` with `new`, and tells whether it held `old`.
    #[inline(always)]
    pub fn swap_if(&self, old: u64, new: u64) -> bool {
        use core::intrinsics::{AtomicOrdering::SeqCst, atomic_cxchg};
        // SAFETY: the pointer comes from a reference.
        unsafe { atomic_cxchg::<u64, { SeqCst }, { SeqCst }>(self.0.get(), old, new).1 }
    }
}

#[cfg(not(target_arch = "bpf"))]
mod user_space {
    use core::sync::atomic::{AtomicU64, Ordering::SeqCst};

    impl super::Word {
        #[inline]
        fn atomic(&self) -> &AtomicU64 {
            // SAFETY: the word is aligned, and this side accesses it in no other way.
            unsafe { AtomicU64::from_ptr(self.0.get()) }
        }

        /// Reads it.
        #[inline]
        pub fn get(&self) -> u64 {
            self.atomic().load(SeqCst)
        }

        /// Writes it.
        pub fn set(&self, value: u64) {
            self.atomic().store(value, SeqCst);
        }

        /// Reads it and leaves zero.
        pub fn take(&self) -> u64 {
            self.atomic().swap(0, SeqCst)
        }

        /// Replaces `old` with `new`, and tells whether it held `old`.
        pub fn swap_if(&self, old: u64, new: u64) -> bool {
            self.atomic()
                .compare_exchange(old, new, SeqCst, SeqCst)
                .is_ok()
        }
    }
}
