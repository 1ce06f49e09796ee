//! Measures the probes' own share of each metric, by tracing functions of tracer's own.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use tracer_common::{Call, Gate, HitKind, MAX_FUNCTIONS, Outcome};

use super::{
    calibration::{Calibration, MetricCost, read_raw},
    counters::move_to,
    kernel::Kernel,
    links::{Closer, Links},
    preflight,
    sites::SiteTable,
    specimens::{self, EXTRA_INSTRUCTIONS, LEAF_INSTRUCTIONS, Leaf},
    sys::widen,
};
use crate::{
    metric::{BUILT_IN, MAX_METRICS, PREEMPTED_TIME, WALL_TIME},
    plan::{Planner, Policy, Probe, Role},
    resolve::{Entry, EntryKind, Image, Objects},
    target::Process,
};

/// Rounds of measurement. The leaves take turns, so that a slow moment hits all alike.
const ROUNDS: usize = 25;
/// Calls of a leaf in one round.
const BATCH: u32 = 12;

const EMULATED: usize = 0;
const STEPPED: usize = 1;
const RETURNING: usize = 2;
const PASSING: usize = 3;
const BARE: usize = 4;
const LONG: usize = 5;
const LEAVES: [Leaf; 6] = [
    specimens::emulated,
    specimens::stepped,
    specimens::returning,
    specimens::passing,
    specimens::bare,
    specimens::long,
];

/// The id of the first specimen. The target's functions have the ids below it.
pub const FIRST_SPECIMEN: u16 = (MAX_FUNCTIONS - LEAVES.len() - 1) as u16;
const OUTER: u16 = FIRST_SPECIMEN + LEAVES.len() as u16;

/// Runs before anything else is attached. The result is also given to the kernel, for the budget.
pub fn calibrate(
    kernel: &Kernel,
    table: &mut SiteTable,
    closer: &mut Closer,
) -> Result<Calibration> {
    let process = Arc::new(Process::open(std::process::id())?);
    let image = Image::of(&process, &mut Objects::default())?;
    let policy = Policy::for_specimens(&process)?;
    let probes = plan_specimens(&image, policy)?;
    let probes = (FIRST_SPECIMEN..)
        .zip(&probes)
        .flat_map(|(id, all)| all.iter().map(move |it| (id, it)));
    let sites = table.place(kernel, &image, probes)?;

    let links = Links::attach(kernel, process.pid(), &sites)?;
    (FIRST_SPECIMEN..=OUTER).for_each(|id| kernel.set_gate(id, Gate::OPEN));
    // A thread of its own leaves no entry behind in the kernel's table.
    let batches = std::thread::scope(|scope| scope.spawn(|| run_everywhere(kernel)).join());
    closer.close(links);

    let calibration = summarise(kernel, &batches.expect("the thread does not panic")?)
        .context("calibration saw none of its own calls; is another debugger tracing tracer?")?;
    let times = calibration.hit_times();
    log::info!("nanoseconds for each kind of hit: {times:?}");
    for (shared, cost) in kernel.shared().control.costs.iter().zip(times) {
        shared.set(cost);
    }
    Ok(calibration)
}

/// The probes of each leaf, and then of the loop around them.
fn plan_specimens(image: &Image, policy: Policy) -> Result<Vec<Vec<Probe>>> {
    let plan = |address: u64, return_probes: bool| {
        let mut planner = Planner::new(
            image,
            Policy {
                return_probes,
                ..policy
            },
            [],
        );
        planner
            .plan(&[Entry {
                address,
                kind: EntryKind::Main,
            }])
            .map(|plan| plan.probes)
    };
    let address = |leaf: usize| LEAVES[leaf] as usize as u64;
    let probes = [
        plan(address(EMULATED), false),
        plan(address(STEPPED), false),
        plan(address(RETURNING), policy.return_probes),
        Planner::new(image, policy, [])
            .marker(address(PASSING), Role::Arrival)
            .map(|it| vec![it]),
        Ok(Vec::new()),
        Ok(Vec::new()),
        plan(specimens::repeat as *const () as u64, false),
    ];
    probes
        .into_iter()
        .collect::<Result<Vec<_>, _>>()
        .map_err(|why| anyhow!("{why}"))
}

/// Runs the specimens under each set of counters, and on each type of core that has its own.
fn run_everywhere(kernel: &Kernel) -> Result<Vec<Vec<Call>>> {
    let mut calls = vec![Vec::new(); LEAVES.len()];
    let homes = kernel.counters.homes();
    for home in 0..homes.len().max(1) {
        if let Some(cpus) = homes.get(home) {
            move_to(cpus.iter().copied());
        }
        for _ in 0..kernel.counters.turns() {
            for (all, more) in calls.iter_mut().zip(run(kernel)?) {
                all.extend(more);
            }
            kernel.counters.rotate(&kernel.shared().control);
        }
    }
    Ok(calls)
}

