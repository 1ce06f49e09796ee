//! Whole stacks for other programs: folded, and as pprof's protocol buffer.

use std::{collections::BTreeMap, io::Write};

use anyhow::{Result, ensure};
use flate2::{Compression, write::GzEncoder};
use indexmap::IndexSet;
use prost::Message;

use super::{frames, proto, shown};
use crate::{
    collect::{Collector, profile::Sampled},
    report::printable,
};

/// One mapping that says that it has names keeps pprof from looking for a binary.
const MAPPING: proto::Mapping = proto::Mapping {
    id: 1,
    has_functions: true,
    has_filenames: true,
    has_line_numbers: true,
    has_inline_frames: true,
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

/// For `go tool pprof` and the viewers that read its format.
pub fn pprof(out: &mut dyn Write, collectors: &[Collector]) -> Result<()> {
    let sampled = sampled(collectors)?;
    let (mut texts, mut functions, mut locations) =
        (IndexSet::from([""]), IndexSet::new(), IndexSet::new());
    let mut text = |it| texts.insert_full(it).0 as u64;
    let unit = if sampled.is_clock {
        "nanoseconds"
    } else {
        "count"
    };
    let sample_type =
        [("samples", "count"), (&sampled.event, unit)].map(|(kind, unit)| proto::ValueType {
            kind: text(kind),
            unit: text(unit),
        });
    let mut sample = Vec::new();
    for collector in collectors {
        let profile = &collector.profile;
        for (stack, weight) in shown(collector) {
            let ids = profile
                .locations(stack)
                .into_iter()
                .rev()
                .map(|(id, _, symbol)| {
                    let frames = Vec::from_iter(profile.frames(id, symbol));
                    locations.insert_full(frames).0 as u64 + 1
                });
            sample.push(proto::Sample {
                location_id: ids.collect(),
                value: vec![weight.samples as u64, weight.events as u64],
            });
        }
    }
    let location = Vec::from_iter(locations.iter().zip(1..).map(|(frames, id)| {
        let lines = frames.iter().rev().map(|frame| proto::Line {
            function_id: functions.insert_full((frame.name, frame.file)).0 as u64 + 1,
            line: frame.line,
        });
        proto::Location {
            id,
            mapping_id: MAPPING.id,
            line: lines.collect(),
        }
    }));
    let function =
        Vec::from_iter(
            functions
                .iter()
                .zip(1..)
                .map(|(&(name, file), id)| proto::Function {
                    id,
                    name: text(name),
                    filename: text(file),
                }),
        );
    let profile = proto::Profile {
        sample_type: sample_type.into(),
        sample,
        mapping: vec![MAPPING],
        location,
        function,
        string_table: texts.iter().map(|it| printable(it)).collect(),
        duration_nanos: collectors.iter().map(Collector::duration).max(),
    };
    let mut packed = GzEncoder::new(out, Compression::fast());
    packed.write_all(&profile.encode_to_vec())?;
    Ok(packed.try_finish()?)
}
