//! The thread that empties the rings and listens for signals.

use std::{
    collections::{BTreeMap, BTreeSet},
    os::fd::{AsFd, OwnedFd},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use tokio::{
    io::{Interest, unix::AsyncFd},
    signal::unix::{SignalKind, signal},
    sync::{Notify, mpsc::UnboundedReceiver},
};
use tracer_common::{Call, MAX_FUNCTIONS};

use super::{
    Observer, absence,
    contention::Watcher,
    outbox::Message,
    places::Places,
    profile::Profiler,
    residents::Baseline,
    roster::Roster,
    signals::{catch_only_once, ending_signals, restore_signals},
    supervisor::{Order, Remote},
};
use crate::{
    attach::{Calibration, Kernel, Ring},
    collect::{Ending, FunctionInfo, Update},
    metric::Sample,
    resolve::{Image, Pattern},
    timing::timed,
};

/// Rings that are too empty to wake the reader are emptied this often.
const TICK: Duration = Duration::from_millis(100);

/// Turns records into samples.
pub struct Reader<'a, O> {
    rings: Vec<Ring>,
    calibration: Calibration,
    observer: &'a mut O,
    /// Until it is known, the records wait in the rings.
    started: Option<u64>,
    first_image: Option<Arc<Image>>,
    /// The functions, by id.
    names: BTreeMap<u16, String>,
    called: Vec<bool>,
    /// The functions that no call can have entered unseen, by id.
    watched: BTreeMap<u16, FunctionInfo>,
    /// Whether the target was running before the trace.
    is_attached: bool,
    baseline: Option<Baseline>,
    profiler: Option<Profiler>,
    places: Places,
    pub watcher: Option<Watcher>,
    logger: Option<aya_log::EbpfLogger<&'static dyn log::Log>>,
}

impl<'a, O: Observer> Reader<'a, O> {
    pub fn new(
        kernel: &Kernel,
        calibration: Calibration,
        profiler: Option<Profiler>,
        is_attached: bool,
        observer: &'a mut O,
    ) -> Result<Self> {
        let logger = log::log_enabled!(log::Level::Debug).then(|| kernel.logger());
        let logger = logger.and_then(|it| {
            it.inspect_err(|error| log::warn!("no log from BPF: {error:#}"))
                .ok()
        });
        Ok(Self {
            rings: kernel.call_rings()?,
            calibration,
            observer,
            started: None,
            first_image: None,
            places: Places::new(),
            watcher: None,
            names: BTreeMap::new(),
            called: vec![false; MAX_FUNCTIONS],
            watched: BTreeMap::new(),
            is_attached,
            baseline: None,
            profiler,
            logger,
        })
    }