/// For each leaf, the records of its calls and of the loops around them.
fn run(kernel: &Kernel) -> Result<Vec<Vec<Call>>> {
    for _ in 0..ROUNDS {
        // SAFETY: the specimens keep to the C calling convention and touch only their own stack.
        LEAVES
            .iter()
            .for_each(|&leaf| unsafe { specimens::repeat(leaf, BATCH) });
    }
    let mut calls: Vec<Call> = Vec::new();
    for mut ring in kernel.call_rings()? {
        while let Some(record) = ring.next() {
            calls.push(widen(&record));
        }
    }
    calls.sort_by_key(|call| call.began);
    let batches: Vec<_> = calls.chunk_by(|_, next| next.function != OUTER).collect();
    ensure!(
        batches.len() == ROUNDS * LEAVES.len()
            && calls.iter().all(|it| it.outcome == Outcome::MEASURED),
        "calibration missed some of its own calls; is a debugger attached to tracer?",
    );
    let of_leaf = |leaf| {
        batches
            .iter()
            .skip(leaf)
            .step_by(LEAVES.len())
            .flat_map(|it| it.iter().copied())
            .collect()
    };
    Ok((0..LEAVES.len()).map(of_leaf).collect())
}

fn summarise(kernel: &Kernel, calls: &[Vec<Call>]) -> Option<Calibration> {
    let (mut by_metric, mut jitter) = (Vec::new(), 0.0);
    let events = kernel
        .counters
        .events()
        .map(|event| event.counts_instructions());
    let metrics = BUILT_IN.map(|_| false).into_iter().chain(events);
    for (metric, counts_instructions) in metrics.enumerate() {
        let sorted = |leaf: usize, outer: bool, per_instruction: f64| {
            let calls = calls[leaf]
                .iter()
                .filter(|call| (call.function == OUTER) == outer);
            let mut values: Vec<f64> = calls
                .filter_map(|call| {
                    let own_work = LEAF_INSTRUCTIONS as f64 - f64::from(call.skipped);
                    let mut raw = [0; MAX_METRICS];
                    (read_raw(call, &mut raw) >> metric & 1 != 0)
                        .then(|| raw[metric] as f64 - own_work * per_instruction)
                })
                .collect();
            values.sort_by(f64::total_cmp);
            values
        };
        // A counter such as cycles may take a whole number for each light instruction. Less than
        // one is lost in its noise, and so is any time.
        let least = |leaf| sorted(leaf, true, 0.0).first().copied();
        let per_instruction = match (least(LONG), least(BARE)) {
            _ if counts_instructions => 1.0,
            (Some(long), Some(bare)) if metric >= BUILT_IN.len() => {
                let extra = EXTRA_INSTRUCTIONS as f64 * f64::from(BATCH);
                ((long - bare) / extra + 0.1).floor().max(0.0)
            }
            _ => 0.0,
        };
        let quantile = |leaf, outer, share: f64| {
            let values = sorted(leaf, outer, if outer { 0.0 } else { per_instruction });
            values.get((values.len() as f64 * share) as usize).copied()
        };
        let inside = |leaf| quantile(leaf, false, 0.5);
        let whole = |leaf| {
            Some((quantile(leaf, true, 0.5)? - quantile(BARE, true, 0.5)?) / f64::from(BATCH))
        };
        let costs = || {
            let (emulated, pair) = (whole(PASSING)?, whole(EMULATED)?);
            let mut hits = [0.0; HitKind::COUNT];
            hits[HitKind::EMULATED.index()] = emulated;
            hits[HitKind::STEPPED.index()] = emulated + whole(STEPPED)? - pair;
            hits[HitKind::RETURN.index()] = emulated + whole(RETURNING)? - pair;
            hits[HitKind::RECORD.index()] = pair - 2.0 * emulated;
            let base = inside(EMULATED)?;
            Some(MetricCost {
                base,
                stepped_entry: inside(STEPPED)? - base,
                return_exit: inside(RETURNING)? - base,
                hits,
                per_instruction: per_instruction as i64,
            })
        };
        by_metric
            .push(costs().filter(|_| metric != PREEMPTED_TIME || preflight::tells_preemption()));
        if metric == WALL_TIME {
            costs()?;
            jitter = quantile(EMULATED, false, 0.9)? - quantile(EMULATED, false, 0.1)?;
        }
    }
    by_metric.extend(vec![Some(MetricCost::default()); kernel.tallies]);
    Some(Calibration::new(&by_metric, jitter))
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;

    #[test]
    fn each_specimen_gets_the_sites_that_it_stands_for() -> Result<()> {
        let image = Image::of(
            &Arc::new(Process::open(std::process::id())?),
            &mut Objects::default(),
        )?;
        let plans = plan_specimens(
            &image,
            Policy {
                return_probes: true,
                shadow_stack: false,
            },
        )?;
        let sites =
            |leaf: usize| Vec::from_iter(plans[leaf].iter().map(|it| (it.role, it.at.kind)));
        let exit = (Role::Exit, HitKind::EMULATED);
        assert_eq!(sites(EMULATED), [(Role::Entry, HitKind::EMULATED), exit]);
        assert_ne!(plans[EMULATED][0].at.address, plans[EMULATED][1].at.address);
        assert_eq!(sites(STEPPED), [(Role::Entry, HitKind::STEPPED), exit]);
        assert_eq!(
            sites(RETURNING),
            [(Role::EntryAndReturn, HitKind::EMULATED)]
        );
        Ok(())
    }
}
