//! The thread that owns the probes: it follows the target, keeps the budget and ends the trace.
//!
//! It does no output and waits for no other thread, so nothing can keep it from taking probes off.

use std::{
    os::fd::OwnedFd,
    sync::{Arc, mpsc},
    time::Duration,
};

use anyhow::Result;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use tracer_common::{Notice, NoticeKind, Outcome, WINDOW_NS};

use super::{
    budget::Governor,
    deadman::Deadman,
    family::{Change, Family},
    outbox::Message,
    probes::Probes,
    signals::stop_here,
};
use crate::{
    attach::{Ring, now},
    collect::{Ending, Summary, Update},
    timing::timed,
};

/// The longest time between two looks at the target, in nanoseconds.
const TICK_NS: u64 = 100_000_000;
/// Calls that left unseen are swept up this often, so that they cannot fill the table.
const SWEEP_NS: u64 = 5_000_000_000;
/// The time between two summaries, unless there is an interval.
const SUMMARY_EVERY: Duration = Duration::from_secs(1);
/// How long a stopped tracer may leave probes on: with a budget, and without.
const WAKE_AFTER: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(10)];

/// What the supervisor can be told.
#[derive(Clone, Copy, Debug)]
pub enum Order {
    /// End the trace.
    Stop,
    /// Take the probes off, stop the process, and put them back when it goes on.
    Suspend,
}

/// Gives orders to the supervisor, and stops it when dropped.
pub struct Remote {
    orders: mpsc::Sender<Order>,
    bell: Arc<OwnedFd>,
}

impl Remote {
    pub fn order(&self, order: Order) {
        let _ = self.orders.send(order);
        let _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        self.order(Order::Stop);
    }
}

/// How long and how heavily to trace.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// From the moment that the probes are live.
    pub duration: Option<Duration>,
    /// The share of a thread's time that probes may take.
    pub budget: Option<f64>,
    /// If there is one, each summary comes at its end, and can weigh all calls before it.
    pub interval: Option<Duration>,
}

pub struct Supervisor {
    probes: Probes,
    family: Family,
    limits: Limits,
    notices: Ring,
    orders: mpsc::Receiver<Order>,
    bell: Arc<OwnedFd>,
    governor: Option<Governor>,
    /// When the probes went live, moved on by each suspension.
    started: Option<u64>,
    next_tick: u64,
    next_sweep: u64,
    next_summary: u64,
    most_probe_time: u64,
}

impl Supervisor {
    pub fn new(probes: Probes, family: Family, limits: Limits) -> Result<(Self, Remote)> {
        let (sender, orders) = mpsc::channel();
        let bell = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        let remote = Remote {
            orders: sender,
            bell: Arc::clone(&bell),
        };
        let supervisor = Self {
            notices: probes.kernel.notice_ring()?,
            governor: limits.budget.map(|budget| Governor::new(&probes, budget)),
            probes,
            family,
            limits,
            orders,
            bell,
            started: None,
            next_tick: 0,
            next_summary: u64::MAX,
            next_sweep: now() + SWEEP_NS,
            most_probe_time: 0,
        };
        Ok((supervisor, remote))
    }

    /// Runs the trace, and returns once no probe is left. After an error that came while the probes
    /// were live, the collector still has a whole trace.
    pub fn run(mut self) -> Result<()> {
        let deadman = Deadman::new(WAKE_AFTER[usize::from(self.limits.budget.is_none())])?;
        deadman.reset();
        let ending = self.supervise(&deadman);
        deadman.reset();
        self.finish(
            ending
                .as_ref()
                .map_or_else(|error| Ending::Failure(format!("{error:#}")), Ending::clone),
        );
        ending.and_then(|_| self.family.require_matches())
    }

