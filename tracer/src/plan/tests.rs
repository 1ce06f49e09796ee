//! Plans for functions that are given as machine code.

#![cfg(target_arch = "x86_64")]

use proptest::{prelude::*, test_runner::RngSeed};
use tracer_common::HitKind;

use super::{Code, GoroutineRegister, Plan, Planner, Policy, Refusal, Role, arch};
use crate::resolve::{Entry, EntryKind, Extent, Slot};

const BASE: u64 = 0x1000;
/// Each function begins at a multiple of this.
const SPACING: u64 = 0x100;

/// Functions one after another. The first is the one that is planned.
struct Program {
    bytes: Vec<u8>,
    lengths: Vec<u64>,
    /// The name of the second, and whether it is glibc's.
    callee: Option<(&'static str, bool)>,
    is_go: bool,
}

impl Program {
    fn new(functions: &[Vec<u8>]) -> Self {
        let padded = |function: &Vec<u8>| {
            function
                .iter()
                .copied()
                .chain([0xcc; SPACING as usize])
                .take(SPACING as usize)
                .collect::<Vec<_>>()
        };
        Self {
            bytes: functions.iter().flat_map(padded).collect(),
            lengths: functions
                .iter()
                .map(|function| function.len() as u64)
                .collect(),
            callee: None,
            is_go: false,
        }
    }

    fn plan(&self, return_probes: bool) -> Result<Plan, Refusal> {
        let policy = Policy {
            return_probes,
            shadow_stack: false,
        };
        Planner::new(self, policy, []).plan(&[Entry {
            address: BASE,
            kind: EntryKind::Main,
        }])
    }
}

impl Code for Program {
    fn code(&self, address: u64) -> Option<&[u8]> {
        self.bytes
            .get(usize::try_from(address.checked_sub(BASE)?).ok()?..)
    }

    fn constant(&self, address: u64) -> Option<&[u8]> {
        self.code(address)
    }

    fn extent(&self, address: u64) -> Option<Extent> {
        let index = address.checked_sub(BASE)? / SPACING;
        let start = BASE + index * SPACING;
        let range = start..start + self.lengths.get(index as usize)?;
        range.contains(&address).then_some(Extent {
            range,
            has_landing_pads: false,
        })
    }

    fn is_plt(&self, _: u64) -> bool {
        false
    }

    fn slot(&self, _: u64) -> Option<Slot> {
        None
    }

    fn name_at(&self, address: u64) -> Option<&str> {
        Some(self.callee.filter(|_| address == BASE + SPACING)?.0)
    }

    fn is_hookless_glibc(&self, _: u64) -> bool {
        self.callee.is_some_and(|(_, is_glibc)| is_glibc)
    }

