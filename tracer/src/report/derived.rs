//! What follows from the metrics together: ratios of counters, and the metrics that have no samples.

use indexmap::IndexMap;

use super::model::{FunctionReport, Statistics};
use crate::collect::Setup;

/// What perf and sysfs call the two counters that the ratios rest on.
pub const INSTRUCTIONS: [&str; 2] = ["instructions", "inst_retired"];
const CYCLES: [&str; 3] = ["cycles", "cpu-cycles", "cpu_cycles"];

/// A counter's name, taken apart.
struct Spelling<'a> {
    event: String,
    /// Only counters of one scope make a ratio: one type of core, and the same modes.
    scope: (&'a str, [bool; 2]),
}

impl<'a> Spelling<'a> {
    fn of(name: &'a str) -> Self {
        let (unit, rest) = name.split_once('/').unwrap_or(("cpu", name));
        let (event, modes) = rest.split_once(['/', ':']).unwrap_or((rest, ""));
        Self {
            event: event.to_lowercase(),
            scope: (
                unit,
                ['u', 'k'].map(|it| modes.is_empty() || modes.contains(it)),
            ),
        }
    }
}

/// Whether a metric is one of these events, whatever its unit and its modes.
pub fn is_any_of(metric: &str, events: &[&str]) -> bool {
    events.contains(&Spelling::of(metric).event.as_str())
}

/// For each counter that `is_wanted`, its mean over that of one of `bases` in the same scope.
fn ratios<'a>(
    means: impl Iterator<Item = (&'a String, f64)> + Clone,
    is_wanted: impl Fn(&str) -> bool,
    bases: &[&str],
) -> impl Iterator<Item = (&'a String, f64)> {
    means.clone().filter_map(move |(name, mean)| {
        let own = Some(Spelling::of(name)).filter(|it| is_wanted(&it.event))?;
        let (_, base) = means.clone().find(|(other, _)| {
            let other = Spelling::of(other);
            other.scope == own.scope && bases.contains(&other.event.as_str())
        })?;
        (base > 0.0).then(|| (name, mean / base))
    })
}

fn means(metrics: &IndexMap<String, Statistics>) -> impl Iterator<Item = (&String, f64)> + Clone {
    metrics.iter().map(|(name, it)| (name, it.mean))
}

/// Instructions per cycle.
pub fn ipc(metrics: &IndexMap<String, Statistics>) -> Option<f64> {
    let mut all = ratios(means(metrics), |it| INSTRUCTIONS.contains(&it), &CYCLES);
    all.next().map(|(_, ipc)| ipc)
}

/// Each counter of misses, per thousand instructions.
pub fn per_kilo_instruction(metrics: &IndexMap<String, Statistics>) -> IndexMap<String, f64> {
    ratios(means(metrics), |it| it.ends_with("-misses"), &INSTRUCTIONS)
        .map(|(name, ratio)| (name.clone(), 1000.0 * ratio))
        .collect()
}

/// Each metric that the machine lacks or that no measured call has a value for, and why.
pub fn unavailable(setup: &Setup, functions: &[FunctionReport]) -> IndexMap<String, String> {
    let has = |name: &str| functions.iter().any(|it| it.metrics.contains_key(name));
    let why = if has("cpu-time") {
        "its counter ran through no whole call, having to take turns or missing on the CPUs used"
    } else {
        "no call ran on one thread and fiber with all of its context switches seen"
    };
    let empty = (setup.metrics.iter()).filter(|it| has("wall-time") && !has(&it.name));
    (setup.unavailable.iter().cloned())
        .chain(empty.map(|it| (it.name.clone(), why.into())))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metric::Unit;

    fn metrics(means: &[(&str, f64)]) -> IndexMap<String, Statistics> {
        let statistics = |mean| Statistics {
            unit: Unit::Count,
            samples: 1,
            sum: mean as u64,
            min: mean as u64,
            mean,
            stdev: 0.0,
            p50: None,
            p90: None,
            p99: None,
            p999: None,
            max: mean as u64,
        };
        means
            .iter()
            .map(|&(name, mean)| (name.into(), statistics(mean)))
            .collect()
    }

    #[test]
    fn ratios_pair_counters_of_the_same_modes_and_cores() {
        let metrics = metrics(&[
            ("cycles", 9000.0),
            ("cpu_atom/cpu-cycles/u", 7000.0),
            ("cpu/cpu-cycles/u", 1000.0),
            ("instructions:u", 2000.0),
            ("LLC-load-misses:u", 5.0),
            ("branch-misses:k", 9.0),
            ("cache-references:u", 50.0),
        ]);
        assert_eq!(ipc(&metrics), Some(2.0));
        let misses = Vec::from_iter(per_kilo_instruction(&metrics));
        assert_eq!(misses, [("LLC-load-misses:u".into(), 2.5)]);
    }

    #[test]
    fn nothing_is_divided_by_zero() {
        let metrics = metrics(&[
            ("cycles", 0.0),
            ("instructions", 0.0),
            ("cache-misses", 1.0),
        ]);
        assert!(ipc(&metrics).is_none() && per_kilo_instruction(&metrics).is_empty());
    }
}
