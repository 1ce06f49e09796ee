//! Moves hot functions into windows, and opens those at random times.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    os::fd::OwnedFd,
    thread::{self, JoinHandle},
};

use anyhow::Result;
use tracer_common::{BURST_NS, Outcome, Share, Usage, WINDOW_NS, Word};

use super::{
    arrears::Arrears,
    blame::{STEADY_PART, Suspect, culprits},
    ledger::Ledger,
    patience::Patience,
    stragglers::Stragglers,
};
use crate::{
    attach::{Links, Placed, now, prepare_watchpoints},
    trace::{catalog::LOADER, probes::Probes},
};

/// The wait for calls to end by themselves after a window, and between later looks.
const GRACE_NS: u64 = 200_000;
/// The longest sampling period. The collector keeps a count for each thread of a period.
const PERIOD_NS: u64 = 10_000_000_000;

/// Where the sampled functions' probes are in their cycle.
#[derive(Clone, Copy)]
enum Phase {
    /// Off, or on at no cost for calls that only they can follow.
    Waiting,
    /// On, in a window that closes then.
    Open { until: u64 },
    /// On since the window closed, for calls that began in it.
    Draining { since: u64, look_at: u64, cost: u64 },
}

/// Enforces one budget.
pub struct Governor {
    budget: f64,
    phase: Phase,
    /// The sampled functions' probes, while they are on.
    links: Links,
    next_window: u64,
    /// How many threads paid for the last window at once, at least one.
    parallelism: f64,
    patience: Patience,
    arrears: Arrears,
    ledger: Ledger,
    stragglers: Stragglers,
    watchpoints_prepared: Option<JoinHandle<Option<OwnedFd>>>,
}

/// Reads and resets a counter of each distinct site.
fn collect<'a>(
    sites: impl Iterator<Item = &'a Placed>,
    counters: &[Word],
) -> Vec<(&'a Placed, u64)> {
    let distinct: BTreeMap<_, _> = sites.map(|site| (site.index, site)).collect();
    distinct
        .into_values()
        .map(|site| (site, counters[site.index as usize].take()))
        .collect()
}

/// What the sites that are on only in windows have cost since the last look.
fn window_costs(probes: &Probes) -> Vec<(&Placed, u64)> {
    collect(
        probes.sites().filter(|site| !probes.is_steady(site)),
        &probes.kernel.shared().site_time,
    )
}

fn total(costs: &[(&Placed, u64)]) -> u64 {
    costs.iter().map(|(_, cost)| cost).sum()
}

impl Governor {
    /// `budget` is the share of a thread's time that probes may take, from now on.
    pub fn new(probes: &Probes, budget: f64) -> Self {
        let control = &probes.kernel.shared().control;
        control
            .share
            .set((budget * Share::WHOLE as f64).ceil() as u64);
        Self {
            budget,
            phase: Phase::Waiting,
            links: Links::default(),
            next_window: u64::MAX,
            parallelism: 1.0,
            patience: Patience::default(),
            arrears: Arrears::default(),
            ledger: Ledger::default(),
            stragglers: Stragglers::default(),
            watchpoints_prepared: None,
        }
    }

    /// Notes when the probes went live.
    pub fn start(&mut self, started: u64) {
        self.ledger.trace_started = started;
        self.arrears = Arrears::since(started);
    }

    /// When [`Self::advance`] is next due.
    pub fn deadline(&self) -> u64 {
        match self.phase {
            Phase::Waiting => self.next_window,
            Phase::Open { until } => until,
            Phase::Draining { look_at, .. } => look_at.min(self.next_window),
        }
    }

    /// Whether a delay now would cost the target.
    pub fn is_in_window(&self) -> bool {
        matches!(self.phase, Phase::Open { .. })
    }

    pub fn thread_ended(&mut self, tid: u32, usage: Usage) {
        self.ledger.thread_ended(tid, usage);
    }

    pub fn call_followed(&mut self, probes: &mut Probes) {
        self.stragglers.reap(probes);
    }

