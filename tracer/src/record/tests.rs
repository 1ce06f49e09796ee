//! Whatever happens to a recording, it gives a prefix of the truth or an error.

use std::path::Path;

use anyhow::Result;
use proptest::{prelude::*, test_runner::RngSeed};
use tracer_common::Outcome;

use super::{Recorder, Recording};
use crate::{
    collect::{Ending, Setup, Sink, Summary, Update},
    metric::{Event, Metric, Sample},
};

#[derive(Debug, Default, PartialEq)]
struct Seen {
    samples: Vec<Sample>,
    ending: Ending,
}

impl Sink for Seen {
    fn setup(&mut self, _: &Setup) -> Result<()> {
        Ok(())
    }

    fn sample(&mut self, sample: &Sample) -> Result<()> {
        self.samples.push(sample.clone());
        Ok(())
    }

    fn update(&mut self, update: &Update) -> Result<()> {
        if let Update::Summary(summary) = update {
            self.ending = summary.ending.clone();
        }
        Ok(())
    }
}

fn record(samples: &[Sample], calls_in_a_chunk: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut recorder = Recorder::new(&mut bytes);
    recorder
        .setup(&Setup {
            metrics: Metric::all(&Event::defaults()),
            ..Setup::default()
        })
        .unwrap();
    for chunk in samples.chunks(calls_in_a_chunk) {
        chunk
            .iter()
            .for_each(|sample| recorder.sample(sample).unwrap());
        recorder.update(&Update::Note(String::new())).unwrap();
    }
    recorder
        .update(&Update::Summary(Summary {
            ending: Ending::Exit,
            ..Summary::default()
        }))
        .unwrap();
    bytes
}

fn read(bytes: &[u8]) -> Result<Seen> {
    let mut seen = Seen::default();
    Recording::start(Path::new("a"), bytes)?
        .replay(&mut seen)
        .map(|()| seen)
}

fn sample() -> impl Strategy<Value = Sample> {
    let number = || prop_oneof![Just(0), 0..1000u64, any::<u64>()];
    (
        prop::array::uniform11(number()),
        0..512u32,
        0..5u8,
        0..3u16,
        any::<[u8; 16]>(),
    )
        .prop_map(|(numbers, valid, outcome, id, name)| {
            let mut sample = Sample {
                began: numbers[9],
                overhead: numbers[10],
                valid,
                outcome: Outcome(outcome),
                function: id,
                tid: id.into(),
                parent: id / 2,
                is_phase: id == 1,
                thread_name: if id == 0 { name } else { [0; 16] },
                ..Sample::default()
            };
            (0..9)
                .filter(|metric| valid >> metric & 1 != 0)
                .for_each(|metric| sample.values[metric] = numbers[metric]);
            sample
        })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 12, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_cut_or_damage_at_any_byte_leaves_a_prefix(samples in prop::collection::vec(sample(), 1..24), flip in 1..=255u8) {
        let bytes = record(&samples, 5);
        prop_assert_eq!(read(&bytes).unwrap(), Seen { samples: samples.clone(), ending: Ending::Exit });
        for at in 0..bytes.len() {
            let mut damaged = bytes.clone();
            damaged[at] ^= flip;
            for seen in [read(&bytes[..at]), read(&damaged)].into_iter().flatten() {
                prop_assert!(samples.starts_with(&seen.samples) && seen.ending == Ending::Cut, "at byte {}", at);
            }
        }
    }
}

#[test]
fn a_call_with_the_default_metrics_takes_24_bytes_or_less() {
    let mut random = fastrand::Rng::with_seed(1);
    let calls = (0..50_000).map(|call| {
        let (wall, tid) = (random.u64(10_000..200_000), random.u32(1000..1016));
        let mut sample = Sample {
            began: call * 100_000 + wall,
            overhead: 600,
            tid,
            cpu: random.u16(..4),
            function: random.u16(2..6),
            valid: 0x1ff,
            ..Sample::default()
        };
        sample.values[..9].copy_from_slice(&[
            wall,
            wall,
            0,
            0,
            0,
            3 * wall,
            4 * wall,
            wall / 100,
            wall / 200,
        ]);
        sample
    });
    assert!(record(&Vec::from_iter(calls), 10_000).len() <= 24 * 50_000);
}
