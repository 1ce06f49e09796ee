//! Writes a recording of made-up calls, for the benchmarks: `synthetic CALLS FILE`.

use std::fs::File;

use anyhow::{Context, Result};
use tracer::{
    collect::{Ending, FunctionInfo, Setup, Sink, Summary, Update},
    metric::{Event, Metric, Sample},
    record::Recorder,
};

const FUNCTIONS: u16 = 8;
const SPACING_NS: u64 = 20_000;

fn main() -> Result<()> {
    let argument = |index| {
        std::env::args()
            .nth(index)
            .context("usage: synthetic CALLS FILE")
    };
    let (calls, metrics): (u64, _) = (argument(1)?.parse()?, Metric::all(&Event::defaults()));
    let mut recorder = Recorder::new(File::create(argument(2)?)?);
    let mut sample = Sample {
        valid: (1 << metrics.len()) - 1,
        overhead: 600,
        ..Sample::default()
    };
    recorder.setup(&Setup {
        metrics,
        ..Setup::default()
    })?;
    for id in 0..FUNCTIONS {
        recorder.update(&Update::Function(
            id,
            FunctionInfo {
                name: format!("function{id}"),
                ..FunctionInfo::default()
            },
        ))?;
    }
    let mut random = fastrand::Rng::with_seed(1);
    for call in 0..calls {
        // Times spread over three decades, and one call in 64 sleeps.
        let cpu = random.u64(200..400) << random.u32(..10);
        let slept = u64::from(random.u8(..64) == 0);
        (sample.began, sample.function, sample.tid) = (
            call * SPACING_NS + cpu,
            random.u16(..FUNCTIONS),
            random.u32(1000..1008),
        );
        sample.cpu = sample.tid as u16 % 4;
        sample.values[..9].copy_from_slice(&[
            cpu + slept * 500_000,
            cpu,
            slept,
            0,
            0,
            3 * cpu,
            4 * cpu,
            cpu / 100,
            cpu / 200,
        ]);
        recorder.sample(&sample)?;
    }
    recorder.update(&Update::Summary(Summary {
        duration: calls * SPACING_NS,
        ending: Ending::Duration,
        ..Summary::default()
    }))
}
