//! Sorts the samples of some traces into one call tree for each traced function.

use indexmap::IndexMap;

use super::{frames, tree::Tree};
use crate::{
    collect::{
        Collector, Merged, Ranking, band_of,
        profile::{INCOMPLETE, SAMPLE_NS, Sampled, Weight},
    },
    metric::{BUILT_IN, WALL_TIME},
    report::tail::{LEAST_CALLS, SLOW, TYPICAL},
};

/// A function's name and its signature.
type Name<'a> = (&'a str, &'a str);

/// One profile as it is gathered.
pub struct Subject<'a> {
    /// `None` for whole processes.
    pub name: Option<Name<'a>>,
    pub sampled: &'a Sampled,
    pub tree: Tree<'a>,
    /// The samples whose stack reaches their thread's first function.
    pub complete: f64,
}

/// By name and event.
#[derive(Default)]
struct Subjects<'a>(IndexMap<(Option<Name<'a>>, &'a str), Subject<'a>>);

/// The places among the subjects of one trace's functions, by id. Zero stands for whole processes.
type Places = IndexMap<u16, usize>;

/// Traces that sampled the same event in the same function share a subject.
pub fn gather<'a>(collectors: &[&'a Collector]) -> impl Iterator<Item = Subject<'a>> + use<'a> {
    let rows = Merged::all(collectors.iter().copied());
    let mut subjects = Subjects::default();
    for &collector in collectors {
        if let Some(sampled) = &collector.profile.sampled {
            let places = subjects.enrol(collector, sampled);
            subjects.add_samples(collector, &places);
            subjects.add_contrasts(collector, &places, &rows);
        }
    }
    subjects.0.into_values()
}

impl<'a> Subjects<'a> {
    fn enrol(&mut self, collector: &'a Collector, sampled: &'a Sampled) -> Places {
        let mut place = |name| {
            let entry = self.0.entry((name, &sampled.event));
            let place = entry.index();
            entry.or_insert_with(|| Subject {
                name,
                sampled,
                tree: Tree::default(),
                complete: 0.0,
            });
            place
        };
        let mut places = Places::from_iter(sampled.is_whole.then(|| (0, place(None))));
        for (&id, info) in &collector.functions {
            if collector.view.shows(info) {
                places.insert(id, place(Some((&info.name, &info.signature))));
            }
        }
        places
    }

    /// Each sample counts once for every subject on its stack.
    fn add_samples(&mut self, collector: &'a Collector, places: &Places) {
        for (stack, weight) in collector.profile.samples() {
            let locations = collector.profile.locations(stack);
            let is_complete = locations
                .first()
                .is_some_and(|(.., it)| it.name != INCOMPLETE);
            let mut seen = Vec::new();
            for id in locations.iter().map(|(.., symbol)| symbol.function) {
                let Some(&place) = places.get(&id).filter(|it| !seen.contains(*it)) else {
                    continue;
                };
                seen.push(place);
                let subject = &mut self.0[place];
                let weights = [weight, Weight::default(), Weight::default()];
                subject.tree.add(&frames(collector, stack, id), weights);
                if is_complete {
                    subject.complete += weight.samples;
                }
            }
        }
    }

    /// A sample inside a measured call is as typical and as slow as that call.
    fn add_contrasts(&mut self, collector: &'a Collector, places: &Places, rows: &[Merged]) {
        let mut parts_by_place = IndexMap::new();
        for (&(within, stack), &weight) in &collector.profile.weights {
            let Some((id, band)) = within else { continue };
            let Some(&place) = places.get(&id) else {
                continue;
            };
            let subject = &mut self.0[place];
            let Some(name) = subject.name else { continue };
            let parts = parts_by_place
                .entry(place)
                .or_insert_with(|| parts(rows, name));
            let [typical, slow] = parts.each_ref().map(|by_band| {
                let part = by_band.get(usize::from(band)).unwrap_or(&0.0);
                Weight {
                    samples: weight.samples * part,
                    events: weight.events * part,
                }
            });
            let weights = [Weight::default(), typical, slow];
            subject.tree.add(&frames(collector, stack, id), weights);
        }
    }
}

/// By band, the part of a function's calls that is typical, and the part that is slow.
fn parts(rows: &[Merged], name: Name) -> [Vec<f64>; 2] {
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
