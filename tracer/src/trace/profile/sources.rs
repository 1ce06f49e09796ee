//! Adds inlined frames, source lines and instructions to a profile, so that its recording needs no binary.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    sync::Arc,
};

use indexmap::IndexSet;

use super::stacks::{Placed, Stacks};
use crate::{
    collect::profile::{Instruction, Location, ProfileUpdate, SourceFrame, Sources, Stack},
    plan::{listing, plt_slot},
    resolve::{Image, InlineFrame, Pattern},
};

/// Instructions are kept for this many of the hottest functions, and as many traced ones.
const HOTTEST: usize = 12;
/// And for at most this many that were asked for.
const MAX_ASKED: usize = 200;
const MAX_INSTRUCTIONS: usize = 1 << 16;

/// An address in a process, of which debug information is asked.
type Question<'a> = (&'a Arc<Image>, u64);

/// The instructions of one symbol.
struct Listing<'a> {
    symbol: u32,
    image: &'a Arc<Image>,
    start: u64,
    /// Each one's address and text.
    lines: Vec<(u64, String)>,
}

impl<'a> Listing<'a> {
    fn of(stacks: &'a Stacks, symbol: u32) -> Option<Self> {
        let (image, range) = stacks.symbols[symbol as usize].code.as_ref()?;
        let lines = listing(&**image, range.clone(), |it| name_target(image, range, it));
        Some(Self {
            symbol,
            image,
            start: range.start,
            lines: lines.take(MAX_INSTRUCTIONS).collect(),
        })
    }

    fn questions(&self) -> impl Iterator<Item = Question<'a>> {
        self.lines.iter().map(|(address, _)| (self.image, *address))
    }

    /// Takes one answer for each of its questions.
    fn into_update(self, answers: impl Iterator<Item = Vec<InlineFrame>>) -> ProfileUpdate {
        let lines = self.lines.into_iter().zip(answers);
        let code = lines.map(|((address, text), mut frames)| Instruction {
            offset: (address - self.start) as u32,
            text,
            line: frames.pop().and_then(|it| it.line),
            inlined_line: frames.into_iter().next().and_then(|it| it.line),
        });
        ProfileUpdate::Code(self.symbol, code.collect())
    }
}

/// The last updates of a profile.
pub fn describe(stacks: &Stacks, annotate: &[Pattern]) -> Vec<ProfileUpdate> {
    let (mut locations, mut heat) = (BTreeSet::new(), BTreeMap::<u32, u64>::new());
    for node in stacks.nodes.iter().filter(|it| it.is_reported) {
        let Stack(_, location) = node.stack;
        let Location(symbol, _) = stacks.locations[location as usize];
        locations.insert(location);
        *heat.entry(symbol).or_default() += node.samples;
    }
    let symbols = listed(stacks, heat, annotate).into_iter();
    let listings = Vec::from_iter(symbols.filter_map(|it| Listing::of(stacks, it)));
    let question = |id: u32| {
        let Location(symbol, offset) = stacks.locations[id as usize];
        let (image, range) = stacks.symbols[symbol as usize].code.as_ref()?;
        Some((id, (image, range.start + u64::from(offset))))
    };
    let (locations, mut questions): (Vec<_>, Vec<_>) =
        locations.into_iter().filter_map(question).unzip();
    questions.extend(listings.iter().flat_map(Listing::questions));

    let mut answers = inline_frames(&questions).into_iter();
    let sources = number_texts(locations.into_iter().zip(&mut answers));
    let mut updates = vec![ProfileUpdate::Sources(sources)];
    updates.extend(listings.into_iter().map(|it| it.into_update(&mut answers)));
    updates
}

/// The frames of each location, with every name and file given once.
fn number_texts(locations: impl Iterator<Item = (u32, Vec<InlineFrame>)>) -> Sources {
    let mut texts = IndexSet::new();
    let mut number = |text: String| texts.insert_full(text).0 as u32;
    let mut frame = |InlineFrame { function, line }| {
        let (file, line) = line.map_or((String::new(), 0), |it| (it.file, it.line));
        SourceFrame(number(function), number(file), line)
    };
    let frames = locations
        .filter(|(_, frames)| !frames.is_empty())
        .map(|(id, frames)| (id, frames.into_iter().rev().map(&mut frame).collect()))
        .collect();
    let texts = texts.into_iter().collect();
    Sources { texts, frames }
}

/// The symbols whose instructions are kept. `heat` has the samples that end in each.
fn listed(stacks: &Stacks, heat: BTreeMap<u32, u64>, annotate: &[Pattern]) -> BTreeSet<u32> {
    let mut ranked = Vec::from_iter(heat);
    ranked.sort_by_key(|&(_, samples)| Reverse(samples));
    let first = |count, is_wanted: &dyn Fn(&Placed) -> bool| {
        let ids = ranked.iter().map(|it| it.0);
        Vec::from_iter(
            ids.filter(|&it| is_wanted(&stacks.symbols[it as usize]))
                .take(count),
        )
    };
    let is_asked = |it: &Placed| {
        (annotate.iter()).any(|name| name.names(&it.symbol.object, &it.symbol.symbol))
    };
    let sets = [
        first(HOTTEST, &|it| it.code.is_some()),
        first(HOTTEST, &|it| it.symbol.function != 0),
        first(MAX_ASKED, &is_asked),
    ];
    sets.into_iter().flatten().collect()
}

fn name_target(image: &Image, own: &Range<u64>, target: u64) -> Option<String> {
    if own.contains(&target) {
        return Some(format!("+{:#x}", target - own.start));
    }
    let slot = image
        .is_plt(target)
        .then(|| plt_slot(image, target))
        .flatten();
    let bound = slot.and_then(|it| image.process()?.read_u64(it));
    image.owner(bound.unwrap_or(target)).map(|it| it.name)
}

/// Asks each image once, since every question walks its debug information anew.
fn inline_frames(questions: &[Question]) -> Vec<Vec<InlineFrame>> {
    let image = |index: usize| Arc::as_ptr(questions[index].0);
    let mut order = Vec::from_iter(0..questions.len());
    order.sort_by_key(|&it| image(it));
    let mut answers = vec![Vec::new(); questions.len()];
    for share in order.chunk_by(|&a, &b| image(a) == image(b)) {
        let addresses = Vec::from_iter(share.iter().map(|&it| questions[it].1));
        for (&index, frames) in share
            .iter()
            .zip(questions[share[0]].0.inline_frames(&addresses))
        {
            answers[index] = frames;
        }
    }
    answers
}
