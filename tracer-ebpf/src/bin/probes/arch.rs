//! The target's registers, by their role.

use aya_ebpf::{EbpfContext, cty::c_void, helpers::generated};
use tracer_common::Operand;

#[cfg(bpf_target_arch = "x86_64")]
type Saved = aya_ebpf::bindings::pt_regs;
#[cfg(bpf_target_arch = "aarch64")]
type Saved = aya_ebpf::bindings::user_pt_regs;

/// The context of a uprobe or a perf event. Both begin with the user registers.
#[derive(Clone, Copy)]
pub struct Registers(*const Saved);

/// Reads one register. The verifier wants a load at a constant offset from the context, which a
/// volatile read keeps the compiler from merging with another.
macro_rules! register {
    ($registers:expr, $($field:tt)*) => {
        // SAFETY: the kernel passes the registers for as long as the program runs.
        unsafe { (&raw const (*$registers.0).$($field)*).read_volatile() }
    };
}

impl Registers {
    #[inline(always)]
    pub fn of(context: &impl EbpfContext) -> Self {
        Self(context.as_ptr().cast())
    }

    #[inline(always)]
    pub fn value(self, operand: &Operand) -> u64 {
        let Some(index) = operand.register.checked_sub(1) else {
            return 0;
        };
        // The verifier allows no load from the context at a varying offset, but a helper may.
        let saved = self.0.cast::<u64>().wrapping_add(index.into());
        // SAFETY: the helper checks the address.
        let register = unsafe { aya_ebpf::helpers::bpf_probe_read_kernel(saved) }.unwrap_or(0);
        let sum = register.wrapping_add_signed(operand.offset.into());
        if operand.is_address != 0 {
            read_user(sum)
        } else {
            sum
        }
    }

    #[inline(always)]
    pub fn cookie(self) -> u64 {
        // SAFETY: the pointer is the program's context.
        unsafe { generated::bpf_get_attach_cookie(self.0.cast_mut().cast()) }
    }
}

#[cfg(bpf_target_arch = "x86_64")]
impl Registers {
    /// How far above the slot the stack pointer is after a return.
    pub const POPPED: u64 = 8;

    #[inline(always)]
    pub fn address(self) -> u64 {
        register!(self, rip)
    }

    #[inline(always)]
    pub fn stack(self) -> u64 {
        register!(self, rsp)
    }

    #[inline(always)]
    pub fn frame(self) -> u64 {
        register!(self, rbp)
    }

    #[inline(always)]
    pub fn goroutine(self) -> u64 {
        register!(self, r14)
    }

    /// CF, PF, ZF, SF and OF, packed from the lowest bit up.
    #[inline(always)]
    pub fn conditions(self) -> u64 {
        let flags = register!(self, eflags);
        flags & 1 | flags >> 1 & 2 | flags >> 4 & 12 | flags >> 7 & 16
    }

    /// The return address of the call that is just beginning.
    #[inline(always)]
    pub fn caller(self, slot: u64) -> u64 {
        read_user(slot)
    }
}

#[cfg(bpf_target_arch = "aarch64")]
impl Registers {
    /// How far above the slot the stack pointer is after a return.
    pub const POPPED: u64 = 0;

    #[inline(always)]
    pub fn address(self) -> u64 {
        register!(self, pc)
    }

    #[inline(always)]
    pub fn stack(self) -> u64 {
        register!(self, sp)
    }

    #[inline(always)]
    pub fn frame(self) -> u64 {
        register!(self, regs[29])
    }

    #[inline(always)]
    pub fn goroutine(self) -> u64 {
        register!(self, regs[28])
    }

    /// V, C, Z and N, packed from the lowest bit up.
    #[inline(always)]
    pub fn conditions(self) -> u64 {
        register!(self, pstate) >> 28 & 15
    }

    /// The return address of the call that is just beginning, without its signature.
    #[inline(always)]
    pub fn caller(self, _slot: u64) -> u64 {
        register!(self, regs[30]) & ((1 << 48) - 1)
    }
}

/// A word of the target's memory, or zero if it is not resident.
#[inline(always)]
pub fn read_user(address: u64) -> u64 {
    let mut word = 0u64;
    // SAFETY: the helper checks the source, and zeroes the destination when it fails.
    unsafe { generated::bpf_probe_read_user((&raw mut word).cast(), 8, address as *const c_void) };
    word
}
