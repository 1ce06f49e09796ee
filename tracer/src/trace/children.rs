//! Finds the children that traced processes have forked.

use std::{collections::BTreeSet, sync::Arc};

use tracer_common::MAX_PROCESSES;

use super::{
    family::refuse_debugged,
    probes::{Probes, key_of},
};
use crate::target::{Process, select};

/// Remembers the processes that have been looked at, so that a fork costs a look at few.
#[derive(Default)]
pub struct Children(BTreeSet<u32>);

impl Children {
    /// Gives each new child of a traced process its parent's probes, and returns their keys.
    pub fn adopt(&mut self, probes: &mut Probes) -> Vec<u32> {
        let known = std::mem::replace(&mut self.0, select::all());
        let mut strangers: Vec<_> = self
            .0
            .difference(&known)
            .filter_map(|&pid| Some((pid, select::parent_of(pid)?)))
            .collect();
        let mut adopted = Vec::new();
        let member = |probes: &Probes, pid| {
            probes
                .members
                .iter()
                .find(|(_, it)| it.process.pid() == pid)
                .map(|(key, _)| *key)
        };
        strangers.retain(|&(pid, _)| member(probes, pid).is_none() && pid != std::process::id());
        // A child may have had children of its own already.
        while let Some((at, parent)) = (0..)
            .zip(&strangers)
            .find_map(|(at, &(_, parent))| Some((at, member(probes, parent)?)))
        {
            let (pid, _) = strangers.swap_remove(at);
            if probes.members.len() >= MAX_PROCESSES {
                probes.outbox.note(format!("A trace takes {MAX_PROCESSES} processes at once, and further children were left out."));
                break;
            }
            let adopt = |probes: &mut Probes| -> anyhow::Result<u32> {
                let process = Arc::new(Process::open(pid)?);
                refuse_debugged(&process)?;
                let key = key_of(&process, probes.ids_differ)?;
                probes.inherit(key, process, parent).map(|()| key)
            };
            match adopt(probes) {
                Ok(key) => adopted.push(key),
                Err(error) => log::info!("not following process {pid}: {error:#}"),
            }
        }
        adopted
    }
}
