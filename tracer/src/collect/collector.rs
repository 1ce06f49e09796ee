//! Sorts calls into rows.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{
    row::Row,
    update::{FunctionInfo, Setup, Summary, Update},
    view::{Split, View},
};
use crate::metric::Sample;

/// The most rows that a split makes. Later calls share their function's plain row.
const MAX_GROUPS: usize = 4096;

/// What the calls of one row have in common, apart from their function.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Group {
    /// What kind of thing.
    pub by: Split,
    /// Its number.
    pub id: u64,
    /// Its name, if it has one.
    pub name: String,
}

/// The state of one trace.
#[derive(Debug, Default)]
pub struct Collector {
    /// What was known before the first call.
    pub setup: Setup,
    /// Which calls count, and in which rows.
    pub view: View,
    /// The traced processes' names, by pid.
    pub processes: BTreeMap<u32, String>,
    /// The functions, by id.
    pub functions: BTreeMap<u16, FunctionInfo>,
    /// What a reader of the report should know.
    pub notes: Vec<String>,
    /// The latest state of the whole trace.
    pub summary: Summary,
    rows: Vec<Row>,
    groups: BTreeMap<(u16, u64), (Group, Row)>,
}

impl Collector {
    /// An empty one.
    pub fn new(setup: Setup, view: View) -> Self {
        Self {
            setup,
            view,
            ..Self::default()
        }
    }

    /// Counts one call.
    #[inline]
    pub fn add(&mut self, sample: &Sample) {
        if !self.view.admits(sample) {
            return;
        }
        let metrics = self.setup.metrics.len();
        match self.view.split {
            None => self.row_mut(sample.function).add(sample, metrics),
            Some(split) => self.split_row(split, sample).add(sample, metrics),
        }
    }

    fn split_row(&mut self, by: Split, sample: &Sample) -> &mut Row {
        let key @ (_, id) = (sample.function, by.key(sample));
        if self.groups.len() >= MAX_GROUPS && !self.groups.contains_key(&key) {
            return self.row_mut(sample.function);
        }
        let (group, row) = self.groups.entry(key).or_insert_with(|| {
            (
                Group {
                    by,
                    id,
                    name: String::new(),
                },
                Row::default(),
            )
        });
        if group.name.is_empty() {
            group.name = match by {
                Split::Thread => sample.thread_name().into(),
                Split::Process => self.processes.get(&sample.pid).cloned().unwrap_or_default(),
                Split::Cpu => String::new(),
            };
        }
        row
    }

    /// Takes in any other news.
    pub fn apply(&mut self, update: Update) {
        match update {
            Update::Process(pid, name) => drop(self.processes.insert(pid, name)),
            Update::Function(id, info) => {
                self.row_mut(id);
                self.functions.insert(id, info);
            }
            Update::Inlined(id, callers) => {
                self.functions.entry(id).or_default().inlined_into = callers
            }
            Update::Period(period) => {
                for &id in &period.functions {
                    self.row_mut(id).close(&period);
                    self.groups
                        .range_mut((id, 0)..=(id, u64::MAX))
                        .for_each(|(_, (_, row))| row.close(&period));
                }
            }
            Update::Note(note) if self.notes.contains(&note) => {}
            Update::Note(note) => self.notes.push(note),
            Update::Summary(summary) => self.summary = summary,
        }
    }

    /// The rows of one of `functions`: its plain one, and then its groups.
    pub fn rows(&self, function: u16) -> impl Iterator<Item = (Option<&Group>, &Row)> {
        let groups = self.groups.range((function, 0)..=(function, u64::MAX));
        let plain = self.rows.get(usize::from(function)).map(|row| (None, row));
        plain
            .into_iter()
            .chain(groups.map(|(_, (group, row))| (Some(group), row)))
    }

    #[inline]
    fn row_mut(&mut self, function: u16) -> &mut Row {
        let index = usize::from(function);
        if index >= self.rows.len() {
            self.rows.resize_with(index + 1, Row::default);
        }
        &mut self.rows[index]
    }
}
