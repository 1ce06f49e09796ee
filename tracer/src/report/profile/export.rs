//! Whole stacks for other programs: folded, and as pprof's protocol buffer.

use std::{collections::BTreeMap, io::Write};

use anyhow::{Result, ensure};
use flate2::{Compression, write::GzEncoder};
use indexmap::IndexSet;

use super::{frames, shown};
use crate::{
    collect::{Collector, profile::Sampled},
    report::printable,
};

/// What all the traces sampled.
fn sampled(collectors: &[Collector]) -> Result<&Sampled> {
    let all = Vec::from_iter(
        collectors
            .iter()
            .filter_map(|it| it.profile.sampled.as_ref()),
    );
    ensure!(
        !all.is_empty(),
        "this format is for profiles, and there is none; record with --profile"
    );
    ensure!(
        all.iter().all(|it| it.event == all[0].event),
        "these profiles sampled different events; export them one at a time"
    );
    Ok(all[0])
}

/// A line for each stack: its frames from the outermost, and its samples. Where the samples stand for
/// different numbers of events, each counts in proportion.
pub fn folded(out: &mut dyn Write, collectors: &[Collector]) -> Result<()> {
    sampled(collectors)?;
    let (mut lines, mut samples, mut events) = (BTreeMap::<_, f64>::new(), 0.0, 0.0);
    for collector in collectors {
        for (stack, weight) in shown(collector) {
            let names = frames(collector, stack, 0)
                .into_iter()
                .map(|it| it.name.replace(';', ":"));
            *lines.entry(Vec::from_iter(names).join(";")).or_default() += weight.events;
            (samples, events) = (samples + weight.samples, events + weight.events);
        }
    }
    for (line, own) in lines {
        writeln!(
            out,
            "{} {:.0}",
            printable(&line),
            own * samples / f64::max(events, 1.0)
        )?;
    }
    Ok(())
}

/// A message of protocol buffers. The fields' numbers are those of pprof's `profile.proto`.
#[derive(Default)]
struct Message(Vec<u8>);

impl Message {
    fn varint(&mut self, number: u64) {
        let mut buffer = unsigned_varint::encode::u64_buffer();
        self.0
            .extend(unsigned_varint::encode::u64(number, &mut buffer));
    }

    fn of(numbers: impl IntoIterator<Item = (u64, u64)>) -> Self {
        let mut message = Self::default();
        for (field, number) in numbers {
            message.varint(field << 3);
            message.varint(number);
        }
        message
    }

    fn add(&mut self, field: u64, bytes: &[u8]) {
        self.varint(field << 3 | 2);
        self.varint(bytes.len() as u64);
        self.0.extend(bytes);
    }
}

/// For `go tool pprof` and the viewers that read its format.
pub fn pprof(out: &mut dyn Write, collectors: &[Collector]) -> Result<()> {
    let sampled = sampled(collectors)?;
    let duration = collectors.iter().map(Collector::duration).max();
    let mut message = Message::of(duration.map(|it| (10, it)));
    let (mut texts, mut functions, mut locations) =
        (IndexSet::from([""]), IndexSet::new(), IndexSet::new());
    let mut text = |it| texts.insert_full(it).0 as u64;
    let unit = if sampled.is_clock {
        "nanoseconds"
    } else {
        "count"
    };
    for (kind, unit) in [("samples", "count"), (&sampled.event, unit)] {
        message.add(1, &Message::of([(1, text(kind)), (2, text(unit))]).0);
    }
    for collector in collectors {
        let profile = &collector.profile;
        for (stack, weight) in shown(collector) {
            let ids = profile
                .locations(stack)
                .into_iter()
                .rev()
                .map(|(id, _, symbol)| {
                    let frames = Vec::from_iter(profile.frames(id, symbol));
                    (1, locations.insert_full(frames).0 as u64 + 1)
                });
            let values = [weight.samples, weight.events].map(|it| (2, it as u64));
            message.add(2, &Message::of(ids.chain(values)).0);
        }
    }
    // One mapping that says that it has names keeps pprof from looking for a binary.
    message.add(3, &Message::of([1, 7, 8, 9, 10].map(|field| (field, 1))).0);
    for (frames, id) in locations.iter().zip(1..) {
        let mut location = Message::of([(1, id), (2, 1)]);
        for frame in frames.iter().rev() {
            let function = functions.insert_full((frame.name, frame.file)).0 as u64 + 1;
            location.add(4, &Message::of([(1, function), (2, frame.line)]).0);
        }
        message.add(4, &location.0);
    }
    for (&(name, file), id) in functions.iter().zip(1..) {
        message.add(
            5,
            &Message::of([(1, id), (2, text(name)), (4, text(file))]).0,
        );
    }
    texts
        .iter()
        .for_each(|it| message.add(6, printable(it).as_bytes()));
    let mut packed = GzEncoder::new(out, Compression::fast());
    packed.write_all(&message.0)?;
    Ok(packed.try_finish()?)
}
