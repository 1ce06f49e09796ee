//! Takes a live trace to everything that the options ask for.

use std::{fs::File, time::Duration};

use anyhow::{Error, Result};
use tracer_common::Outcome;

use super::{
    BadUsage,
    arguments::{Format, Trace},
    listener::Listener,
    output::Destination,
    reserved::Reserved,
    say,
    screen::Screen,
};
use crate::{
    collect::{Collector, Setup, Sink, Summary, Update, View},
    metric::Sample,
    record::Recorder,
    report::{self, Report, counted, tail::SlowCall},
    trace::Observer,
};

/// The most slow calls that are printed between two summaries.
const MAX_STREAMED: u64 = 200;

/// The file of `--record`. It replaces an earlier one only once the probes are live.
enum Tape {
    Waiting(Reserved, Vec<Update>),
    Running(Recorder<File>),
    /// The trace goes on, since its report is still worth having.
    Failed(Error),
}

pub struct Live {
    /// All calls so far.
    pub collector: Collector,
    /// The calls of the current interval, and the summary at its start.
    interval: Option<(Collector, Summary)>,
    destination: Destination,
    tape: Option<Tape>,
    listener: Option<Listener>,
    screen: Option<Screen>,
    duration: Option<Duration>,
    slower_than: u64,
    streamed: u64,
    is_attached: bool,
    is_contention: bool,
}

impl Live {
    /// Fails now if an output could not be written later.
    pub fn open(arguments: &Trace, view: View, owns_terminal: bool) -> Result<Self> {
        let is_html = arguments.output.format() == Format::Html;
        BadUsage::unless(
            matches!(arguments.output.format(), Format::Text | Format::Json)
                || arguments.interval.is_none() && !arguments.dry_run,
            "this format holds one report; leave out --interval and --dry-run, or choose another --format",
        )?;
        let is_quiet = arguments.interval.is_none()
            && arguments.slower_than.is_none()
            && !log::log_enabled!(log::Level::Info);
        let tape = arguments
            .record
            .as_deref()
            .map(Reserved::private)
            .transpose()?;
        let mut destination = Destination::open(&arguments.output, arguments.record.as_slice())?;
        destination.is_stream = arguments.interval.is_some();
        Ok(Self {
            listener: arguments.listen.map(Listener::open).transpose()?,
            screen: Screen::open()
                .filter(|_| owns_terminal && is_quiet && !arguments.functions.is_empty()),
            interval: arguments
                .beat()
                .map(|_| (Collector::new(view.clone()), Summary::default())),
            collector: Collector::new(View {
                plots: is_html,
                annotate: arguments.annotate.clone(),
                ..view
            }),
            destination,
            tape: tape.map(|file| Tape::Waiting(file, Vec::new())),
            duration: arguments.duration,
            slower_than: arguments
                .slower_than
                .map_or(u64::MAX, |it| it.as_nanos().try_into().unwrap_or(u64::MAX)),
            streamed: 0,
            is_attached: false,
            is_contention: arguments.functions.is_empty() && arguments.profiling()?.is_none(),
        })
    }

    #[inline]
    fn record(&mut self, write: impl FnOnce(&mut Recorder<File>) -> Result<()>) {
        if let Some(Tape::Running(recorder)) = &mut self.tape
            && let Err(error) = write(recorder)
        {
            say(format_args!("tracer: the recording has stopped: {error}"));
            self.tape = Some(Tape::Failed(
                error.context("the recording is cut short; make room for the next"),
            ));
        }
    }

    #[cold]
    fn stream(&mut self, sample: &Sample) {
        let collector = &self.collector;
        if sample.outcome != Outcome::MEASURED || sample.is_phase || !collector.view.admits(sample)
        {
            return;
        }
        self.streamed += 1;
        if let Some(function) = collector
            .functions
            .get(&sample.function)
            .filter(|_| self.streamed <= MAX_STREAMED)
        {
            say(format_args!(
                "{}: {}",
                report::fit(&function.name, 60),
                SlowCall::of(collector, sample)
            ));
        }
    }

