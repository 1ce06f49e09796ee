//! The figures of a report. Its JSON form is these types as they stand.

use std::{cmp::Reverse, collections::HashSet};

use indexmap::{IndexMap, IndexSet};
use serde::Serialize;
use tracer_common::Outcome;

use super::{
    derived,
    inside::Breakdown,
    profile::{Annotation, ProfileReport},
    tail::{SlowCall, Tail},
};
use crate::{
    collect::{
        Collector, Ending, FunctionInfo, Group, Merged, Mixture, Part, Resident, Running, SLOWEST,
    },
    metric::{BUILT_IN, Unit, WALL_TIME},
};

/// The version of the JSON layouts.
pub const SCHEMA: u32 = 1;
/// The percentiles of [`Statistics`].
const PERCENTILES: [f64; 4] = [0.5, 0.9, 0.99, 0.999];
/// A sampled percentile needs this many samples beyond it.
const SUPPORT: f64 = 5.0;
/// The part of what calibration takes out of a time that may be wrong. On a virtual machine the
/// cost of a trap drifts by about this much.
const CALIBRATION_ERROR: f64 = 0.25;

/// A whole report.
#[derive(Debug, Serialize)]
pub struct Report {
    /// The version of this layout.
    pub schema: u32,
    /// What was traced.
    pub processes: Vec<ProcessReport>,
    /// For how long.
    pub duration_ns: u64,
    /// Why it ended.
    pub ended: Ending,
    /// What it cost.
    pub overhead: Overhead,
    /// The rows, the one with the most time first.
    pub functions: Vec<FunctionReport>,
    /// The call trees of `--profile`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub profiles: Vec<ProfileReport>,
    /// The instructions of `--annotate`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub annotations: Vec<Annotation>,
    /// Each metric that could not be measured, and why.
    pub unavailable: IndexMap<String, String>,
    /// Context switches that the kernel did not tell of. The calls around one have only a wall time.
    pub missed_switches: u64,
    /// What a reader should know.
    pub notes: Vec<String>,
}

/// A traced process.
#[derive(Debug, Serialize)]
pub struct ProcessReport {
    /// As tracer saw it.
    pub pid: u32,
    /// Its command name.
    pub name: String,
}

/// The probes' cost, as shares of time.
#[derive(Debug, Serialize)]
pub struct Overhead {
    /// Of the thread that paid most.
    pub busiest_thread: f64,
    /// What `--max-overhead` allowed.
    pub budget: Option<f64>,
}

/// One function's figures.
#[derive(Debug, Serialize)]
pub struct FunctionReport {
    /// Which function.
    #[serde(flatten)]
    pub info: FunctionInfo,
    /// What its calls have in common, under `--by`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<Group>,
    /// The likely reason, if it has no calls.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub no_calls: Option<String>,
    /// What became of its calls.
    pub calls: Calls,
    /// `estimated_total` over the duration.
    pub calls_per_second: f64,
    /// Present if the budget took its probes off at times.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sampling: Option<Sampling>,
    /// By metric.
    pub metrics: IndexMap<String, Statistics>,
    /// Instructions per cycle.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ipc: Option<f64>,
    /// Each counter of misses, per thousand instructions.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub per_kilo_instruction: IndexMap<String, f64>,
    /// The shortest time that can be told from the probes' own.
    pub noise_floor_ns: u64,
    /// Whether the median call is shorter than that.
    pub below_noise_floor: bool,
    /// Wall times: each power of two, and the share of calls from there to the next.
    pub histogram: Vec<(u64, f64)>,
    /// The slowest calls against the typical ones, if they are much slower.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tail: Option<Tail>,
    /// Its cost by direct callee, under `--callees`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub callees: Option<Breakdown>,
    /// Its cost by the traced functions that run inside it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nested: Option<Breakdown>,
    /// The slowest calls, in order.
    pub slowest: Vec<SlowCall>,
    /// The calls in flight at the end, the oldest first.
    pub running: Vec<Running>,
    /// The threads that were in it from before the trace to its end.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub already_running: Vec<Resident>,
}

