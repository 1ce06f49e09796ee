//! The supervisor's line to the collector.

use std::{collections::BTreeSet, sync::Arc};

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tracer_common::Call;

use crate::{
    collect::Update,
    resolve::{Image, Pattern},
};

/// What the supervisor sends.
pub enum Message {
    /// The probes are live, since this time on the kernel's clock.
    Attached {
        started: u64,
        functions: usize,
        probes: usize,
    },
    /// News for the collector.
    Update(Box<Update>),
    /// A call that the supervisor took out of the kernel's table.
    Call(Box<Call>),
    /// What the process with this id in records, and this pid, has loaded by now, unless it has gone.
    Image(u32, u32, Option<Arc<Image>>),
    /// These addresses of a process have probes.
    Sites(Arc<Image>, Vec<u64>),
    /// The probes are coming off, and the rings hold all that they ever will. Each pattern comes
    /// with the ids of its functions.
    Finished(Vec<(Pattern, BTreeSet<u16>)>),
}

/// The sending end. It never blocks, so a stalled collector cannot hold up the budget.
#[derive(Clone)]
pub struct Outbox(UnboundedSender<Message>);

impl Outbox {
    pub fn new() -> (Self, UnboundedReceiver<Message>) {
        let (sender, receiver) = unbounded_channel();
        (Self(sender), receiver)
    }

    /// If the collector is gone, the supervisor is about to be told to stop.
    pub fn send(&self, message: Message) {
        let _ = self.0.send(message);
    }

    pub fn update(&self, update: Update) {
        self.send(Message::Update(update.into()));
    }

    pub fn note(&self, note: impl Into<String>) {
        self.update(Update::Note(note.into()));
    }
}