    fn supervise(&mut self, deadman: &Deadman) -> Result<Ending> {
        let mut changes = vec![timed("put the probes on", || {
            self.family.begin(&mut self.probes)
        })?];
        if self.governor.is_some() {
            hurry();
        }
        loop {
            for change in changes.drain(..) {
                match change {
                    Change::None => {}
                    Change::Ready => self.go_live(),
                    Change::Ended(ending) => return Ok(ending),
                }
            }
            deadman.reset();
            let exited = self.wait()?;
            while let Some(notice) = self
                .notices
                .next()
                .map(|bytes| bytemuck::pod_read_unaligned(&bytes))
            {
                self.take_notice(&notice);
            }
            if let Some(governor) = &mut self.governor {
                governor.advance(&mut self.probes)?;
            }
            if !self.governor.as_ref().is_some_and(Governor::is_in_window) {
                changes.push(self.family.catch_up(&mut self.probes)?);
                changes.push(self.tick());
                self.summarise_if_due();
            }
            changes.push(self.family.bury(&mut self.probes, &exited));
            match self.orders.try_recv() {
                Ok(Order::Stop) => changes.push(Change::Ended(Ending::Signal)),
                Ok(Order::Suspend) => self.suspend(deadman)?,
                Err(_) if now() >= self.ends_at() => changes.push(Change::Ended(Ending::Duration)),
                Err(_) => {}
            }
        }
    }

    fn go_live(&mut self) {
        let started = now();
        self.started = Some(started);
        self.next_summary = started + self.summary_spacing();
        if let Some(governor) = &mut self.governor {
            governor.start(started);
        }
        let (functions, probes) = (self.probes.traced_functions(), self.probes.sites().count());
        self.probes.open_gates();
        self.probes.outbox.send(Message::Attached {
            started,
            functions,
            probes,
        });
        self.family.release();
    }

    fn ends_at(&self) -> u64 {
        let end = self.started.zip(self.limits.duration);
        end.map_or(u64::MAX, |(started, duration)| {
            started.saturating_add(duration.as_nanos().try_into().unwrap_or(u64::MAX))
        })
    }

    /// Sleeps until something happens or is due. Returns the members that have exited.
    fn wait(&mut self) -> Result<Vec<u32>> {
        let due = match &self.governor {
            Some(governor) if governor.is_in_window() => governor.deadline(),
            governor => (governor.as_ref().map_or(u64::MAX, Governor::deadline))
                .min(self.next_tick)
                .min(self.next_summary)
                .min(self.family.deadline()),
        };
        let timeout = Timespec::try_from(Duration::from_nanos(
            due.min(self.ends_at()).saturating_sub(now()),
        ))?;
        let members = &self.probes.members;
        let mut waited: Vec<_> = members
            .values()
            .map(|it| PollFd::new(&*it.process, PollFlags::IN))
            .collect();
        waited.extend([
            PollFd::new(&self.notices, PollFlags::IN),
            PollFd::new(&self.bell, PollFlags::IN),
        ]);
        rustix::io::retry_on_intr(|| poll(&mut waited, Some(&timeout)))?;
        let _ = rustix::io::read(&self.bell, &mut [0; 8]);
        let exited = members
            .keys()
            .zip(waited)
            .filter(|(_, pidfd)| !pidfd.revents().is_empty());
        Ok(exited.map(|(key, _)| *key).collect())
    }

    fn take_notice(&mut self, notice: &Notice) {
        match (notice.kind, &mut self.governor) {
            (NoticeKind::THREAD_END, governor) => {
                self.most_probe_time = self.most_probe_time.max(notice.usage.probe_time);
                governor
                    .iter_mut()
                    .for_each(|governor| governor.thread_ended(notice.tid, notice.usage));
            }
            (NoticeKind::FOLLOWED, Some(governor)) => governor.call_followed(&mut self.probes),
            _ => self.family.take_notice(notice),
        }
    }

    fn summary_spacing(&self) -> u64 {
        self.limits
            .interval
            .unwrap_or(SUMMARY_EVERY)
            .as_nanos()
            .min(1 << 62) as u64
    }