/// Each call whose entry was seen is in one of the first four.
#[derive(Debug, Serialize)]
pub struct Calls {
    /// It returned.
    pub measured: u64,
    /// It left by an exception, a panic, `longjmp` or its thread's end.
    pub unwound: u64,
    /// It was still running at the end.
    pub in_flight: u64,
    /// Its end was not seen.
    pub lost: u64,
    /// `lost`, by cause.
    pub lost_to: LostTo,
    /// All calls, with those made while the probes were off.
    pub estimated_total: u64,
}

/// Why calls were lost.
#[derive(Debug, Serialize)]
pub struct LostTo {
    /// A ring or a table had no room.
    pub full_buffer: u64,
    /// The call left by a jump that no probe can follow.
    pub unfollowed_jump: u64,
    /// The probes came off while it ran.
    pub window_end: u64,
}

/// How far the figures of a sampled function can be trusted.
#[derive(Debug, Serialize)]
pub struct Sampling {
    /// The share of `estimated_total` that was seen.
    pub traced_share: f64,
    /// The least that the total can well be.
    pub total_at_least: u64,
    /// The most, if the windows give a bound.
    pub total_at_most: Option<u64>,
}

/// The distribution of one metric. Means and percentiles weigh sampled calls; the rest are plain.
#[derive(Debug, Serialize)]
#[expect(missing_docs, reason = "the statistics go by their usual names")]
pub struct Statistics {
    pub unit: Unit,
    pub samples: u64,
    pub sum: u64,
    pub min: u64,
    pub mean: f64,
    pub stdev: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub p50: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub p90: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub p99: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub p999: Option<u64>,
    pub max: u64,
}

impl Report {
    /// As [`Self::of`], and with the profiles, which take longer.
    pub fn with_profiles<'a>(collectors: impl IntoIterator<Item = &'a Collector>) -> Self {
        let collectors = Vec::from_iter(collectors);
        let mut report = Self::of(collectors.iter().copied());
        let (annotations, notes) = Annotation::all(&collectors);
        report.notes.extend(notes);
        Self {
            profiles: ProfileReport::all(&collectors),
            annotations,
            ..report
        }
    }

    /// The figures of one or more traces together.
    pub fn of<'a>(collectors: impl IntoIterator<Item = &'a Collector>) -> Self {
        let collectors = Vec::from_iter(collectors);
        let all = || collectors.iter();
        let metrics: IndexMap<_, _> = all()
            .flat_map(|it| &it.setup.metrics)
            .map(|it| (&*it.name, it.unit))
            .collect();
        let mut functions = Vec::from_iter(
            Merged::all(all().copied())
                .iter()
                .map(|row| FunctionReport::of(row, &metrics)),
        );
        // A function that was split has a plain row only for the calls that belong to no group.
        let split: HashSet<_> = functions
            .iter()
            .filter(|it| it.group.is_some())
            .map(|it| it.info.symbol.clone())
            .collect();
        functions.retain(|it| it.calls.seen() > 0 || !split.contains(&it.info.symbol));
        functions.sort_by(|a, b| {
            b.total_time()
                .total_cmp(&a.total_time())
                .then(a.info.name.cmp(&b.info.name))
        });
        let processes = all()
            .flat_map(|it| &it.processes)
            .map(|(&pid, name)| ProcessReport {
                pid,
                name: name.clone(),
            });
        let overheads =
            all().map(|it| it.summary.most_probe_time as f64 / it.summary.duration.max(1) as f64);
        let machines = all()
            .skip(1)
            .flat_map(|it| collectors[0].setup.machine.differences(&it.setup.machine));
        let machines = machines.map(|(what, ..)| format!("The machines differ in {what}."));
        let notes: IndexSet<_> = all()
            .flat_map(|it| it.notes.clone())
            .chain(machines)
            .collect();
        let unavailable = all().flat_map(|it| derived::unavailable(&it.setup, &functions));
        let measured = |name: &String| functions.iter().any(|it| it.metrics.contains_key(name));
        Self {
            schema: SCHEMA,
            processes: processes.collect(),
            duration_ns: all().map(|it| it.duration()).max().unwrap_or(0),
            ended: collectors
                .last()
                .map(|it| it.summary.ending.clone())
                .unwrap_or_default(),
            overhead: Overhead {
                busiest_thread: overheads.fold(0.0, f64::max).min(1.0),
                budget: all().find_map(|it| it.setup.budget),
            },
            unavailable: unavailable.filter(|(name, _)| !measured(name)).collect(),
            functions,
            profiles: Vec::new(),
            annotations: Vec::new(),
            missed_switches: all().map(|it| it.summary.missed_switches).sum(),
            notes: notes.into_iter().collect(),
        }
    }
}

