//! Accounts for calls whose end no probe will see.

use bytemuck::Zeroable;
use tracer_common::{Call, Frame, GO_STACK_TOP, Outcome, Thread};

use super::{outbox::Message, probes::Probes};
use crate::{
    attach::{OpenCall, now},
    target::{Process, ThreadState},
};

/// A stack pointer this near above a slot is on the same stack.
const STACK_REACH: u64 = 8 << 20;

impl Probes {
    /// Whether calls may move between threads, or wait on a stack that no thread is on.
    pub fn has_fibers(&self) -> bool {
        self.kernel.shared().control.switches_seen.get() != 0
    }

    /// The thread on which a call began, by the id that system calls take.
    pub fn thread_of(&self, frame: &Frame) -> Option<u32> {
        let process = &self.members.get(&frame.pid)?.process;
        if self.ids_differ {
            process.outer_tid(frame.tid)
        } else {
            Some(frame.tid)
        }
    }

    /// Whether a call has left unseen: its thread has ended, or its slot has been popped or reused.
    pub fn has_left(&self, frame: &Frame) -> bool {
        let Some(member) = self.members.get(&frame.pid) else {
            return true;
        };
        let process = &member.process;
        let thread = self
            .thread_of(frame)
            .map_or(ThreadState::Gone, |tid| process.thread(tid));
        let popped = match thread {
            _ if frame.closed == 0 && (frame.goroutine != 0 || self.has_fibers()) => false,
            ThreadState::Gone => true,
            ThreadState::Blocked { stack, .. } => {
                (frame.slot + 8..frame.slot + STACK_REACH).contains(&stack)
            }
            ThreadState::Running => false,
        };
        popped || process.has_exited() || frame.is_phase == 0 && is_overwritten(process, frame)
    }

    /// Takes calls out of the kernel's table. Those that have not left are given `outcome`.
    pub fn settle(&self, calls: impl IntoIterator<Item = OpenCall>, outcome: Outcome) {
        let mut threads = None;
        for call in calls {
            let outcome = if outcome == Outcome::UNWOUND || self.has_left(&call.frame) {
                Outcome::UNWOUND
            } else {
                outcome
            };
            if !self.kernel.take(&call) {
                continue;
            }
            let mut record = Call::zeroed();
            record.describe(&call.frame, outcome);
            if outcome == Outcome::IN_FLIGHT {
                let threads: &Vec<Thread> = threads.get_or_insert_with(|| self.kernel.threads());
                self.cost_so_far(&call.frame, threads, &mut record);
            }
            self.outbox.send(Message::Call(record.into()));
        }
    }

    fn cost_so_far(&self, frame: &Frame, threads: &[Thread], record: &mut Call) {
        (record.cost, record.cost.wall_time) = (frame.start, now());
        if let Some(thread) = threads
            .iter()
            .find(|thread| thread.born == frame.thread && thread.tid == frame.tid)
        {
            record.cost.cpu_time = thread.usage_at(record.cost.wall_time, 0).cpu_time;
            (record.cost.switches, record.cost.migrations) = (thread.switches, thread.migrations);
            record.cost.hits = thread.hits;
            record.cost.preempted_time = thread.preempted_time;
            record.valid = thread.validity(frame, &self.kernel.shared().control, 0);
        }
        record.cost.subtract(&frame.start, 0);
    }
}

fn is_overwritten(process: &Process, frame: &Frame) -> bool {
    let slot = match frame.goroutine {
        0 => Some(frame.slot),
        goroutine => process
            .read_u64(goroutine + GO_STACK_TOP)
            .map(|top| top.wrapping_sub(frame.slot)),
    };
    // A return probe puts the address of the kernel's page there, which starts with its trampoline.
    let is_trampoline = |word: u64| word.is_multiple_of(4096) && process.probe_page() == Some(word);
    let is_intact = |word| word == frame.caller || frame.caller == 0 || is_trampoline(word);
    cfg!(target_arch = "x86_64")
        && !slot
            .and_then(|slot| process.read_u64(slot))
            .is_some_and(is_intact)
}
