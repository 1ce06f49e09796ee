//! How many records a second the collector takes, from a ring's bytes to the histograms.

use std::{hint::black_box, time::Instant};

use bytemuck::Zeroable;
use tracer::{
    attach::{Calibration, MetricCost},
    collect::{Collector, Setup, Sink, View},
    metric::{Event, Metric, Sample},
};
use tracer_common::{Call, Hits, Truncated, Validity};

/// As many as a ring holds.
const RECORDS: usize = 1 << 15;
const PASSES: usize = 100;

/// Calls of eight functions, with times and counts that spread over four decades.
fn records(counters: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut spread = || 10f64.powf(2.0 + 4.0 * random.f64()) as u64;
    let mut bytes = Vec::new();
    for index in 0..RECORDS {
        let mut call = Call {
            function: (index % 8) as u16,
            valid: Validity::ALL,
            ..Call::zeroed()
        };
        (call.cost.wall_time, call.cost.cpu_time) = (spread(), spread());
        call.cost.hits = Hits([1, 0, 0, 0]);
        call.cost.counters.fill_with(&mut spread);
        bytes.extend(&bytemuck::bytes_of(&call)[..Call::size_with(counters)]);
    }
    bytes
}

fn rate(events: &[Event]) -> f64 {
    let metrics = Metric::all(events);
    let cost = MetricCost {
        base: 30.0,
        ..MetricCost::default()
    };
    let calibration = Calibration::new(&vec![Some(cost); metrics.len()], 0.0);
    let mut collector = Collector::new(View::default());
    collector.setup = Setup {
        metrics,
        ..Setup::default()
    };
    let records = records(events.len());
    let (mut call, mut sample) = (Call::zeroed(), Sample::default());
    let pass = |_| {
        let start = Instant::now();
        for record in black_box(&records).chunks_exact(Call::size_with(events.len())) {
            bytemuck::bytes_of_mut(&mut call)[..record.len()].copy_from_slice(record);
            calibration.correct(&call, 0, &mut sample);
            collector
                .sample(&sample)
                .expect("a collector takes any sample");
        }
        RECORDS as f64 / start.elapsed().as_secs_f64() / 1e6
    };
    let mut rates: Vec<f64> = (0..PASSES).map(pass).collect();
    black_box(&collector);
    rates.sort_by(f64::total_cmp);
    rates[PASSES / 2]
}

fn main() {
    let (with_counters, without) = (rate(&Event::defaults()), rate(&[]));
    println!(
        "{with_counters:.1} million records a second with the default counters, and {without:.1} million without"
    );
}