impl Calls {
    fn of(row: &Merged) -> Self {
        let count = |outcome| row.sum(|part| part.row.count(outcome));
        let lost_to = LostTo {
            full_buffer: row.sum(|part| unrecorded(row, part)),
            unfollowed_jump: count(Outcome::UNFOLLOWED),
            window_end: count(Outcome::CUT_OFF),
        };
        Self {
            measured: count(Outcome::MEASURED),
            unwound: count(Outcome::UNWOUND),
            in_flight: count(Outcome::IN_FLIGHT),
            lost: lost_to.full_buffer + lost_to.unfollowed_jump + lost_to.window_end,
            estimated_total: lost_to.added_to(row.total().best),
            lost_to,
        }
    }

    /// The calls whose entry was seen.
    pub fn seen(&self) -> u64 {
        self.measured + self.unwound + self.in_flight + self.lost
    }
}

impl LostTo {
    /// An estimate from the records, with the calls that left none.
    fn added_to(&self, estimate: f64) -> u64 {
        (estimate.round() as u64).saturating_add(self.full_buffer)
    }
}

impl Sampling {
    fn of(row: &Merged, calls: &Calls) -> Self {
        let (total, lost) = (row.total(), &calls.lost_to);
        Self {
            traced_share: calls.seen() as f64 / calls.estimated_total.max(1) as f64,
            total_at_least: lost.added_to(total.low),
            total_at_most: total.high.is_finite().then(|| lost.added_to(total.high)),
        }
    }
}

impl FunctionReport {
    fn of(row: &Merged, metrics: &IndexMap<&str, Unit>) -> Self {
        let calls = Calls::of(row);
        let metrics: IndexMap<String, _> = metrics
            .iter()
            .filter_map(|(&name, &unit)| Some((name.into(), Statistics::of(row, name, unit)?)))
            .collect();
        let noise_floor = noise_floor(row, calls.measured);
        let median = metrics.get(BUILT_IN[WALL_TIME]).and_then(|it| it.p50);
        let already_running = residents(row);
        let is_silent =
            calls.seen() == 0 && row.info.refused.is_none() && already_running.is_empty();
        Self {
            info: row.info.clone(),
            group: row.group.cloned(),
            no_calls: is_silent.then(|| why_no_calls(row)),
            calls_per_second: calls_per_second(row),
            sampling: row.was_sampled().then(|| Sampling::of(row, &calls)),
            ipc: derived::ipc(&metrics),
            per_kilo_instruction: derived::per_kilo_instruction(&metrics),
            noise_floor_ns: noise_floor as u64,
            below_noise_floor: median.is_some_and(|it| it < noise_floor as u64),
            histogram: octaves(&row.mixture(BUILT_IN[WALL_TIME])),
            tail: Tail::of(row, metrics.keys(), calls.measured, noise_floor),
            callees: Breakdown::by_callee(row, &metrics),
            nested: Breakdown::by_nesting(row, &metrics),
            slowest: slowest(row),
            running: running(row),
            already_running,
            calls,
            metrics,
        }
    }

    fn total_time(&self) -> f64 {
        let running: u64 = self.running.iter().map(|call| call.wall_time_ns).sum();
        let mean = self.metrics.first().map_or(0.0, |(_, wall)| wall.mean);
        mean * self.calls.estimated_total as f64 + running as f64
    }
}

