//! Sorts calls into rows.

use std::collections::BTreeMap;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

use super::{
    contention::Contention,
    profile::Profile,
    row::Row,
    sink::Sink,
    update::{FunctionInfo, Resident, Setup, Summary, Update},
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
    /// The names of callers, by id.
    pub places: BTreeMap<u32, String>,
    /// What a reader of the report should know.
    pub notes: Vec<String>,
    /// The latest state of the whole trace.
    pub summary: Summary,
    /// By function, the threads that were in it all along.
    pub residents: BTreeMap<u16, Vec<Resident>>,
    /// The samples of `--profile`.
    pub profile: Profile,
    /// What a search for contention found.
    pub contention: Option<Contention>,
    rows: Vec<Row>,
    /// The functions that have run inside each.
    children: FxHashMap<u16, FxHashSet<u16>>,
    groups: BTreeMap<(u16, u64), (Group, Row)>,
}

impl Collector {
    /// An empty one.
    pub fn new(view: View) -> Self {
        Self {
            view,
            ..Self::default()
        }
    }

    /// Forgets the calls so far, and keeps what is known of the trace.
    pub fn forget_calls(&mut self) {
        self.rows.fill_with(Row::default);
        self.groups.clear();
        self.profile.forget_samples();
    }

    /// The nanoseconds of the trace that its view takes in.
    pub fn duration(&self) -> u64 {
        let span = self.view.clip(0..self.summary.duration);
        span.end - span.start
    }

    /// The place of a metric among a sample's values.
    pub fn metric(&self, name: &str) -> Option<usize> {
        self.setup.metrics.iter().position(|it| it.name == name)
    }

    /// The name of a sample's caller.
    pub fn caller(&self, sample: &Sample) -> Option<&str> {
        self.places.get(&sample.caller).map(String::as_str)
    }

    /// Counts one call.
    #[inline]
    fn add(&mut self, sample: &Sample) {
        if !self.view.admits(sample) {
            return;
        }
        let (metrics, plots) = (self.setup.metrics.len(), self.view.plots);
        if sample.parent != 0 && self.view.split.is_none() {
            self.children
                .entry(sample.parent)
                .or_default()
                .insert(sample.function);
        }
        match self.view.split {
            None => self.row_mut(sample.function).add(sample, metrics, plots),
            // A phase does not know its call's caller, and may end on another CPU.
            Some(Split::Caller | Split::Cpu) if sample.is_phase => {}
            Some(split) => self.split_row(split, sample).add(sample, metrics, plots),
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
                Split::Caller => self.places.get(&sample.caller).cloned().unwrap_or_default(),
            };
        }
        row
    }

    /// Takes in any other news.
    fn apply(&mut self, update: Update) {
        match update {
            Update::Process(pid, name) => drop(self.processes.insert(pid, name)),
            Update::Function(id, info) => {
                self.row_mut(id);
                self.functions.insert(id, info);
            }
            Update::Inlined(id, callers) => {
                self.functions.entry(id).or_default().inlined_into = callers
            }
            Update::Residents(id, mut threads) => {
                threads.retain(|it| self.view.admits_thread(it.tid, || (&it.thread).into()));
                self.residents.insert(id, threads);
            }
            Update::Profile(update) => self.profile.apply(update, &self.view),
            Update::Place(id, name) => drop(self.places.insert(id, name)),
            Update::Period(period)
                if self
                    .view
                    .clip(period.began..period.began.saturating_add(period.duration))
                    .is_empty() => {}
            Update::Period(period) => {
                for &id in &period.functions {
                    self.row_mut(id).close(&period);
                    self.groups
                        .range_mut((id, 0)..=(id, u64::MAX))
                        .for_each(|(_, (_, row))| row.close(&period));
                }
            }
            Update::Contention(found) => self.contention = Some(found),
            Update::Note(note) if self.notes.contains(&note) => {}
            Update::Note(note) => self.notes.push(note),
            Update::Summary(summary) => self.summary = summary,
        }
    }

    /// The functions that have run directly inside `function`, and their rows. None under a split.
    pub fn children_of(&self, function: u16) -> impl Iterator<Item = (&FunctionInfo, &Row)> {
        let ids = self.children.get(&function).into_iter().flatten();
        ids.filter_map(|id| Some((self.functions.get(id)?, &self.rows[usize::from(*id)])))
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

impl Sink for Collector {
    fn setup(&mut self, setup: &Setup) -> Result<()> {
        self.setup = setup.clone();
        Ok(())
    }

    #[inline]
    fn sample(&mut self, sample: &Sample) -> Result<()> {
        self.add(sample);
        Ok(())
    }

    fn update(&mut self, update: &Update) -> Result<()> {
        self.apply(update.clone());
        Ok(())
    }
}
