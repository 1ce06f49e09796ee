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
    collect::profile::{Instruction, Location, ProfileUpdate, SourceFrame, Sources},
    plan::{listing, plt_slot},
    resolve::{Image, InlineFrame, Pattern},
};

/// Instructions are kept for this many of the hottest functions, and as many traced ones.
const HOTTEST: usize = 12;
/// And for at most this many that were asked for.
const MAX_ASKED: usize = 200;
const MAX_INSTRUCTIONS: usize = 1 << 16;

/// The last updates of a profile.
pub fn describe(stacks: &Stacks, annotate: &[Pattern]) -> Vec<ProfileUpdate> {
    let (mut locations, mut heat) = (BTreeSet::new(), BTreeMap::<u32, u64>::new());
    for node in stacks.nodes.iter().filter(|it| it.is_reported) {
        locations.insert(node.stack.1);
        *heat
            .entry(stacks.locations[node.stack.1 as usize].0)
            .or_default() += node.samples;
    }
    let code = |symbol: u32| stacks.symbols[symbol as usize].code.as_ref();
    let listings = Vec::from_iter(listed(stacks, heat, annotate).into_iter().filter_map(
        |symbol| {
            let (image, range) = code(symbol)?;
            let lines = listing(&**image, range.clone(), |it| name_target(image, range, it));
            Some((
                symbol,
                image,
                range.start,
                Vec::from_iter(lines.take(MAX_INSTRUCTIONS)),
            ))
        },
    ));
    let locations = Vec::from_iter(locations.into_iter().filter_map(|id| {
        let Location(symbol, offset) = stacks.locations[id as usize];
        code(symbol).map(|(image, range)| (id, image, range.start + u64::from(offset)))
    }));
    let instructions = listings
        .iter()
        .flat_map(|(_, image, _, lines)| lines.iter().map(|it| (*image, it.0)));
    let questions = locations
        .iter()
        .map(|&(_, image, address)| (image, address));
    let mut answers = inline_frames(&Vec::from_iter(questions.chain(instructions))).into_iter();

    let mut texts = IndexSet::new();
    let mut number = |text: String| texts.insert_full(text).0 as u32;
    let mut frame = |InlineFrame { function, line }| {
        let (file, line) = line.map_or((String::new(), 0), |it| (it.file, it.line));
        SourceFrame(number(function), number(file), line)
    };
    let frames = (locations.iter().zip(&mut answers))
        .filter(|(_, frames)| !frames.is_empty())
        .map(|(&(id, ..), frames)| (id, frames.into_iter().rev().map(&mut frame).collect()))
        .collect();
    let texts = texts.into_iter().collect();
    let mut updates = vec![ProfileUpdate::Sources(Sources { texts, frames })];
    for (symbol, _, start, lines) in listings {
        let instruction =
            |((address, text), mut frames): ((u64, _), Vec<InlineFrame>)| Instruction {
                offset: (address - start) as u32,
                text,
                line: frames.pop().and_then(|it| it.line),
                inlined_line: frames.into_iter().next().and_then(|it| it.line),
            };
        let code = lines.into_iter().zip(&mut answers).map(instruction);
        updates.push(ProfileUpdate::Code(symbol, code.collect()));
    }
    updates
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
fn inline_frames(questions: &[(&Arc<Image>, u64)]) -> Vec<Vec<InlineFrame>> {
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
