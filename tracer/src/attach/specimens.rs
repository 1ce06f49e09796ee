//! Functions in tracer's own code on which the probes' cost is measured.

/// A function that does nothing.
pub type Leaf = unsafe extern "C" fn();

/// The instructions that each leaf runs, its return included.
pub const LEAF_INSTRUCTIONS: u64 = 4;
/// How many more [`long`] runs.
pub const EXTRA_INSTRUCTIONS: u64 = 256;

macro_rules! specimen {
    ($(#[$doc:meta])* $name:ident($($argument:ident: $type:ty),*), x86_64: [$($x86:literal),*], aarch64: [$($arm:literal),*]) => {
        $(#[$doc])*
        #[unsafe(naked)]
        pub unsafe extern "C" fn $name($($argument: $type),*) {
            // The traps after the end keep the next function's jumps out of the planner's sight.
            #[cfg(target_arch = "x86_64")]
            core::arch::naked_asm!($($x86,)* ".fill 128, 1, 0xcc");
            #[cfg(target_arch = "aarch64")]
            core::arch::naked_asm!($($arm),*);
        }
    };
}

specimen!(
    /// Has an emulated entry and an emulated exit.
    emulated(),
    x86_64: ["push rbx", "pop rbx", "jmp 2f", "2: ret"],
    aarch64: ["adr x9, .", "mov x9, #1", "mov x9, #2", "ret"]
);
specimen!(
    /// Has a single-stepped entry and an emulated exit.
    stepped(),
    x86_64: ["cmp byte ptr [rsp + rdx], 0", "xor eax, eax", "jmp 2f", "2: ret"],
    aarch64: ["ldr w9, [x19]", "mov x9, #1", "mov x9, #2", "ret"]
);
specimen!(
    /// Is for a return probe.
    returning(),
    x86_64: ["push rbx", "pop rbx", "cmp byte ptr [rsp + rdx], 0", "ret"],
    aarch64: ["adr x9, .", "mov x9, #1", "mov x9, #3", "ret"]
);
specimen!(
    /// Is for a site that opens and ends no call.
    passing(),
    x86_64: ["push rbx", "pop rbx", "xor ecx, ecx", "ret"],
    aarch64: ["adr x9, .", "mov x9, #1", "mov x9, #4", "ret"]
);
specimen!(
    /// Has no probe.
    bare(),
    x86_64: ["push rbx", "pop rbx", "xor esi, esi", "ret"],
    aarch64: ["adr x9, .", "mov x9, #1", "mov x9, #5", "ret"]
);
specimen!(
    /// Has no probe, and more instructions of the kind that a site may leave out.
    long(),
    x86_64: ["push rbx", "pop rbx", ".rept 257", "mov esi, 1", ".endr", "ret"],
    aarch64: ["adr x9, .", ".rept 258", "mov x9, #6", ".endr", "ret"]
);
specimen!(
    /// Calls `leaf` a positive number of times.
    repeat(leaf: Leaf, times: u32),
    x86_64: [
        "push rbx", "push r12", "push rax", "mov rbx, rdi", "mov r12d, esi",
        "2: xor edx, edx", "call rbx", "dec r12d", "jnz 2b", "jmp 3f",
        "3: pop rax", "pop r12", "pop rbx", "ret"
    ],
    aarch64: [
        "adr x9, .", "stp x29, x30, [sp, #-32]!", "stp x19, x20, [sp, #16]", "mov x19, x0", "mov w20, w1",
        "2: blr x19", "subs w20, w20, #1", "b.ne 2b",
        "ldp x19, x20, [sp, #16]", "ldp x29, x30, [sp], #32", "ret"
    ]
);
specimen!(
    /// Runs two instructions a positive number of times, and three more.
    count_down(times: u64),
    x86_64: ["push rbx", "2: dec rdi", "jnz 2b", "pop rbx", "ret"],
    aarch64: ["adr x9, .", "2: subs x0, x0, #1", "b.ne 2b", "mov x9, #6", "ret"]
);
