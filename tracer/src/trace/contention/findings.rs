//! Puts names to the addresses of contended lines, so that a recording needs no binary.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use super::Origin;
use crate::{
    collect::{
        Accessor, Backing, CacheLine, Contender, Fight, LINE_BYTES, Offset, SharingKind, Use,
    },
    resolve::Image,
};

/// These keep the findings within one chunk of a recording.
const MAX_LINES: usize = 32;
const MAX_ACCESSORS: usize = 8;

/// The source line of each instruction, by its image and its address.
type Sources = HashMap<(*const Image, u64), String>;

pub fn name(fights: &[&Fight<Origin>], is_by_hardware: bool) -> Vec<CacheLine> {
    let fights = &fights[..fights.len().min(MAX_LINES)];
    let sources = sources(fights);
    let line = |fight: &&Fight<Origin>| {
        let mut by_offset = BTreeMap::<_, Vec<_>>::new();
        for it in &fight.uses {
            by_offset
                .entry(it.first.position % LINE_BYTES)
                .or_default()
                .push(it);
        }
        let offsets = Vec::from_iter(
            by_offset
                .iter()
                .map(|(&at, uses)| offset(at, uses, &sources)),
        );
        let origin = &fight.uses.first()?.origin;
        let start = |address: u64| format!("{:#x}", address & !(LINE_BYTES - 1));
        Some(CacheLine {
            kind: if fight.true_clashes * 2 > fight.clashes {
                SharingKind::TrueSharing
            } else {
                SharingKind::FalseSharing
            },
            data: offsets.first()?.data.clone(),
            address: start(origin.address),
            physical_address: (origin.physical_address != 0)
                .then(|| start(origin.physical_address)),
            samples: fight.samples,
            clashes: fight.clashes,
            mean_latency: fight.mean_latency(),
            transfers: is_by_hardware.then_some(fight.transfers),
            offsets,
        })
    };
    fights.iter().filter_map(line).collect()
}

/// Each image is asked once, since a question can mean a pass over all its debug information.
fn sources(fights: &[&Fight<Origin>]) -> Sources {
    let mut questions = HashMap::new();
    for Use { origin, .. } in fights.iter().flat_map(|it| &it.uses) {
        let question = questions.entry(Arc::as_ptr(&origin.image));
        question
            .or_insert((&origin.image, Vec::new()))
            .1
            .push(origin.frames[0]);
    }
    let answers = questions.into_iter().flat_map(|(key, (image, addresses))| {
        let lines = image.source_lines(&addresses).into_iter().zip(addresses);
        lines.filter_map(move |(line, address)| Some(((key, address), line?.to_string())))
    });
    answers.collect()
}

/// The sum of the samples for each key, the largest first.
fn ranked<K: Ord>(uses: &[&Use<Origin>], key: impl Fn(&Use<Origin>) -> K) -> Vec<(K, u64)> {
    let mut sums = BTreeMap::new();
    uses.iter()
        .for_each(|it| *sums.entry(key(it)).or_default() += it.samples);
    let mut sums = Vec::from_iter(sums);
    sums.sort_by_key(|(_, samples)| Reverse(*samples));
    sums
}

fn offset(offset: u64, uses: &[&Use<Origin>], sources: &Sources) -> Offset {
    let samples = |is_write| {
        uses.iter()
            .filter(|it| it.first.is_write == is_write)
            .map(|it| it.samples)
            .sum()
    };
    let threads = ranked(uses, |it| Contender {
        pid: it.origin.pid,
        tid: it.first.tid,
        name: it.origin.thread_name.to_string(),
        samples: 0,
    });
    let code = ranked(uses, |Use { origin, .. }| {
        let label = |&address: &u64| {
            origin
                .image
                .label(address)
                .unwrap_or_else(|| format!("{address:#x}"))
        };
        Accessor {
            function: label(&origin.frames[0]),
            source: sources
                .get(&(Arc::as_ptr(&origin.image), origin.frames[0]))
                .cloned(),
            callers: origin.frames[1..].iter().map(label).collect(),
            samples: 0,
        }
    });
    Offset {
        offset,
        size: uses.iter().map(|it| it.first.size).max().unwrap_or(1),
        data: data(uses[0]),
        reads: samples(false),
        writes: samples(true),
        threads: threads
            .into_iter()
            .map(|(it, samples)| Contender { samples, ..it })
            .collect(),
        code: (code.into_iter().take(MAX_ACCESSORS))
            .map(|(it, samples)| Accessor { samples, ..it })
            .collect(),
    }
}

fn data(Use { origin, first, .. }: &Use<Origin>) -> String {
    let mapping = || {
        origin
            .mapping
            .as_ref()
            .map(|it| (it.name.to_string(), it.offset))
    };
    match origin.image.variable(origin.address).or_else(mapping) {
        Some((name, offset)) => format!("{name}+{offset:#x}"),
        None if first.backing == Backing::Kernel => format!("[kernel] {:#x}", origin.address),
        None => format!("{:#x}", origin.address),
    }
}