    /// Closes the books, so that the calls so far can be weighed.
    pub fn end_period(&mut self, probes: &Probes) {
        if !probes.sampled.is_empty() {
            self.ledger.cut(probes);
        }
    }

    /// Does whatever is due.
    pub fn advance(&mut self, probes: &mut Probes) -> Result<()> {
        let alarm = probes.kernel.shared().control.alarm.get();
        if alarm != 0 {
            self.answer_alarm(probes, alarm - 1)?;
        }
        match self.phase {
            Phase::Open { until } if now() >= until => self.close_window(probes)?,
            Phase::Open { .. } => return Ok(()),
            _ => {}
        }
        if let Phase::Draining {
            since,
            look_at,
            cost,
        } = self.phase
            && now() >= look_at
        {
            self.drain(probes, since, cost);
        }
        if now() >= self.next_window {
            self.open_window(probes)?;
        }
        Ok(())
    }

    /// Takes the sampled functions' probes off at once, and closes the books.
    pub fn stop(&mut self, probes: &mut Probes) {
        probes.close_window(std::mem::take(&mut self.links));
        self.phase = Phase::Waiting;
        self.stragglers.reap(probes);
        self.ledger.cut(probes);
    }

    /// The time in which the budget pays off `cost` nanoseconds of one thread's.
    fn time_to_pay(&self, cost: f64) -> u64 {
        (cost / (self.budget * (1.0 - STEADY_PART))) as u64
    }

    fn answer_alarm(&mut self, probes: &mut Probes, lasted: u64) -> Result<()> {
        let shared = probes.kernel.shared();
        let blamed = collect(probes.sites(), &shared.blame);
        let suspects = blamed.iter().map(|&(site, blame)| Suspect {
            blame,
            users: if probes.is_steady(site) {
                &site.users
            } else {
                &[]
            },
        });
        let mut hot = culprits(suspects.collect(), lasted);
        hot.retain(|function| *function != LOADER && !probes.sampled.contains(function));
        if !hot.is_empty() {
            self.demote(probes, hot)?;
        }
        let control = &probes.kernel.shared().control;
        control.epoch.set(control.epoch.get() + 1);
        control.alarm.set(0);
        Ok(())
    }

    /// Samples the `hot` functions. If alarms have cost too much, all others rest until a window
    /// finds them quiet.
    fn demote(&mut self, probes: &mut Probes, hot: BTreeSet<u16>) -> Result<()> {
        log::info!("over budget: sampling {} more functions", hot.len());
        self.ledger.cut(probes);
        hot.iter().for_each(|&it| self.patience.blame(it));
        probes.sampled.extend(hot);
        let rest = self
            .arrears
            .update(self.ledger.began(), self.budget, self.ledger.probe_times());
        if rest.is_some() {
            self.sample_the_others(probes);
        }
        probes.open_gates();
        // The old links stay for the calls that are under way.
        self.links.merge(probes.adjust_links()?);
        if !self.is_in_window() {
            self.phase = Phase::Draining {
                since: now(),
                look_at: 0,
                cost: 0,
            };
        }
        if self.next_window == u64::MAX {
            self.next_window = now() + fastrand::u64(..=self.time_to_pay(WINDOW_NS as f64) / 2);
        }
        self.next_window = self
            .next_window
            .max(now().saturating_add(rest.unwrap_or(0)));
        self.watchpoints_prepared
            .get_or_insert_with(|| thread::spawn(|| prepare_watchpoints().ok()));
        Ok(())
    }

    /// Samples every function that is not sampled yet, until its first quiet window.
    fn sample_the_others(&mut self, probes: &mut Probes) {
        let users = probes.sites().flat_map(|site| &site.users).copied();
        let others =
            BTreeSet::from_iter(users.filter(|it| *it != LOADER && !probes.sampled.contains(it)));
        log::info!("too many alarms: resting {} more functions", others.len());
        others.iter().for_each(|&it| self.patience.excuse(it));
        probes.sampled.extend(others);
    }

