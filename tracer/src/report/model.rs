//! The figures of a report. Its JSON form is these types as they stand.

use indexmap::IndexMap;
use serde::Serialize;
use tracer_common::Outcome;

use super::derived;
use crate::{
    collect::{Collector, Ending, FunctionInfo, Group, Mixture, Row, Running},
    metric::{Unit, WALL_TIME},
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
    /// The calls in flight at the end, the oldest first.
    pub running: Vec<Running>,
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
    /// The figures of one trace.
    pub fn of(collector: &Collector) -> Self {
        let summary = &collector.summary;
        let mut functions = Vec::new();
        for &id in collector.functions.keys() {
            let mut rows: Vec<_> = collector
                .rows(id)
                .map(|(group, row)| FunctionReport::of(collector, id, group, row))
                .collect();
            let is_split = rows.len() > 1;
            rows.retain(|row| !is_split || row.calls.seen() > 0);
            functions.extend(rows);
        }
        functions.sort_by(|a, b| {
            b.total_time()
                .total_cmp(&a.total_time())
                .then(a.info.name.cmp(&b.info.name))
        });
        Self {
            schema: SCHEMA,
            processes: collector
                .processes
                .iter()
                .map(|(&pid, name)| ProcessReport {
                    pid,
                    name: name.clone(),
                })
                .collect(),
            duration_ns: summary.duration,
            ended: summary.ending.clone(),
            overhead: Overhead {
                busiest_thread: (summary.most_probe_time as f64 / summary.duration.max(1) as f64)
                    .min(1.0),
                budget: collector.setup.budget,
            },
            unavailable: derived::unavailable(&collector.setup, &functions),
            functions,
            missed_switches: summary.missed_switches,
            notes: collector.notes.clone(),
        }
    }
}

impl Calls {
    /// The calls whose entry was seen.
    pub fn seen(&self) -> u64 {
        self.measured + self.unwound + self.in_flight + self.lost
    }
}

impl FunctionReport {
    fn of(collector: &Collector, id: u16, group: Option<&Group>, row: &Row) -> Self {
        let info = &collector.functions[&id];
        // A call that left no record belongs to no group.
        let full_buffer = collector
            .summary
            .lost
            .iter()
            .find(|(it, _)| *it == id && group.is_none())
            .map_or(0, |(_, lost)| *lost);
        let lost_to = LostTo {
            full_buffer,
            unfollowed_jump: row.count(Outcome::UNFOLLOWED),
            window_end: row.count(Outcome::CUT_OFF),
        };
        let total = row.total();
        let whole = |calls: f64| calls.round() as u64 + full_buffer;
        let calls = Calls {
            measured: row.count(Outcome::MEASURED),
            unwound: row.count(Outcome::UNWOUND),
            in_flight: row.count(Outcome::IN_FLIGHT),
            lost: lost_to.full_buffer + lost_to.unfollowed_jump + lost_to.window_end,
            lost_to,
            estimated_total: whole(total.best),
        };
        let sampling = row.was_sampled().then(|| Sampling {
            traced_share: calls.seen() as f64 / calls.estimated_total.max(1) as f64,
            total_at_least: whole(total.low),
            total_at_most: total.high.is_finite().then(|| whole(total.high)),
        });
        let metrics: IndexMap<_, _> = (collector.setup.metrics.iter().enumerate())
            .filter_map(|(index, metric)| {
                Some((
                    metric.name.clone(),
                    Statistics::of(row, index, metric.unit)?,
                ))
            })
            .collect();
        let overhead = row.overhead() / calls.measured.max(1) as f64;
        let noise_floor_ns = (collector.setup.jitter + CALIBRATION_ERROR * overhead) as u64;
        let mut running = row.running.clone();
        running.sort_by_key(|call| std::cmp::Reverse(call.wall_time_ns));
        Self {
            info: info.clone(),
            group: group.cloned(),
            no_calls: (calls.seen() == 0 && info.refused.is_none())
                .then(|| why_no_calls(collector, info, row)),
            calls_per_second: calls.estimated_total as f64 * 1e9
                / collector.summary.duration.max(1) as f64,
            calls,
            sampling,
            ipc: derived::ipc(&metrics),
            per_kilo_instruction: derived::per_kilo_instruction(&metrics),
            noise_floor_ns,
            below_noise_floor: metrics
                .first()
                .and_then(|(_, wall)| wall.p50)
                .is_some_and(|p50| p50 < noise_floor_ns),
            metrics,
            histogram: octaves(&row.mixture(WALL_TIME)),
            running,
        }
    }

    fn total_time(&self) -> f64 {
        let running: u64 = self.running.iter().map(|call| call.wall_time_ns).sum();
        let mean = self.metrics.first().map_or(0.0, |(_, wall)| wall.mean);
        mean * self.calls.estimated_total as f64 + running as f64
    }
}

impl Statistics {
    fn of(row: &Row, metric: usize, unit: Unit) -> Option<Self> {
        let mixture = Some(row.mixture(metric)).filter(|it| it.samples() > 0)?;
        // Calls that outlasted their probes rank above all that were measured.
        let values =
            mixture.at_ranks(PERCENTILES.map(|it| it * (mixture.weight() + row.cut_off_weight())));
        let supported = |share: f64| {
            !row.was_sampled() || mixture.effective_samples() * (1.0 - share) >= SUPPORT
        };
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

fn why_no_calls(collector: &Collector, info: &FunctionInfo, row: &Row) -> String {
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
