//! A site as the planner chose it, and its translation for the BPF program.

use std::fmt;

use tracer_common::{Arrive, HitKind, Leave, Operand, Site, SiteFlags, Step};

use super::{
    arch,
    code::Code,
    instruction::{Flow, Instruction, Relative},
};
use crate::target::Process;

/// Why a site is where it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Why {
    /// The first instruction of the entry block that the kernel emulates.
    FirstEmulated,
    /// The entry block has none in reach.
    NoEmulatedEntry,
    /// The kernel refuses the earlier instructions, which do real work.
    FirstAccepted,
    /// A Go prologue can run twice.
    PastStackCheck,
    /// The instruction itself is emulated.
    Emulated,
    /// An emulated instruction before an epilogue.
    LeadsToExit,
    /// Arguments are read, so nothing may come before it.
    BeforeArguments,
    /// A call, or the nearest place after one.
    AroundCall,
    /// None leads to this exit.
    NoEmulatedExit,
}

impl fmt::Display for Why {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::FirstEmulated => "the first instruction that the kernel emulates",
            Self::NoEmulatedEntry => "single-stepped: no emulated instruction before real work",
            Self::FirstAccepted => "the first that the kernel accepts; earlier ones go unmeasured",
            Self::PastStackCheck => "past the stack check, which can run twice",
            Self::Emulated => "the kernel emulates it",
            Self::LeadsToExit => "emulated, and only register moves follow",
            Self::BeforeArguments => "before anything can change the arguments",
            Self::AroundCall => "as near to the callee as is cheap",
            Self::NoEmulatedExit => "single-stepped: no emulated instruction leads here",
        })
    }
}

/// A probed instruction, and how the call's slot is found from there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    /// Its address in the process.
    pub address: u64,
    /// Emulated or single-stepped.
    pub kind: HitKind,
    /// For a conditional branch, the outcome that counts. Without one, both do.
    pub taken: Option<bool>,
    /// The reason for this choice.
    pub why: Why,
    taken_when: u32,
    step: Step,
}

impl Position {
    /// `None` if the instruction cannot be probed.
    pub(super) fn new(
        instruction: &Instruction,
        taken: Option<bool>,
        slot: Relative,
        skipped: usize,
        why: Why,
    ) -> Option<Self> {
        let taken_when = match instruction.flow {
            Flow::Branch {
                taken_when: None, ..
            } if taken.is_some() => return None,
            Flow::Branch { taken_when, .. } => taken_when.unwrap_or(0),
            _ => 0,
        };
        let (offset, skipped) = (slot.offset.try_into().ok()?, skipped.try_into().ok()?);
        let step = Step {
            offset,
            base: slot.base,
            skipped,
            padding: [0; 2],
        };
        Some(Self {
            address: instruction.address,
            kind: instruction.probe?,
            taken,
            why,
            taken_when,
            step,
        })
    }

    /// Whether the process has the file's instruction here, apart from another tracer's breakpoint.
    pub fn is_intact(&self, code: &dyn Code, process: &Process) -> bool {
        let length = arch::decode(code, self.address).map_or(0, |it| it.length.into());
        let mut memory = vec![0; length];
        // A process that has just exited has nothing to lose.
        process.read(self.address, &mut memory).is_err()
            || code.code(self.address).is_some_and(|file| {
                let from = if memory.starts_with(arch::BREAKPOINT) {
                    arch::BREAKPOINT.len()
                } else {
                    0
                };
                file.get(from..length) == memory.get(from..)
            })
    }

    pub(super) fn is_emulated(&self) -> bool {
        self.kind == HitKind::EMULATED
    }
}

/// What a counted call adds to, by the bits of the counters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// One each.
    pub calls: u16,
    /// The product of the arguments in `size`.
    pub bytes: u16,
    /// The places of up to two arguments.
    pub size: &'static [usize],
}

