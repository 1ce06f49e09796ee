//! Sorts calls into rows.

use std::collections::BTreeMap;

use super::{
    row::Row,
    update::{FunctionInfo, Setup, Summary, Update},
};
use crate::metric::Sample;

/// The state of one trace.
#[derive(Debug)]
pub struct Collector {
    /// What was known before the first call.
    pub setup: Setup,
    /// The traced processes' names, by pid.
    pub processes: BTreeMap<u32, String>,
    /// The functions, by id.
    pub functions: BTreeMap<u16, FunctionInfo>,
    /// What a reader of the report should know.
    pub notes: Vec<String>,
    /// The latest state of the whole trace.
    pub summary: Summary,
    rows: Vec<Row>,
}

impl Collector {
    /// An empty one.
    pub fn new(setup: Setup) -> Self {
        let (processes, functions, notes, summary, rows) = Default::default();
        Self {
            setup,
            processes,
            functions,
            notes,
            summary,
            rows,
        }
    }

    /// Counts one call.
    #[inline]
    pub fn add(&mut self, sample: &Sample) {
        let metrics = self.setup.metrics.len();
        self.row_mut(sample.function).add(sample, metrics);
    }

    /// Takes in any other news.
    pub fn apply(&mut self, update: Update) {
        match update {
            Update::Process(pid, name) => drop(self.processes.insert(pid, name)),
            Update::Function(id, info) => {
                self.row_mut(id);
                self.functions.insert(id, info);
            }
            Update::Period(period) => period
                .functions
                .iter()
                .for_each(|&id| self.row_mut(id).close(&period)),
            Update::Note(note) if self.notes.contains(&note) => {}
            Update::Note(note) => self.notes.push(note),
            Update::Summary(summary) => self.summary = summary,
        }
    }

    /// The calls of one of `functions`.
    pub fn row(&self, function: u16) -> &Row {
        &self.rows[usize::from(function)]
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