impl Statistics {
    pub(super) fn of(row: &Merged, metric: &str, unit: Unit) -> Option<Self> {
        let cut_off = row.sum(|part| part.row.cut_off_weight());
        Self::of_mixture(&row.mixture(metric), unit, cut_off, row.was_sampled())
    }

    /// The calls that were `cut_off` outlasted their probes, and rank above all that were measured.
    pub(super) fn of_mixture(
        mixture: &Mixture,
        unit: Unit,
        cut_off: f64,
        was_sampled: bool,
    ) -> Option<Self> {
        if mixture.samples() == 0 {
            return None;
        }
        let values = mixture.at_ranks(PERCENTILES.map(|it| it * (mixture.weight() + cut_off)));
        let supported =
            |share: f64| !was_sampled || mixture.effective_samples() * (1.0 - share) >= SUPPORT;
        let [p50, p90, p99, p999] =
            std::array::from_fn(|at| values[at].filter(|_| supported(PERCENTILES[at])));
        Some(Self {
            unit,
            samples: mixture.samples(),
            sum: mixture.sum(),
            min: mixture.min(),
            mean: mixture.mean(),
            stdev: mixture.stdev(),
            p50,
            p90,
            p99,
            p999,
            max: mixture.max(),
        })
    }
}

/// One trace's calls that left no record. They belong to no group.
fn unrecorded(row: &Merged, part: &Part) -> u64 {
    match row.group {
        None => part.collector.summary.lost_calls(part.id),
        Some(_) => 0,
    }
}

fn calls_per_second(row: &Merged) -> f64 {
    row.sum(|part| {
        let calls = part.row.total().best + unrecorded(row, part) as f64;
        calls * 1e9 / part.collector.duration().max(1) as f64
    })
}

fn noise_floor(row: &Merged, measured: u64) -> f64 {
    let jitters = row.parts.iter().map(|part| part.collector.setup.jitter);
    let overhead = row.sum(|part| part.row.overhead());
    jitters.fold(0.0, f64::max) + CALIBRATION_ERROR * overhead / measured.max(1) as f64
}

fn slowest(row: &Merged) -> Vec<SlowCall> {
    let mut calls = Vec::new();
    for part in &row.parts {
        let own = part.row.slowest.iter();
        calls.extend(own.map(|it| SlowCall::of(part.collector, it)));
    }
    calls.sort_by_key(|call| Reverse(call.wall_time_ns));
    calls.truncate(SLOWEST);
    calls
}

fn running(row: &Merged) -> Vec<Running> {
    let mut calls = Vec::from_iter(row.parts.iter().flat_map(|part| part.row.running.clone()));
    calls.sort_by_key(|call| Reverse(call.wall_time_ns));
    calls
}

fn residents(row: &Merged) -> Vec<Resident> {
    let lists = row
        .parts
        .iter()
        .filter_map(|part| part.collector.residents.get(&part.id));
    let mut threads = Vec::from_iter(lists.flatten().cloned());
    threads.sort_by_key(|it| Reverse(it.cpu_time_ns));
    threads
}

fn why_no_calls(Merged { info, parts, .. }: &Merged) -> String {
    let Part { collector, row, .. } = parts[0];
    match &info.interposed_by {
        Some(library) => format!("interposed by {library}"),
        None if !info.inlined_into.is_empty() => "inlined".into(),
        None if row.was_sampled() => "none in a window".into(),
        None if collector.view.filters_threads() => "not by these threads".into(),
        None => "not called".into(),
    }
}

fn octaves(mixture: &Mixture) -> Vec<(u64, f64)> {
    let floor = |value: u64| value.checked_ilog2().map_or(0, |bits| 1 << bits);
    let buckets = mixture.buckets();
    let octaves = buckets.chunk_by(|a, b| floor(a.0) == floor(b.0));
    octaves
        .map(|it| {
            (
                floor(it[0].0),
                it.iter().map(|(_, weight)| weight).sum::<f64>() / mixture.weight(),
            )
        })
        .collect()
}
