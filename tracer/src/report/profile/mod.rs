//! The figures of a profile: call trees, the hottest functions and annotated instructions.

mod annotation;
pub mod changes;
pub mod export;
mod proto;
mod subject;
pub mod text;
mod tree;

use serde::Serialize;

use self::subject::Subject;
pub use self::{annotation::Annotation, tree::Node};
use crate::collect::{
    Collector,
    profile::{Frame, Weight},
};

/// With fewer samples, the slow or the typical calls get no shares.
const LEAST_SAMPLES: f64 = 10.0;

/// The profile of one traced function, or of whole processes.
#[derive(Debug, Serialize)]
pub struct ProfileReport {
    /// The traced function's name, unless it is of whole processes.
    pub function: Option<String>,
    /// Its parameters.
    #[serde(skip)]
    signature: String,
    /// What was sampled.
    pub event: String,
    /// The most samples in a second of one thread's running.
    pub rate: u64,
    /// The samples in it.
    pub samples: u64,
    /// Those whose stack reaches their thread's first function.
    pub complete: u64,
    /// The samples of the whole trace that found a buffer full.
    pub lost: u64,
    /// The samples in the typical calls and in the slowest 1%, if both have enough.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub contrasted: Option<[u64; 2]>,
    /// Each node comes before its callees, and the larger of two callees first.
    pub tree: Vec<Node>,
    /// Each source function, wherever it was called from, by its own share.
    pub hottest: Vec<Hot>,
}

/// A source function's part in a profile.
#[derive(Debug, Serialize)]
pub struct Hot {
    /// Qualified, without parameters.
    pub name: String,
    /// The share of the samples in it and its callees.
    pub children: f64,
    /// The share in its own code.
    #[serde(rename = "self")]
    pub own: f64,
}

/// The stacks of a trace's samples in the functions that its view shows, each once.
fn shown(collector: &Collector) -> impl Iterator<Item = (u32, Weight)> {
    let profile = &collector.profile;
    let is_shown = |id| (collector.functions.get(&id)).is_some_and(|it| collector.view.shows(it));
    profile.samples().filter(move |&(stack, _)| {
        collector.view.functions.is_empty()
            || profile
                .locations(stack)
                .iter()
                .any(|it| is_shown(it.2.function))
    })
}

/// A stack's frames, from the outermost one of `function`, or all of them for zero.
fn frames(collector: &Collector, stack: u32, function: u16) -> Vec<Frame<'_>> {
    let profile = &collector.profile;
    (profile.locations(stack).into_iter())
        .skip_while(|(.., symbol)| function != 0 && symbol.function != function)
        .flat_map(|(location, _, symbol)| profile.frames(location, symbol))
        .collect()
}

impl ProfileReport {
    /// The profiles of some traces together, the one with the most samples first.
    pub fn all(collectors: &[&Collector]) -> Vec<Self> {
        let lost = collectors.iter().map(|it| it.profile.known.lost);
        let lost = lost.fold(0, u64::saturating_add);
        let subjects = subject::gather(collectors);
        let mut reports = Vec::from_iter(subjects.map(|it| Self::of(it, lost)));
        reports.sort_by_key(|it| std::cmp::Reverse(it.samples));
        // One empty profile is enough to say that there are no samples.
        reports.truncate(reports.partition_point(|it| it.samples > 0).max(1));
        reports
    }

    fn of(subject: Subject, lost: u64) -> Self {
        let [all, typical, slow] = subject.tree.totals().map(|it| it.samples);
        let is_contrasted = typical.min(slow) >= LEAST_SAMPLES;
        Self {
            function: subject.name.map(|(name, _)| name.into()),
            signature: subject.name.map_or("", |(_, signature)| signature).into(),
            event: subject.sampled.event.clone(),
            rate: subject.sampled.rate,
            samples: all as u64,
            complete: subject.complete as u64,
            lost,
            contrasted: is_contrasted.then(|| [typical, slow].map(|it| it.round() as u64)),
            tree: subject.tree.nodes(is_contrasted),
            hottest: subject.tree.hottest(),
        }
    }
}
