//! The figures of a profile: call trees, the hottest functions and annotated instructions.

mod annotation;
pub mod changes;
pub mod export;
pub mod text;
mod tree;

use indexmap::IndexMap;
use serde::Serialize;

use self::tree::Tree;
pub use self::{annotation::Annotation, tree::Node};
use super::tail::{LEAST_CALLS, SLOW, TYPICAL};
use crate::{
    collect::{
        Collector, Merged, Ranking, band_of,
        profile::{Frame, INCOMPLETE, SAMPLE_NS, Sampled, Weight},
    },
    metric::{BUILT_IN, WALL_TIME},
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

/// One profile as it is gathered.
struct Subject<'a> {
    sampled: &'a Sampled,
    tree: Tree<'a>,
    complete: f64,
}

/// The stacks of a trace's samples in the functions that its view shows, each once.
fn shown(collector: &Collector) -> impl Iterator<Item = (u32, Weight)> {
    let profile = &collector.profile;
    let is_shown = |id| (collector.functions.get(&id)).is_some_and(|it| collector.view.shows(it));
    let all = profile.weights.range(..(Some((0, 0)), 0));
    all.map(|(&(_, stack), &weight)| (stack, weight))
        .filter(move |&(stack, _)| {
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

/// By band, the part of a function's calls that is typical, and the part that is slow.
fn parts(rows: &[Merged], name: (&str, &str)) -> [Vec<f64>; 2] {
    let own = || {
        rows.iter()
            .filter(|it| (&*it.info.name, &*it.info.signature) == name)
    };
    let calls: u64 = own()
        .map(|it| it.mixture(BUILT_IN[WALL_TIME]).samples())
        .sum();
    let bands = own()
        .filter(|_| calls >= LEAST_CALLS)
        .flat_map(|it| it.ranking(BUILT_IN[WALL_TIME]).0);
    let ranking = Ranking(bands.collect());
    let [mut typical, mut slow] = [TYPICAL, SLOW].map(|shares| ranking.parts_among(shares));
    // A sample makes its own call longer, which must not move that out of the typical ones.
    let first = typical.iter().position(|&part| part > 0.0);
    if let Some((first, longest)) = first.zip(ranking.mean_among(TYPICAL.end - 0.01..TYPICAL.end)) {
        for band in first..typical.len().min(band_of((longest + SAMPLE_NS) as u64) + 1) {
            (typical[band], slow[band]) = (1.0, 0.0);
        }
    }
    [typical, slow]
}

impl ProfileReport {
    /// The profiles of some traces together, the one with the most samples first.
    pub fn all(collectors: &[&Collector]) -> Vec<Self> {
        let rows = Merged::all(collectors.iter().copied());
        let mut subjects = IndexMap::new();
        for &collector in collectors {
            let Some(sampled) = &collector.profile.sampled else {
                continue;
            };
            let name_of = |id| {
                let info = collector
                    .functions
                    .get(&id)
                    .filter(|it| collector.view.shows(it));
                info.map(|it| (&*it.name, &*it.signature))
            };
            let mut subject = |name| {
                let entry = subjects.entry((name, &sampled.event));
                let index = entry.index();
                entry.or_insert_with(|| Subject {
                    sampled,
                    tree: Tree::default(),
                    complete: 0.0,
                });
                index
            };
            let whole = sampled.is_whole.then(|| (0, subject(None)));
            let traced = collector
                .functions
                .keys()
                .filter_map(|&id| Some((id, name_of(id)?)));
            let places: IndexMap<_, _> = traced
                .map(|(id, name)| (id, subject(Some(name))))
                .chain(whole)
                .collect();
            let mut bands = IndexMap::new();
            for (&(within, stack), &weight) in &collector.profile.weights {
                if let Some((id, band)) = within {
                    let Some(name) = name_of(id) else { continue };
                    let parts = bands.entry(id).or_insert_with(|| parts(&rows, name));
                    let [typical, slow] = parts.each_ref().map(|it| {
                        let part = it.get(usize::from(band)).unwrap_or(&0.0);
                        Weight {
                            samples: weight.samples * part,
                            events: weight.events * part,
                        }
                    });
                    let weights = [Weight::default(), typical, slow];
                    subjects[places[&id]]
                        .tree
                        .add(&frames(collector, stack, id), weights);
                    continue;
                }
                let locations = collector.profile.locations(stack);
                let is_complete = locations.first().is_some_and(|it| it.2.name != INCOMPLETE);
                let mut seen = Vec::new();
                for id in locations.iter().map(|it| it.2.function) {
                    let Some(&place) = places.get(&id).filter(|it| !seen.contains(*it)) else {
                        continue;
                    };
                    seen.push(place);
                    let weights = [weight, Weight::default(), Weight::default()];
                    subjects[place]
                        .tree
                        .add(&frames(collector, stack, id), weights);
                    subjects[place].complete += if is_complete { weight.samples } else { 0.0 };
                }
            }
        }
        let lost = collectors
            .iter()
            .fold(0, |sum, it| it.profile.known.lost.saturating_add(sum));
        let mut reports = Vec::from_iter(
            subjects
                .into_iter()
                .map(|((name, _), it)| Self::of(name, it, lost)),
        );
        reports.sort_by_key(|it| std::cmp::Reverse(it.samples));
        // One empty profile is enough to say that there are no samples.
        reports.truncate(reports.partition_point(|it| it.samples > 0).max(1));
        reports
    }

    fn of(name: Option<(&str, &str)>, subject: Subject, lost: u64) -> Self {
        let [all, typical, slow] = subject.tree.totals().map(|it| it.samples);
        let is_contrasted = typical.min(slow) >= LEAST_SAMPLES;
        Self {
            function: name.map(|it| it.0.into()),
            signature: name.unwrap_or_default().1.into(),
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