    fn is_go(&self, _: u64) -> bool {
        self.is_go
    }
}

fn assemble(functions: &[&str]) -> Program {
    let bytes = |text: &&str| {
        text.split_whitespace()
            .map(|it| u8::from_str_radix(it, 16).unwrap())
            .collect()
    };
    Program::new(&functions.iter().map(bytes).collect::<Vec<_>>())
}

fn sites(functions: &[&str], return_probes: bool) -> Result<Vec<String>, Refusal> {
    assemble(functions).plan(return_probes).map(describe)
}

/// The sites of a function whose callee has this name and makes an indirect call.
fn sites_calling(function: &str, name: &'static str, is_glibc: bool) -> Vec<String> {
    let mut program = assemble(&[function, "53  ff d7  5b  c3"]);
    program.callee = Some((name, is_glibc));
    describe(program.plan(true).unwrap())
}

/// Each site's role and offset, with a `!` if it is single-stepped.
fn describe(plan: Plan) -> Vec<String> {
    let describe = |probe: &super::Probe| {
        let stepped = if probe.at.kind == HitKind::STEPPED {
            "!"
        } else {
            ""
        };
        format!("{} {:x}{stepped}", probe.role, probe.at.address - BASE)
    };
    plan.probes.iter().map(describe).collect()
}

#[track_caller]
fn assert_sites(functions: &[&str], expected: &[&str]) {
    assert_eq!(sites(functions, true).unwrap(), expected);
}

#[test]
fn the_entry_moves_past_endbr64_to_a_push() {
    // endbr64; push rbx; mov rax, [rdi]; pop rbx; ret
    assert_sites(&["f3 0f 1e fa  53  48 8b 07  5b  c3"], &["entry+return 4"]);
}

#[test]
fn a_function_that_only_moves_registers_needs_one_trap() {
    assert_sites(&["f3 0f 1e fa  53  5b  c3"], &["entry 4", "exit 4"]);
}

#[test]
fn the_entry_never_moves_past_a_heap_access() {
    // mov rax, [rdi]; push rbx; pop rbx; ret
    assert_sites(&["48 8b 07  53  5b  c3"], &["entry+return 0!"]);
}

#[test]
fn the_entry_never_moves_into_a_loop() {
    // xor eax, eax; again: dec edi; jnz again; ret
    assert_sites(&["31 c0  ff cf  75 fc  c3"], &["entry+return 0!"]);
}

#[test]
fn a_policy_without_return_probes_gets_exit_sites() {
    assert_eq!(
        sites(&["53  48 8b 07  5b  c3"], false).unwrap(),
        ["entry 0", "exit 5!"]
    );
}

#[test]
fn an_indirect_call_rules_out_a_return_probe() {
    // push rbx; call rdi; pop rbx; ret
    assert_sites(&["53  ff d7  5b  c3"], &["entry 0", "exit 4!"]);
}

#[test]
fn so_do_recursion_a_system_call_and_a_look_at_the_return_address() {
    assert_sites(&["53  e8 fa ff ff ff  5b  c3"], &["entry 0", "exit 7!"]);
    assert_sites(&["53  0f 05  5b  c3"], &["entry 0", "exit 4!"]);
    // push rbx; mov rax, [rsp + 8]; mov [rdi], rax; pop rbx; ret
    assert_sites(
        &["53  48 8b 44 24 08  48 89 07  5b  c3"],
        &["entry 0", "exit a!"],
    );
}

#[test]
fn a_branch_before_the_epilogue_stands_in_for_the_return() {
    // push rbx; call rdi; test eax, eax; jnz fail; pop rbx; ret; fail: ud2
    assert_sites(
        &["53  ff d7  85 c0  75 02  5b  c3  0f 0b"],
        &["entry 0", "exit 5"],
    );
}

#[test]
fn a_branch_in_a_loop_does_not() {
    // push rbx; again: call rbx; test eax, eax; jnz again; pop rbx; ret
    assert_sites(
        &["53  ff d3  85 c0  75 fa  5b  c3"],
        &["entry 0", "exit 8!"],
    );
}

#[test]
fn unless_the_loop_goes_round_only_when_memory_has_run_out() {
    // push rbx; again: call rbx; test eax, eax; jz fail; pop rbx; ret; fail: call next; jmp again
    let function = "53  ff d3  85 c0  74 02  5b  c3  e8 f2 00 00 00  eb f1";
    assert_eq!(
        sites_calling(function, "_ZSt15get_new_handlerv", false),
        ["entry 0", "exit 5"]
    );
    assert_eq!(
        sites_calling(function, "retry", false),
        ["entry 0", "exit 8!"]
    );
}

#[test]
fn only_the_allocator_of_glibc_is_taken_for_closed() {
    // push rbx; call next; pop rbx; ret
    let function = "53  e8 fa 00 00 00  5b  c3";
    assert_eq!(sites_calling(function, "malloc", true), ["entry+return 0"]);
    assert_eq!(
        sites_calling(function, "malloc", false),
        ["entry 0", "exit 7!"]
    );
    assert_eq!(
        sites_calling(function, "qsort", true),
        ["entry 0", "exit 7!"]
    );
}

#[test]
fn an_assertion_leaves_code_closed_only_if_it_cannot_unwind() {
    // push rbx; cmp dword [rdi], 0; je fail; inc dword [rdi]; pop rbx; ret; fail: call next
    let function = "53  83 3f 00  74 04  ff 07  5b  c3  e8 f1 00 00 00";
    let ceph = "_ZN4ceph18__ceph_assert_failERKNS_11assert_dataE";
    assert_eq!(sites_calling(function, ceph, false), ["entry+return 0"]);
    let rust = "_ZN4core9panicking13assert_failed17h0123456789abcdefE";
    assert_eq!(sites_calling(function, rust, false), ["entry 0", "exit 9!"]);
}

#[test]
fn a_tail_call_to_open_code_is_followed_there() {
    let callee = "53  ff d7  5b  c3";
    assert_sites(
        &["e9 fb 00 00 00", callee],
        &["entry 0", "tail call 0", "tail target 100", "exit 104!"],
    );
}

#[test]
fn a_tail_call_to_closed_code_leaves_that_code_alone() {
    // push rbx; call rdi; pop rbx; jmp next
    assert_sites(
        &["53  ff d7  5b  e9 f7 00 00 00", "31 c0  c3"],
        &["entry 0", "tail+return 4"],
    );
}

#[test]
fn so_does_one_to_memcpy_from_a_switch_that_cannot_be_read() {
    // push rbx; call rdi; movsxd rdx, [rbx + rax * 4]; add rdx, rbx; jmp rdx; pop rbx; jmp next
    let function = "53  ff d7  48 63 14 83  48 01 da  ff e2  5b  e9 ee 00 00 00";
    assert_eq!(
        sites_calling(function, "memcpy", true),
        ["entry 0", "tail+return d"]
    );
}

#[test]
fn a_switch_is_bounded_by_the_register_that_its_index_was_copied_from() {
    // push rbx; call rdi; mov eax, edx; BETWEEN; cmp edx, 0; ja case; lea rdi, [table];
    // movsxd rdx, [rdi + rax * 4]; add rdx, rdi; jmp rdx; case: test eax, eax; jnz fail; pop rbx;
    // ret; fail: ud2
    let sites = |between| {
        let function = format!(
            "53  ff d7  89 d0  {between}  83 fa 00  77 10  48 8d 3d ed 00 00 00  48 63 14 87  \
             48 01 fa  ff e2  85 c0  75 02  5b  c3  0f 0b"
        );
        sites(&[&function, "1c ff ff ff"], true).unwrap()
    };
    // inc ecx leaves the copy good, and neither inc edx nor mul ecx does.
    assert_eq!(sites("ff c1"), ["entry 0", "exit 1e"]);
    assert_eq!(sites("ff c2"), ["entry 0", "exit 21!"]);
    assert_eq!(sites("f7 e1"), ["entry 0", "exit 21!"]);
}

#[test]
fn go_code_knows_its_goroutine_unless_it_borrows_r14() {
    for (function, knows) in [
        // cmp rsp, [r14 + 16]
        ("49 3b 66 10  c3", true),
        // mov r14, fs:[-8]
        ("64 4c 8b 34 25 f8 ff ff ff  c3", true),
        // mov r14, -8; mov r14, fs:[r14]
        ("49 c7 c6 f8 ff ff ff  64 4d 8b 36  c3", true),
        // mov r14, fs:[-8]; mov r14d, ecx
        ("64 4c 8b 34 25 f8 ff ff ff  41 89 ce  c3", false),
    ] {
        let program = Program {
            is_go: true,
            ..assemble(&[function])
        };
        assert_eq!(
            GoroutineRegister::default().holds(&program, BASE),
            knows,
            "{function}"
        );
    }
}

#[test]
fn a_tail_call_is_not_followed_to_where_slots_are_counted_otherwise() {
    // jmp next; next: mov r14d, ecx; ret
    let program = Program {
        is_go: true,
        ..assemble(&["e9 fb 00 00 00", "41 89 ce  c3"])
    };
    assert_eq!(
        describe(program.plan(false).unwrap()),
        ["entry 0", "unfollowed 0"]
    );
}

#[test]
fn an_indirect_tail_call_is_marked() {
    // push rbx; pop rbx; mov rax, [rdi]; jmp [rax]
    assert_sites(&["53  5b  48 8b 07  ff 20"], &["entry 0", "unfollowed 0"]);
}

#[test]
fn locked_and_vex_instructions_get_no_probe() {
    assert_sites(&["f0 48 83 07 01  c3"], &["entry 5!", "exit 5!"]);
    assert_sites(&["c5 f8 77  c3"], &["entry 3!", "exit 3!"]);
}

#[test]
fn data_after_a_call_is_refused() {
    // lea rdi, [rip + 5]; call next; data: c3 c3
    let function = "48 8d 3d 05 00 00 00  e8 f4 00 00 00  c3 c3";
    assert_eq!(sites(&[function, "0f 0b"], true), Err(Refusal::DataInCode));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    /// Opcodes that shape control flow are made common, so that most programs decode.
    #[test]
    fn any_bytes_give_a_refusal_or_sites_that_the_kernel_accepts(
        functions in prop::collection::vec(prop::collection::vec(prop_oneof![
            any::<u8>(),
            0u8..8,
            prop::sample::select(&[0x53, 0x5b, 0x74, 0x90, 0xc3, 0xc9, 0xeb, 0xff, 0xe0, 0x48, 0x8d][..]),
        ], 1..60), 1..3),
    ) {
        let program = Program::new(&functions);
        let Ok(plan) = program.plan(true) else { return Ok(()) };
        prop_assert!(matches!(plan.probes[0].role, Role::Entry | Role::EntryAndReturn));
        for probe in plan.probes {
            let instruction = arch::decode(&program, probe.at.address).unwrap();
            prop_assert_eq!(instruction.probe, Some(probe.at.kind));
        }
    }
}
