//! Brings together the rows that stand for one function in several traces.

use std::collections::HashMap;

use indexmap::IndexMap;

use super::{
    collector::{Collector, Group},
    distribution::Mixture,
    estimate::Estimate,
    row::Row,
    tail::Ranking,
    update::FunctionInfo,
    view::Split,
};

/// One trace's share of a function.
#[derive(Clone, Copy, Debug)]
pub struct Part<'a> {
    /// The trace.
    pub collector: &'a Collector,
    /// The function's id there.
    pub id: u16,
    /// Its calls.
    pub row: &'a Row,
}

/// One row of a report.
#[derive(Clone, Debug)]
pub struct Merged<'a> {
    /// The function, as the first trace knows it.
    pub info: &'a FunctionInfo,
    /// What its calls have in common.
    pub group: Option<&'a Group>,
    /// Never empty.
    pub parts: Vec<Part<'a>>,
}

impl<'a> Merged<'a> {
    /// The rows of all traces. Functions go by their names, since builds move them, and namesakes
    /// within a trace by their order.
    pub fn all(collectors: impl IntoIterator<Item = &'a Collector>) -> Vec<Self> {
        let mut rows = IndexMap::new();
        for collector in collectors {
            let mut namesakes = HashMap::<_, usize>::new();
            for (&id, info) in collector
                .functions
                .iter()
                .filter(|(_, info)| collector.view.shows(info))
            {
                let name = (&info.name, &info.signature);
                let order = *namesakes
                    .entry(name)
                    .and_modify(|count| *count += 1)
                    .or_default();
                for (group, row) in collector.rows(id) {
                    // A caller's id means nothing outside its trace.
                    let key =
                        group.map(|it| (&it.name, Some(it.id).filter(|_| it.by != Split::Caller)));
                    let merged = rows.entry((name, order, key)).or_insert(Self {
                        info,
                        group,
                        parts: Vec::new(),
                    });
                    merged.parts.push(Part { collector, id, row });
                }
            }
        }
        rows.into_values().collect()
    }

    /// The sum of a figure over the traces.
    pub fn sum<T: std::iter::Sum>(&self, each: impl Fn(&Part) -> T) -> T {
        self.parts.iter().map(each).sum()
    }

    /// All calls that left a record or were made while the probes were off.
    pub fn total(&self) -> Estimate {
        let mut total = Estimate::default();
        self.parts.iter().for_each(|part| total += part.row.total());
        total
    }

    /// Whether the budget ever took its probes off.
    pub fn was_sampled(&self) -> bool {
        self.parts.iter().any(|part| part.row.was_sampled())
    }

    /// One metric's values over all calls.
    pub fn mixture(&self, metric: &str) -> Mixture<'a> {
        let mixtures = self
            .parts
            .iter()
            .filter_map(|part| Some(part.row.mixture(part.collector.metric(metric)?)));
        Mixture(mixtures.flat_map(|mixture| mixture.0).collect())
    }

    /// One metric's values by the calls' wall times.
    pub fn ranking(&self, metric: &str) -> Ranking<'a> {
        let of = |part: &Part<'a>| {
            part.row
                .bands()
                .map(|(weight, bands)| (weight, bands, part.collector.metric(metric)))
        };
        Ranking(self.parts.iter().flat_map(of).collect())
    }
}
