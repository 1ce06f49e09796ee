//! Traces a loop of known length in tracer's own code, as a trace would a target's.

use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use tracer_common::{Gate, HitKind};

use super::{
    Closer, Counters, Kernel, Links, Settings, SiteTable, calibrate, now, specimens, widen,
};
use crate::{
    metric::{BUILT_IN, Event, Sample},
    plan::{Planner, Policy},
    resolve::{Entry, EntryKind, Image, Objects},
    target::{Namespace, Process},
};

const CALLS: usize = 15;
/// Long enough that the probes' own time is lost in it.
const ITERATIONS: u64 = 2_000_000;
const FUNCTION: u16 = 0;

/// What tracing the loop showed. Each pair is of one call: as traced, and as known.
#[derive(Debug)]
pub struct Rehearsal {
    /// The calibrated nanoseconds of each [`HitKind`].
    pub hit_times: [u64; HitKind::COUNT],
    /// Whether return probes were among those that ran.
    pub return_probes: bool,
    /// The wall time of the fastest, which nothing held up, beside the clock's.
    pub time: (u64, u64),
    /// The instructions of the median one, if they were counted.
    pub instructions: Option<(u64, u64)>,
}

/// Goes through every step of a trace with the default counters.
pub fn rehearse() -> Result<Rehearsal> {
    let process = Arc::new(Process::open(std::process::id())?);
    let settings = Settings {
        namespace: Namespace::for_tracing(process.pid())?,
        ..Settings::default()
    };
    let kernel = Kernel::load(Counters::open(None)?, settings)?;
    let (mut table, mut closer) = (SiteTable::default(), Closer::default());
    let calibration = calibrate(&kernel, &mut table, &mut closer)?;

    let image = Image::of(&process, &mut Objects::default())?;
    let policy = Policy::for_specimens(&process)?;
    let entry = Entry {
        address: specimens::count_down as *const () as u64,
        kind: EntryKind::Main,
    };
    let plan = Planner::new(&image, policy, []).plan(&[entry]);
    let probes = plan.map_err(|why| anyhow!("{why}"))?.probes;
    let sites = table.place(&kernel, &image, probes.iter().map(|it| (FUNCTION, it)))?;
    let links = Links::attach(&kernel, process.pid(), &sites)?;
    kernel.set_gate(FUNCTION, Gate::OPEN);
    let clocked = [(); CALLS].map(|()| {
        let began = now();
        // SAFETY: the specimen keeps to the C calling convention and touches only its own stack.
        unsafe { specimens::count_down(ITERATIONS) };
        now() - began
    });
    closer.close(links);

    let mut samples = Vec::new();
    for mut ring in kernel.call_rings()? {
        while let Some(record) = ring.next() {
            let mut sample = Sample::default();
            calibration.correct(&widen(&record), 0, &mut sample);
            samples.push(sample);
        }
    }
    ensure!(
        samples.len() == CALLS,
        "the probes saw {} of {CALLS} calls",
        samples.len()
    );
    let counter = kernel
        .counters
        .events()
        .position(Event::counts_instructions);
    let instructions = counter.and_then(|counter| {
        median(
            samples
                .iter()
                .filter_map(|it| it.value(BUILT_IN.len() + counter)),
        )
    });
    samples.sort_by_key(|it| it.began);
    let times = samples.iter().map(Sample::wall_time).zip(clocked);
    let time = times.min_by_key(|(_, clocked)| *clocked);
    Ok(Rehearsal {
        hit_times: calibration.hit_times(),
        return_probes: policy.return_probes,
        time: time.expect("there were calls"),
        instructions: instructions.map(|traced| (traced, 2 * ITERATIONS + 3)),
    })
}

fn median(values: impl IntoIterator<Item = u64>) -> Option<u64> {
    let mut values = Vec::from_iter(values);
    values.sort_unstable();
    values.get(values.len() / 2).copied()
}