    fn open_window(&mut self, probes: &mut Probes) -> Result<()> {
        // A perf event that is being closed adds to each hit a cost that no calibration has seen.
        if !probes.kernel.multi_links && probes.closer.is_busy() {
            self.next_window = now() + fastrand::u64(WINDOW_NS..10 * WINDOW_NS);
            return Ok(());
        }
        // Old kernels take a while to remove probes, and what that cost is paid off first.
        let late = total(&window_costs(probes)) as f64 / self.parallelism;
        if late > WINDOW_NS as f64 / 4.0 {
            self.next_window = now() + self.time_to_pay(late);
            return Ok(());
        }
        self.stragglers.settle_abandoned(probes);
        if matches!(self.phase, Phase::Waiting) {
            // With the probes off, another call may have taken such a call's slot unseen.
            probes.settle(self.stragglers.unwatched(probes).0, Outcome::CUT_OFF);
        }
        let began = now();
        let earlier = std::mem::replace(&mut self.links, probes.attach_window()?);
        probes.closer.close(earlier);
        let opens_at = now();
        probes.kernel.shared().control.schedule_window(opens_at);
        self.ledger.windows.push(opens_at);
        self.phase = Phase::Open {
            until: opens_at + WINDOW_NS,
        };
        // Taking probes off disturbs the target about as long as putting them on does.
        let cost = (WINDOW_NS + 2 * (opens_at - began)) as f64 + late;
        self.next_window =
            opens_at + WINDOW_NS.max(self.time_to_pay(cost * (0.5 + fastrand::f64())));
        Ok(())
    }

    fn close_window(&mut self, probes: &mut Probes) -> Result<()> {
        self.phase = Phase::Draining {
            since: now(),
            look_at: 0,
            cost: 0,
        };
        let costs = window_costs(probes);
        self.parallelism = (total(&costs) as f64 / WINDOW_NS as f64).max(1.0);
        let mut by_function = HashMap::<u16, u64>::new();
        for (site, cost) in costs {
            site.users
                .iter()
                .for_each(|user| *by_function.entry(*user).or_default() += cost);
        }
        let quiet = (WINDOW_NS as f64 * self.budget * STEADY_PART) as u64;
        let mut cooled = probes.sampled.clone();
        cooled.retain(|function| {
            let is_quiet = by_function.get(function).is_none_or(|&cost| cost <= quiet);
            self.patience.observe(*function, is_quiet)
        });

        if !cooled.is_empty() || now() - self.ledger.began() > PERIOD_NS {
            self.ledger.cut(probes);
        }
        if !cooled.is_empty() {
            log::info!(
                "cooled down: tracing every call of {} more functions",
                cooled.len()
            );
            probes.sampled.retain(|function| !cooled.contains(function));
            self.links.merge(probes.adjust_links()?);
            probes.open_gates();
        }
        if probes.sampled.is_empty() {
            probes.kernel.shared().control.period.set(0);
            self.next_window = u64::MAX;
        }
        Ok(())
    }

    /// Takes the probes off as soon as no call needs them, or they have cost a burst's worth.
    fn drain(&mut self, probes: &mut Probes, since: u64, cost: u64) {
        let elapsed = now() - since;
        let recent = (total(&window_costs(probes)) as f64 / self.parallelism) as u64;
        let recent = recent.min(elapsed.saturating_sub(cost));
        let cost = cost + recent;
        self.next_window = self
            .next_window
            .saturating_add(self.time_to_pay(recent as f64));

        let (mut calls, busy) = self.stragglers.unwatched(probes);
        let patient = elapsed < GRACE_NS;
        if !patient {
            calls = self.stragglers.watch(probes, calls);
        }
        let affordable = (cost as f64) < BURST_NS as f64 * self.budget;
        if affordable && (!calls.is_empty() || busy && patient) {
            // Probes that nobody hits can wait, since an alarm wakes the supervisor.
            let wait = if recent > 0 {
                GRACE_NS
            } else {
                elapsed.clamp(GRACE_NS, WINDOW_NS)
            };
            self.phase = Phase::Draining {
                since,
                look_at: now() + wait,
                cost,
            };
            return;
        }
        probes.settle(calls, Outcome::CUT_OFF);
        probes.close_window(std::mem::take(&mut self.links));
        self.phase = Phase::Waiting;
    }
}
