//! Opens the perf events that the programs read, and lets them take turns if they must.
//!
//! BPF cannot read an inherited event, and per-thread events would miss short-lived threads. So
//! each event is pinned on each CPU, and the scheduler's tracepoint keeps the threads' shares apart.
//! The kernel never multiplexes a pinned event, and fails each read of one that is not running
//! (`perf_event_read_local`, since Linux 4.19). A break between two good reads comes only from
//! tracer's own switching, which [`Control::counting_since`] tells the programs of.

mod counter;
mod lack;
mod schedule;

use std::{
    io,
    os::fd::AsRawFd,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use tracer_common::{Control, MAX_COUNTERS};

use self::{counter::Counter, schedule::Schedule};
pub(super) use self::{
    counter::{attributes, breakpoint, is_lack, move_to},
    lack::explain,
};
use super::{kernel::now, sys::Map};
use crate::metric::{Event, Source};

/// Later than any call begins. The programs compare times by the sign of their difference.
const NEVER: u64 = i64::MAX as u64;
/// A look at a counter interrupts every CPU, so only one tick in this many takes one.
const TICKS_PER_LOOK: usize = 10;
/// What most CPUs have.
const DEBUG_REGISTERS: usize = 4;
/// How long to wait for them, over all events.
const PATIENCE_NS: u64 = 1_000_000_000;

/// The open events, and the default ones that this machine lacks.
#[derive(Default)]
pub struct Counters {
    open: Vec<Counter>,
    /// The CPUs that were online at the start.
    cpus: Vec<u32>,
    patient_until: u64,
    schedule: Schedule,
    turn: AtomicUsize,
    ticks: AtomicUsize,
    /// Each default counter that is missing, and why.
    pub unavailable: Vec<(String, String)>,
}

impl Counters {
    /// Opens the events that were asked for, all of which must count, or else the defaults.
    pub fn open(asked: Option<&[Event]>) -> Result<Self> {
        let events = asked.map_or_else(Event::defaults, <[Event]>::to_vec);
        ensure!(
            events.len() <= MAX_COUNTERS,
            "{} events were asked for, and a trace takes {MAX_COUNTERS}; split them over two runs",
            events.len(),
        );
        let mut counters = Self::none()?;
        for (index, event) in events.iter().enumerate() {
            let name = &event.name;
            ensure!(
                events[..index].iter().all(|other| other.name != *name),
                "two events are called {name}; rename one, as in `cycles/name=again/u`"
            );
            match counters.open_one(event) {
                Ok(counter) => counters.open.push(counter),
                Err(why) if asked.is_some() => {
                    bail!("cannot count {name}: {why}; leave it out of -e")
                }
                Err(why) => counters.unavailable.push((name.clone(), why)),
            }
        }
        let events: Vec<_> = counters.events().collect();
        counters.schedule = match Schedule::of(&events, |set| counters.fit(set)) {
            Ok(schedule) => schedule,
            Err(group) => bail!(
                "the CPU has too few free counters for {}; split the group, or see `tracer doctor`",
                counters.names(&group)
            ),
        };
        Ok(counters)
    }

    fn none() -> Result<Self> {
        Ok(Self {
            cpus: online_cpus()?,
            patient_until: now() + PATIENCE_NS,
            ..Self::default()
        })
    }

    /// Why each event does not count here, unless it does.
    pub fn lacks(events: &[Event]) -> Result<Vec<Option<String>>> {
        let counters = Self::none()?;
        Ok(events
            .iter()
            .map(|it| counters.open_one(it).err())
            .collect())
    }

    /// How many copies of an event count at once, beside what others hold now.
    pub fn room_for(event: &Event) -> Result<usize> {
        let mut counters = Self::none()?;
        for room in 0..MAX_COUNTERS {
            counters.open.extend(Counter::open(event, &counters.cpus));
            if counters.len() == room || !counters.fit(&Vec::from_iter(0..=room)) {
                return Ok(room);
            }
        }
        Ok(MAX_COUNTERS)
    }

    fn open_one(&self, event: &Event) -> Result<Counter, String> {
        let counter = self
            .open_patiently(event)
            .or_else(|error| self.borrow_register(event, error))
            .map_err(|error| lack::explain(event, &error, &self.cpus))?;
        let runs = counter.start().map(|()| counter.total().is_some());
        counter.stop();
        match runs {
            Err(error) => Err(lack::explain(event, &error, &self.cpus)),
            Ok(false) => Err("other programs hold all of the counters that can count it".into()),
            Ok(true) if lack::is_dead(&counter, &self.cpus) => Err(lack::STAYS_AT_ZERO.into()),
            Ok(true) => Ok(counter),
        }
    }

    /// The kernel frees the debug registers of a trace that has just ended after a grace period.
    fn open_patiently(&self, event: &Event) -> io::Result<Counter> {
        let held = self.events().filter(|it| it.source == Source::Breakpoint);
        let expects_room = held.count() < DEBUG_REGISTERS;
        loop {
            match Counter::open(event, &self.cpus) {
                Err(error) if is_full(&error) && expects_room && now() < self.patient_until => {
                    std::thread::sleep(Duration::from_millis(5));
                }
                outcome => return outcome,
            }
        }
    }

    /// Finds the least used debug register outside the event's own group.
    fn borrow_register(&self, event: &Event, error: io::Error) -> io::Result<Counter> {
        let mates =
            (self.open.iter()).filter(|it| event.group.is_some() && it.event.group == event.group);
        let lender = (self.open.iter())
            .filter(|it| it.can_lend_to(event) && !mates.clone().any(|mate| mate.shares_with(it)))
            .min_by_key(|it| Arc::strong_count(&it.descriptors));
        match lender {
            Some(lender) if is_full(&error) => Ok(Counter {
                event: event.clone(),
                descriptors: Arc::clone(&lender.descriptors),
            }),
            _ => Err(error),
        }
    }

    /// Tries counters together, since the NMI watchdog or another program may hold a register.
    fn fit(&self, set: &[usize]) -> bool {
        let set: Vec<_> = set.iter().map(|&index| &self.open[index]).collect();
        let is_alone =
            |it: &&Counter| set.iter().filter(|other| it.shares_with(other)).count() == 1;
        let fit = set.iter().all(is_alone)
            && set.iter().all(|it| it.start().is_ok())
            && set.iter().all(|it| it.total().is_some());
        set.iter().for_each(|it| it.stop());
        fit
    }

    /// The open events, in the order of a record's counters.
    pub fn events(&self) -> impl Iterator<Item = &Event> {
        self.open.iter().map(|counter| &counter.event)
    }

    pub(super) fn len(&self) -> usize {
        self.open.len()
    }

    fn names(&self, set: &[usize]) -> String {
        let names: Vec<_> = set
            .iter()
            .map(|&it| self.open[it].event.name.as_str())
            .collect();
        format!("{{{}}}", names.join(", "))
    }

    /// What a reader of their figures should know.
    pub fn notes(&self) -> Vec<String> {
        let turns: Vec<_> = self
            .schedule
            .turns
            .iter()
            .map(|it| self.names(it))
            .collect();
        let rotation = (!turns.is_empty()).then(|| {
            format!(
                "More events were asked for than fit, so these sets took turns: {}. An event has \
                 samples only from the calls that began and ended within a turn of about 100 ms, \
                 which favours short calls. Nothing is scaled.",
                turns.join(", ")
            )
        });
        let partial = self.partial().map(|it| {
            format!(
                "{} counts on {} of the {} CPUs. A call that ran on another has no value for it.",
                it.event.name,
                it.descriptors.len(),
                self.cpus.len()
            )
        });
        rotation.into_iter().chain(partial).collect()
    }

    fn partial(&self) -> impl Iterator<Item = &Counter> {
        (self.open.iter()).filter(|it| it.descriptors.len() < self.cpus.len())
    }

    /// The sets of CPUs that a thread must visit to meet every counter. None if any CPU will do.
    pub(super) fn homes(&self) -> Vec<Vec<u32>> {
        let mut homes: Vec<Vec<_>> = self.partial().map(|it| it.cpus().collect()).collect();
        homes.sort();
        homes.dedup();
        homes
    }

    /// After this many calls of [`Self::rotate`], every counter has run.
    pub(super) fn turns(&self) -> usize {
        self.schedule.turns.len().max(1)
    }

    /// Gives the events to the programs, and starts the first set.
    pub(super) fn hand_over(&self, map: &Map, cpus: u32, control: &Control) -> Result<()> {
        for (index, counter) in self.open.iter().enumerate() {
            control.counting_since[index].set(NEVER);
            for (cpu, descriptor) in counter.descriptors.iter() {
                map.set(
                    index as u32 * cpus + cpu,
                    &descriptor.as_raw_fd().to_ne_bytes(),
                )
                .with_context(|| format!("BPF programs cannot read {}", counter.event.name))?;
            }
        }
        self.start(&self.schedule.steady, control);
        self.start(self.on_turn(), control);
        Ok(())
    }

    fn on_turn(&self) -> &[usize] {
        let turn = self.schedule.turns.get(self.turn.load(Relaxed));
        turn.map_or(&[], Vec::as_slice)
    }

    /// A set's counters get one time, so that they have their samples from the same calls.
    fn start(&self, set: &[usize], control: &Control) {
        let started: Vec<_> = set
            .iter()
            .filter(|&&it| self.open[it].start().is_ok())
            .collect();
        let since = now();
        for &index in started {
            control.counting_since[index].set(since);
        }
    }

    fn stop(&self, set: &[usize], control: &Control) {
        set.iter()
            .for_each(|&it| control.counting_since[it].set(NEVER));
        set.iter().for_each(|&it| self.open[it].stop());
    }

    /// Gives the next set its turn.
    pub(super) fn rotate(&self, control: &Control) {
        self.stop(self.on_turn(), control);
        self.turn
            .store((self.turn.load(Relaxed) + 1) % self.turns(), Relaxed);
        self.start(self.on_turn(), control);
    }

    /// Rotates, and now and then restarts the counters that have lost their register.
    pub(super) fn tick(&self, control: &Control) {
        self.rotate(control);
        if self.ticks.fetch_add(1, Relaxed) % TICKS_PER_LOOK == TICKS_PER_LOOK - 1 {
            let mut evicted = self.schedule.steady.clone();
            evicted.retain(|&index| {
                let counter = &self.open[index];
                counter.event.source != Source::Kernel && counter.total().is_none()
            });
            self.stop(&evicted, control);
            self.start(&evicted, control);
        }
    }
}

pub(super) fn online_cpus() -> Result<Vec<u32>> {
    aya::util::online_cpus().map_err(|(path, error)| anyhow::Error::new(error).context(path))
}

fn is_full(error: &io::Error) -> bool {
    error.raw_os_error() == Some(libc::ENOSPC)
}