    /// Reads until the supervisor has finished. `start` starts it, once signals are being caught.
    pub fn run(
        mut self,
        remote: Remote,
        mut inbox: UnboundedReceiver<Message>,
        start: impl FnOnce(),
    ) -> Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        runtime.block_on(async {
            let filling = self.watch_rings()?;
            let stop = catch_ending_signals()?;
            let mut suspend = signal(SignalKind::from_raw(libc::SIGTSTP))?;
            let mut tick = tokio::time::interval(TICK);
            start();
            loop {
                tokio::select! {
                    message = inbox.recv() => match message {
                        Some(Message::Finished(matches)) => {
                            let phase = "read the last calls, and look for inlined copies";
                            break timed(phase, || self.finish(&matches));
                        }
                        None => break self.drain(),
                        Some(message) => self.take(message)?,
                    },
                    () = stop.notified() => {
                        restore_signals();
                        remote.order(Order::Stop);
                    }
                    _ = suspend.recv() => remote.order(Order::Suspend),
                    () = filling.notified() => self.drain()?,
                    _ = tick.tick() => self.drain()?,
                }
            }
        })
    }

    /// What tells that a ring of calls or of samples is filling.
    fn watch_rings(&self) -> Result<Arc<Notify>> {
        let filling = Arc::new(Notify::new());
        let calls = self.rings.iter().map(AsFd::as_fd);
        let stacks = self.profiler.iter().flat_map(|it| it.sampler.descriptors());
        let accesses = self.watcher.iter().flat_map(Watcher::descriptors);
        for ring in calls.chain(stacks).chain(accesses) {
            let ring = ring.try_clone_to_owned()?;
            // SAFETY: an `OwnedFd` stays open and the same for as long as it is owned.
            let ring = unsafe { AsyncFd::register_with_interest(ring, Interest::READABLE) }?;
            tokio::spawn(announce_wakeups(ring, Arc::clone(&filling)));
        }
        Ok(filling)
    }

    fn finish(&mut self, matches: &[(Pattern, BTreeSet<u16>)]) -> Result<()> {
        self.drain()?;
        self.find_residents()?;
        if let Some(profiler) = &mut self.profiler {
            timed("read the profile's debug information", || {
                profiler.finish(self.observer)
            })?;
        }
        if let Some(watcher) = self.watcher.as_mut().filter(|_| self.started.is_some()) {
            for update in watcher.finish()? {
                self.observer.update(&update)?;
            }
        }
        let Some(image) = &self.first_image else {
            return Ok(());
        };
        let was_called = |id: u16| self.called[usize::from(id)];
        let updates = absence::inlined(image, matches, &self.names, was_called);
        updates.iter().try_for_each(|it| self.observer.update(it))
    }

    fn find_residents(&mut self) -> Result<()> {
        self.watched.retain(|&id, _| !self.called[usize::from(id)]);
        let Some(baseline) = self.baseline.take().filter(|_| !self.watched.is_empty()) else {
            return Ok(());
        };
        let mut roster = Roster::default();
        self.watched
            .iter()
            .for_each(|(&id, info)| roster.add(id, info));
        for (id, threads) in timed("look for functions on the stacks", || {
            baseline.find(&roster)
        }) {
            self.called[usize::from(id)] = true;
            self.observer.update(&Update::Residents(id, threads))?;
        }
        Ok(())
    }

    /// Takes note of news that is about to be passed on.
    fn overhear(&mut self, update: &Update) -> Result<()> {
        match update {
            Update::Function(id, info) => {
                self.names.insert(*id, info.name.clone());
                if info.refused.is_none() && self.started.is_none() {
                    self.watched.insert(*id, info.clone());
                }
                if let Some(profiler) = &mut self.profiler {
                    profiler.add_function(*id, info);
                }
            }
            Update::Period(period) => period
                .functions
                .iter()
                .for_each(|id| drop(self.watched.remove(id))),
            Update::Summary(summary) => {
                summary
                    .lost
                    .iter()
                    .for_each(|(id, _)| drop(self.watched.remove(id)));
                // The stacks are then no longer those of the traced program.
                self.baseline.take_if(|_| summary.ending == Ending::Exec);
                if let Some(profiler) = self.profiler.as_mut().filter(|_| self.started.is_some()) {
                    profiler.flush(self.observer)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn take(&mut self, message: Message) -> Result<()> {
        match message {
            Message::Attached {
                started,
                functions,
                probes,
            } => {
                self.started = Some(started);
                if let Some(profiler) = &mut self.profiler {
                    profiler.start(started, self.observer)?;
                }
                if self.is_attached && !self.watched.is_empty() {
                    self.baseline =
                        Baseline::take(self.places.images.clone().into_iter().collect());
                }
                self.watcher.iter().for_each(Watcher::start);
                self.observer.attached(functions, probes)
            }
            Message::Update(update) => {
                // A period is weighed by the calls that have come before it.
                self.drain()?;
                self.overhear(&update)?;
                self.observer.update(&update)
            }
            Message::Call(call) => {
                let mut sample = Sample::default();
                self.pass_on(&call, self.started.unwrap_or(0), &mut sample)
            }
            Message::Sites(image, sites) => {
                if let Some(profiler) = &mut self.profiler {
                    profiler.add_sites(&image, &sites);
                }
                Ok(())
            }
            Message::Image(key, pid, image) => {
                // The records so far speak of the earlier code.
                if self.places.images.contains_key(&key) {
                    self.drain()?;
                }
                self.first_image = self.first_image.take().or_else(|| image.clone());
                if let Some(watcher) = &mut self.watcher {
                    watcher.replace_image(pid, image.clone());
                }
                if let Some(profiler) = &mut self.profiler {
                    profiler.replace_image(key, pid, image.clone());
                }
                self.places.replace_image(key, image);
                Ok(())
            }
            Message::Finished(_) => Ok(()),
        }
    }

    #[inline]
    fn pass_on(&mut self, call: &Call, started: u64, sample: &mut Sample) -> Result<()> {
        self.calibration.correct(call, started, sample);
        if let Some(profiler) = &mut self.profiler {
            profiler.claim(call, sample);
        }
        // A return address can lie past the end of its function.
        let address = if sample.is_phase {
            call.caller
        } else {
            call.caller.saturating_sub(1)
        };
        let (caller, name) = self.places.function_at(call.pid, address);
        if let Some(name) = name {
            self.observer.update(&name)?;
        }
        sample.caller = caller;
        self.called[usize::from(sample.function) % MAX_FUNCTIONS] = true;
        self.observer.sample(sample)
    }

    fn drain(&mut self) -> Result<()> {
        /// The most records from one ring before the others get a turn.
        const TURN: usize = 4096;
        self.logger.iter_mut().for_each(aya_log::EbpfLogger::flush);
        let Some(started) = self.started else {
            return Ok(());
        };
        self.watcher.iter_mut().for_each(Watcher::drain);
        let (mut call, mut sample): (Call, _) = (bytemuck::Zeroable::zeroed(), Sample::default());
        let mut behind = true;
        while std::mem::take(&mut behind) {
            self.profiler.iter_mut().for_each(Profiler::drain);
            for ring in 0..self.rings.len() {
                let mut taken = 0;
                while taken < TURN && next_call(&mut self.rings[ring], &mut call) {
                    self.pass_on(&call, started, &mut sample)?;
                    taken += 1;
                }
                behind |= taken == TURN;
            }
        }
        Ok(())
    }
}

/// What tells of the first signal that ends a trace.
fn catch_ending_signals() -> Result<Arc<Notify>> {
    let stop = Arc::new(Notify::new());
    for number in ending_signals() {
        let (mut signal, stop) = (signal(SignalKind::from_raw(number))?, Arc::clone(&stop));
        catch_only_once(number);
        tokio::spawn(async move { signal.recv().await.map(|()| stop.notify_one()) });
    }
    Ok(stop)
}

/// Takes a ring's next record, if it has one. A record ends after the counters that are in use.
#[inline]
fn next_call(ring: &mut Ring, call: &mut Call) -> bool {
    let Some(record) = ring.next() else {
        return false;
    };
    bytemuck::bytes_of_mut(call)[..record.len()].copy_from_slice(&record);
    true
}

async fn announce_wakeups(ring: AsyncFd<OwnedFd>, filling: Arc<Notify>) {
    while let Ok(mut ready) = ring.readable().await {
        ready.clear_ready();
        filling.notify_one();
    }
}