/// What a site is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A call begins, and exit sites end it.
    Entry,
    /// A call begins, and a return probe ends it.
    EntryAndReturn,
    /// Calls return.
    Exit,
    /// Calls go on in a function whose exits are probed.
    TailCall,
    /// Calls go on in closed code, and a return probe ends them.
    TailCallAndReturn,
    /// Calls go on where no probe can follow.
    Unfollowed,
    /// The start of a tail call's target, which tells a tail call from a direct one.
    Arrival,
    /// A jump or call to an entry of the same function, which begins no new call.
    Repeat,
    /// A jump or call to a counted function, on behalf of a call that has been counted.
    Counted,
    /// The function calls another, which the operand finds.
    Phase(Operand),
    /// That one has returned.
    PhaseEnd,
    /// A call is only counted.
    Count(Tally),
    /// The thread changes fibers.
    Switch,
    /// The list of loaded objects changes.
    Loader,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Entry => "entry",
            Self::EntryAndReturn => "entry+return",
            Self::Exit => "exit",
            Self::TailCall => "tail call",
            Self::TailCallAndReturn => "tail+return",
            Self::Unfollowed => "unfollowed",
            Self::Arrival => "tail target",
            Self::Repeat | Self::Counted => "same call",
            Self::Phase(_) => "callee",
            Self::PhaseEnd => "callee done",
            Self::Count(_) => "count",
            Self::Switch => "fiber switch",
            Self::Loader => "loader",
        })
    }
}

/// One role at one position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Probe {
    /// What it is for.
    pub role: Role,
    /// Where it is.
    pub at: Position,
}

impl Probe {
    /// What a hit costs on a typical virtual machine, in nanoseconds. Plans are compared by this;
    /// a trace measures the real costs.
    pub fn typical_cost(&self) -> u32 {
        let trap = if self.at.is_emulated() { 400 } else { 4500 };
        let returns = matches!(self.role, Role::EntryAndReturn | Role::TailCallAndReturn);
        trap + if returns { 300 } else { 0 }
    }

    /// Adds this role to the site at its address. `function` is the one that it was planned for.
    pub fn add_to(&self, site: &mut Site, function: u16) {
        let (arrive, leave, flags) = match self.role {
            Role::Entry => (Arrive::BARRIER | Arrive::OPEN, Leave(0), SiteFlags(0)),
            Role::EntryAndReturn => (Arrive::OPEN, Leave(0), SiteFlags::RETURNS_OWN),
            Role::Arrival => (Arrive::BARRIER, Leave(0), SiteFlags(0)),
            Role::Exit => (Arrive(0), Leave::EXIT, SiteFlags(0)),
            Role::TailCall => (Arrive(0), Leave::HAND_OVER, SiteFlags(0)),
            Role::TailCallAndReturn => (Arrive(0), Leave::HAND_OVER, SiteFlags::RETURNS_SLOT),
            Role::Unfollowed => (Arrive(0), Leave::UNFOLLOWED, SiteFlags(0)),
            Role::Repeat => (Arrive(0), Leave::REPEAT, SiteFlags(0)),
            Role::Counted => (Arrive(0), Leave::COUNTED, SiteFlags(0)),
            Role::Phase(callee) => {
                (site.function, site.callee, site.phase_at) = (function, callee, self.at.step);
                (Arrive(0), Leave(0), SiteFlags::BEGINS_PHASE)
            }
            Role::PhaseEnd => {
                site.phase_at = self.at.step;
                (Arrive(0), Leave(0), SiteFlags::ENDS_PHASE)
            }
            Role::Count(tally) => {
                (site.tallies, site.sums) = (site.tallies | tally.calls, site.sums | tally.bytes);
                for (factor, &index) in site.size.iter_mut().zip(tally.size) {
                    *factor = arch::argument(index).unwrap_or_default();
                }
                (Arrive::COUNT, Leave(0), SiteFlags(0))
            }
            Role::Switch => (Arrive(0), Leave(0), SiteFlags::SWITCH),
            Role::Loader => (Arrive(0), Leave(0), SiteFlags::LOADER),
        };
        (site.kind, site.taken_when) = (self.at.kind, self.at.taken_when);
        site.flags |= flags;
        if arrive.has(Arrive::OPEN) {
            site.function = function;
        }
        for (side, taken) in site.sides.iter_mut().zip([false, true]) {
            if self.at.taken.is_some_and(|only| only != taken) {
                continue;
            }
            if arrive != Arrive(0) {
                (side.arrive, side.arrive_at) = (side.arrive | arrive, self.at.step);
            }
            if leave != Leave(0) {
                (side.leave, side.leave_at) = (side.leave | leave, self.at.step);
            }
            if leave.has(Leave::REPEAT) {
                side.repeats = function;
            }
        }
    }
}