    fn summarised(&mut self, summary: &Summary) -> Result<()> {
        if let unshown @ 1.. = std::mem::take(&mut self.streamed).saturating_sub(MAX_STREAMED) {
            say(format_args!(
                "tracer: {} not shown; raise --slower-than, or use --record",
                counted(unshown, "slow call")
            ));
        }
        self.screen
            .iter_mut()
            .for_each(|screen| screen.draw(&self.collector, self.duration));
        let Some((collector, earlier)) = &mut self.interval else {
            return Ok(());
        };
        collector.summary = summary.since(&std::mem::replace(earlier, summary.clone()));
        let report = Report::with_profiles([&*collector]);
        self.listener
            .iter()
            .for_each(|listener| listener.add(collector, &report));
        collector.forget_calls();
        if !self.destination.is_stream {
            return Ok(());
        }
        self.destination.write(&report, |out, report| {
            report::text::write(out, report).and_then(|()| writeln!(out))
        })
    }
}

impl Sink for Live {
    fn setup(&mut self, setup: &Setup) -> Result<()> {
        self.interval
            .iter_mut()
            .try_for_each(|(collector, _)| collector.setup(setup))?;
        self.collector.setup(setup)
    }

    #[inline]
    fn sample(&mut self, sample: &Sample) -> Result<()> {
        self.record(|recorder| recorder.sample(sample));
        if sample.wall_time() > self.slower_than {
            self.stream(sample);
        }
        self.interval
            .iter_mut()
            .try_for_each(|(collector, _)| collector.sample(sample))?;
        self.collector.sample(sample)
    }

    fn update(&mut self, update: &Update) -> Result<()> {
        if let Some(Tape::Waiting(_, early)) = &mut self.tape {
            early.push(update.clone());
        }
        self.record(|recorder| recorder.update(update));
        self.interval
            .iter_mut()
            .try_for_each(|(collector, _)| collector.update(update))?;
        self.collector.update(update)?;
        match update {
            Update::Summary(summary) if self.is_attached => self.summarised(summary),
            _ => Ok(()),
        }
    }
}

impl Observer for Live {
    fn attached(&mut self, functions: usize, probes: usize) -> Result<()> {
        self.is_attached = true;
        if let Some(Tape::Waiting(mut file, early)) = self.tape.take() {
            let setup = self.collector.setup.clone();
            self.tape = Some(Tape::Running(Recorder::new(file.take()?)));
            self.record(|recorder| {
                recorder
                    .setup(&setup)
                    .and_then(|()| early.iter().try_for_each(|it| recorder.update(it)))
            });
        }
        let until = self
            .duration
            .map_or("Ctrl-C prints the report".into(), |it| {
                format!("tracing for {}", humantime::format_duration(it))
            });
        if self.is_contention {
            say(format_args!(
                "attached, and sampling memory accesses; {until}"
            ));
            return Ok(());
        }
        let (functions, probes) = (
            counted(functions as u64, "function"),
            counted(probes as u64, "probe"),
        );
        let what = match &self.collector.profile.sampled {
            Some(sampled) if sampled.is_whole => {
                format!("to all threads, sampling {}", sampled.event)
            }
            Some(sampled) => format!("to {functions} with {probes}, sampling {}", sampled.event),
            None => format!("to {functions} with {probes}"),
        };
        say(format_args!("attached {what}; {until}"));
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        self.screen = None;
        let is_whole = (self.collector.profile.sampled.as_ref()).is_some_and(|it| it.is_whole);
        if self.is_attached
            && (is_whole
                || self.collector.contention.is_some()
                || !self.collector.functions.is_empty())
        {
            self.destination
                .write_report(std::slice::from_ref(&self.collector))?;
        }
        match self.tape.take() {
            Some(Tape::Failed(error)) => Err(error),
            _ => Ok(()),
        }
    }
}