    fn summarise_if_due(&mut self) {
        if now() < self.next_summary || self.next_summary >= self.ends_at() {
            return;
        }
        let spacing = self.summary_spacing();
        self.next_summary += (now() - self.next_summary) / spacing * spacing + spacing;
        if let Some(governor) = self
            .governor
            .as_mut()
            .filter(|_| self.limits.interval.is_some())
        {
            governor.end_period(&self.probes);
        }
        self.summarise(self.elapsed(), Ending::Running);
    }

    fn elapsed(&self) -> u64 {
        self.started.map_or(0, |started| now() - started)
    }

    fn tick(&mut self) -> Change {
        if now() < self.next_tick {
            return Change::None;
        }
        self.next_tick = now() + TICK_NS;
        self.probes.kernel.tend_counters();
        if now() >= self.next_sweep {
            self.next_sweep = now() + SWEEP_NS;
            let (calls, _) = self.probes.kernel.open_calls();
            let old = calls
                .into_iter()
                .filter(|call| call.frame.start.wall_time + SWEEP_NS < now());
            self.probes.settle(
                old.filter(|call| self.probes.has_left(&call.frame)),
                Outcome::UNWOUND,
            );
        }
        self.family.check_for_debuggers(&self.probes)
    }

    /// Ends the open calls as `outcome`, and takes every probe off.
    fn detach(&mut self, outcome: Outcome) {
        self.probes.shut_gates();
        // A program may be in the middle of a frame, even preempted there.
        for _ in 0..100 {
            let (calls, busy) = self.probes.kernel.open_calls();
            self.probes.settle(calls, outcome);
            if !busy {
                break;
            }
            std::thread::sleep(Duration::from_micros(500));
        }
        if let Some(governor) = &mut self.governor {
            governor.stop(&mut self.probes);
        }
        self.probes.detach();
    }

    fn suspend(&mut self, deadman: &Deadman) -> Result<()> {
        let stopped = now();
        self.detach(Outcome::CUT_OFF);
        self.probes.closer.wait();
        deadman.disarm();
        stop_here();
        deadman.reset();
        let nothing = self.probes.relink()?;
        self.probes.closer.close(nothing);
        self.probes.open_gates();
        self.started = self.started.map(|started| started + now() - stopped);
        self.probes
            .outbox
            .note("tracer was suspended for a while. That time and its calls are left out.");
        Ok(())
    }

    fn finish(&mut self, ending: Ending) {
        let duration = self.elapsed();
        timed("take the probes off", || self.detach(Outcome::IN_FLIGHT));
        self.family.let_go(&mut self.probes, self.started.is_some());
        self.summarise(duration, ending);
        self.probes
            .outbox
            .send(Message::Finished(self.family.matches()));
    }

    fn summarise(&self, duration: u64, ending: Ending) {
        let kernel = &self.probes.kernel;
        let lost = self
            .probes
            .functions()
            .map(|id| (id, kernel.shared().functions[usize::from(id)].lost.get()));
        // Threads that cost little end without a notice, and their sum stands for the busiest.
        let [_, ended, ..] = &kernel.shared().control.ended_usage;
        let brief_threads = ended.get().min(WINDOW_NS / 4);
        let live_threads = kernel
            .threads()
            .into_iter()
            .map(|thread| thread.usage.probe_time);
        self.probes.outbox.update(Update::Summary(Summary {
            duration,
            ending,
            most_probe_time: live_threads.fold(self.most_probe_time.max(brief_threads), u64::max),
            missed_switches: kernel.shared().control.missed_switches.get(),
            lost: lost.filter(|(_, calls)| *calls > 0).collect(),
        }));
    }
}

/// Lets this thread, and those that close its links, run ahead of a target that fills every CPU.
/// Without `CAP_SYS_NICE` windows may close late, which the budget then pays off.
fn hurry() {
    let lowest_real_time = libc::sched_param { sched_priority: 1 };
    // SAFETY: the calls only read their arguments.
    unsafe {
        // A real-time priority that the user gave is at least as high.
        if ![libc::SCHED_FIFO, libc::SCHED_RR].contains(&libc::sched_getscheduler(0)) {
            libc::sched_setscheduler(0, libc::SCHED_FIFO, &raw const lowest_real_time);
        }
    }
}
