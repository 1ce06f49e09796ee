//! Takes the probes' own share out of each record.

use tracer_common::{Call, HitKind, MAX_COUNTERS, Outcome, Validity};

use crate::metric::{BUILT_IN, CPU_TIME, MAX_METRICS, MIGRATIONS, SWITCHES, Sample, WALL_TIME};

/// What the probes add to one metric.
#[derive(Clone, Copy, Debug, Default)]
pub struct MetricCost {
    /// To a call from an emulated entry to an exit site.
    pub base: f64,
    /// On top of that, when the entry is single-stepped.
    pub stepped_entry: f64,
    /// On top of that, when a return probe ends the call.
    pub return_exit: f64,
    /// To the calls around it, for each piece of probe work by [`HitKind`].
    pub hits: [f64; HitKind::COUNT],
    /// The metric counts instructions, so those that the sites leave out are added back.
    pub counts_instructions: bool,
}

/// What the probes add to every metric on this machine.
#[derive(Clone, Debug, Default)]
pub struct Calibration {
    /// By metric. A counter that never ran during the calibration has no cost, and so no values.
    pub metrics: Vec<Option<MetricCost>>,
    /// How much the wall time of an empty call varies, in nanoseconds.
    pub jitter: f64,
}

impl Calibration {
    /// Each kind of probe work in nanoseconds.
    pub fn hit_times(&self) -> [u64; HitKind::COUNT] {
        self.metrics[WALL_TIME]
            .unwrap_or_default()
            .hits
            .map(|time| time as u64)
    }

    /// Overwrites `sample` with a record's true values. `started` is the start of the trace.
    #[inline]
    pub fn correct(&self, call: &Call, started: u64, sample: &mut Sample) {
        sample.began = call.began.saturating_sub(started);
        (sample.caller, sample.thread_name) = (call.caller, call.thread_name);
        (sample.pid, sample.tid, sample.cpu) = (call.pid, call.tid, call.cpu);
        (sample.function, sample.period, sample.outcome) =
            (call.function, call.period, call.outcome);
        (sample.valid, sample.overhead) = (0, 0);
        if !matches!(call.outcome, Outcome::MEASURED | Outcome::IN_FLIGHT) {
            return;
        }
        // Without any hit, not even the exit's, one site both began and ended the call.
        let is_empty = call.outcome == Outcome::MEASURED && call.cost.hits.0 == [0; HitKind::COUNT];
        let mut nested = call.cost.hits.0;
        nested[call.exit.index()] = nested[call.exit.index()].saturating_sub(1);
        let has_nested = nested != [0; HitKind::COUNT];
        for (metric, cost) in self.metrics.iter().enumerate() {
            let (Some(cost), Some(raw)) = (cost, raw_value(call, metric)) else {
                continue;
            };
            let mut own = cost.base;
            own += if call.entry == HitKind::STEPPED {
                cost.stepped_entry
            } else {
                0.0
            };
            own += if call.exit == HitKind::RETURN {
                cost.return_exit
            } else {
                0.0
            };
            if has_nested {
                own += nested
                    .iter()
                    .zip(cost.hits)
                    .map(|(&hits, each)| f64::from(hits) * each)
                    .sum::<f64>();
            }
            let skipped = if cost.counts_instructions {
                call.skipped.into()
            } else {
                0
            };
            let own = if is_empty {
                raw as i64
            } else {
                (own + 0.5f64.copysign(own)) as i64
            };
            sample.values[metric] = raw.saturating_add_signed(skipped - own);
            sample.valid |= 1 << metric;
        }
        sample.overhead = call.cost.wall_time.saturating_sub(sample.values[WALL_TIME]);
    }
}

/// A record's value for one metric as the kernel measured it, if it is the call's own.
#[inline]
pub(super) fn raw_value(call: &Call, metric: usize) -> Option<u64> {
    const _: () = assert!(MAX_METRICS - BUILT_IN.len() == MAX_COUNTERS);
    let (bit, value) = match metric {
        WALL_TIME => return Some(call.cost.wall_time),
        CPU_TIME => (Validity::SCHEDULER, call.cost.cpu_time),
        SWITCHES => (Validity::SCHEDULER, call.cost.switches.into()),
        MIGRATIONS => (Validity::SCHEDULER, call.cost.migrations.into()),
        _ => (
            1 << (metric - BUILT_IN.len()),
            call.cost.counters[metric - BUILT_IN.len()],
        ),
    };
    (call.valid.0 & bit != 0).then_some(value)
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;

    fn corrected(wall_time: u64, hits: [u32; 4], entry: HitKind, exit: HitKind) -> u64 {
        let hit_costs = [400.0, 4000.0, 250.0, 100.0];
        let cost = MetricCost {
            base: 300.0,
            stepped_entry: 3600.0,
            return_exit: -50.0,
            hits: hit_costs,
            ..Default::default()
        };
        let mut call = Call {
            entry,
            exit,
            ..Call::zeroed()
        };
        (call.cost.wall_time, call.cost.hits.0) = (wall_time, hits);
        let mut sample = Sample::default();
        Calibration {
            metrics: vec![Some(cost)],
            jitter: 0.0,
        }
        .correct(&call, 0, &mut sample);
        sample.wall_time()
    }

    #[test]
    fn each_kind_of_site_has_its_own_share() {
        assert_eq!(
            corrected(1300, [1, 0, 0, 0], HitKind::EMULATED, HitKind::EMULATED),
            1000
        );
        assert_eq!(
            corrected(4850, [0, 0, 1, 0], HitKind::STEPPED, HitKind::RETURN),
            1000
        );
    }

    #[test]
    fn nested_probes_come_out_whole() {
        assert_eq!(
            corrected(8800, [10, 1, 10, 10], HitKind::EMULATED, HitKind::STEPPED),
            1000
        );
    }

    #[test]
    fn nothing_goes_below_zero() {
        assert_eq!(
            corrected(290, [1, 0, 0, 0], HitKind::EMULATED, HitKind::EMULATED),
            0
        );
        assert_eq!(
            corrected(999, [0; 4], HitKind::EMULATED, HitKind::EMULATED),
            0
        );
    }
}
