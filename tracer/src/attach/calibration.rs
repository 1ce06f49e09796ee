//! Takes the probes' own share out of each record.

use tracer_common::{Call, HitKind, Outcome, Validity};

use crate::metric::{
    BUILT_IN, CPU_TIME, MAX_METRICS, MIGRATIONS, PREEMPTED_TIME, SWITCHES, Sample, WALL_TIME,
};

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
    /// What is added back for each instruction that the sites leave out.
    pub per_instruction: i64,
}

impl MetricCost {
    /// What a call's own two sites add.
    fn of_sites(&self, stepped_entry: bool, return_exit: bool) -> f64 {
        let only_if = |condition, cost| if condition { cost } else { 0.0 };
        self.base
            + only_if(stepped_entry, self.stepped_entry)
            + only_if(return_exit, self.return_exit)
    }
}

/// What the probes add to every metric on this machine.
#[derive(Clone, Debug)]
pub struct Calibration {
    /// How much the wall time of an empty call varies, in nanoseconds.
    pub jitter: f64,
    costs: Vec<MetricCost>,
    /// One bit for each metric that has a cost.
    known: u32,
    /// [`MetricCost::per_instruction`] of each metric.
    per_instruction: [i64; MAX_METRICS],
    /// [`MetricCost::of_sites`] for each pair of arguments, since every record needs it.
    of_sites: [[[i64; MAX_METRICS]; 2]; 2],
}

impl Calibration {
    /// `costs` go by metric. A counter that never ran during the calibration has none, and so
    /// gets no values.
    pub fn new(costs: &[Option<MetricCost>], jitter: f64) -> Self {
        let known = (0..)
            .zip(costs)
            .map(|(metric, cost)| u32::from(cost.is_some()) << metric)
            .sum();
        let costs: Vec<_> = costs.iter().map(|cost| cost.unwrap_or_default()).collect();
        let by_metric = |each: &dyn Fn(&MetricCost) -> i64| {
            std::array::from_fn(|metric| costs.get(metric).map_or(0, each))
        };
        Self {
            jitter,
            known,
            per_instruction: by_metric(&|cost| cost.per_instruction),
            of_sites: [false, true].map(|entry| {
                [false, true]
                    .map(|exit| by_metric(&|cost| cost.of_sites(entry, exit).round() as i64))
            }),
            costs,
        }
    }

    /// Each kind of probe work in nanoseconds.
    pub fn hit_times(&self) -> [u64; HitKind::COUNT] {
        self.costs[WALL_TIME].hits.map(|time| time as u64)
    }

    /// Overwrites `sample` with a record's true values. `started` is the start of the trace.
    #[inline]
    pub fn correct(&self, call: &Call, started: u64, sample: &mut Sample) {
        sample.began = call.began.saturating_sub(started);
        sample.thread_name = call.thread_name;
        (sample.pid, sample.tid, sample.cpu) = (call.pid, call.tid, call.cpu);
        (sample.function, sample.period, sample.outcome) =
            (call.function, call.period, call.outcome);
        (sample.parent, sample.is_phase) = (call.parent, call.is_phase != 0);
        if !matches!(call.outcome, Outcome::MEASURED | Outcome::IN_FLIGHT) {
            (sample.valid, sample.overhead) = (0, 0);
            return;
        }
        sample.valid = read_raw(call, &mut sample.values) & self.known;
        let values = &mut sample.values[..self.costs.len()];
        let mut nested = call.cost.hits.0;
        // Without any hit, not even the exit's, one site both began and ended the call.
        let is_empty = call.outcome == Outcome::MEASURED && nested == [0; HitKind::COUNT];
        let exit_hit = |kind| u32::from(kind == call.exit.index());
        nested = std::array::from_fn(|kind| nested[kind].saturating_sub(exit_hit(kind)));
        let mut own = self.of_sites[usize::from(call.entry == HitKind::STEPPED)]
            [usize::from(call.exit == HitKind::RETURN)];
        if is_empty {
            own.iter_mut()
                .zip(&*values)
                .for_each(|(own, &raw)| *own = raw as i64);
        } else if nested != [0; HitKind::COUNT] {
            for (own, cost) in own.iter_mut().zip(&self.costs) {
                let each = nested
                    .iter()
                    .zip(cost.hits)
                    .map(|(&hits, each)| f64::from(hits) * each);
                *own += each.sum::<f64>().round() as i64;
            }
        }
        for ((value, own), each) in values.iter_mut().zip(own).zip(self.per_instruction) {
            let skipped = i64::from(call.skipped) * each;
            *value = (*value as i64)
                .wrapping_add(skipped.wrapping_sub(own))
                .max(0) as u64;
        }
        sample.overhead = call.cost.wall_time.saturating_sub(sample.values[WALL_TIME]);
    }
}

/// Copies a record's values as the kernel measured them, and tells which are the call's own.
#[inline]
pub(super) fn read_raw(call: &Call, values: &mut [u64; MAX_METRICS]) -> u32 {
    let cost = &call.cost;
    (values[WALL_TIME], values[CPU_TIME]) = (cost.wall_time, cost.cpu_time);
    (values[SWITCHES], values[MIGRATIONS]) = (cost.switches.into(), cost.migrations.into());
    values[PREEMPTED_TIME] = cost.preempted_time;
    values[BUILT_IN.len()..].copy_from_slice(&cost.counters);
    let scheduler = u32::from(call.valid.0 & Validity::SCHEDULER != 0);
    let counters = call.valid.0 & (Validity::SCHEDULER - 1);
    1 << WALL_TIME
        | scheduler << CPU_TIME
        | scheduler << SWITCHES
        | scheduler << MIGRATIONS
        | scheduler << PREEMPTED_TIME
        | counters << BUILT_IN.len()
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
        Calibration::new(&[Some(cost)], 0.0).correct(&call, 0, &mut sample);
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
