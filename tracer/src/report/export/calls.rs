//! Every call of some recordings, as CSV, JSON Lines or a Chrome trace.

use std::io::{self, Write};

use anyhow::Result;
use indexmap::IndexSet;
use serde::{Serialize, Serializer};
use serde_json::json;
use tracer_common::Outcome;

use crate::{
    collect::{Collector, Setup, Sink, Update, View},
    metric::Sample,
    report::printable,
};

/// The columns before the metrics, as [`Call`] has them.
const COLUMNS: [&str; 11] = [
    "recording",
    "function",
    "object",
    "outcome",
    "sampled",
    "began_ns",
    "pid",
    "tid",
    "thread",
    "cpu",
    "caller",
];

/// With an event of its own, so that each later one can follow a comma.
const CHROME_START: &str =
    r#"{"displayTimeUnit":"ns","traceEvents":[{"ph":"M","name":"tracer","pid":0}"#;

/// How calls are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallForm {
    /// A row for each, under a heading.
    Csv,
    /// An object for each, on its own line.
    JsonLines,
    /// The trace event format that Perfetto opens.
    Chrome,
}

#[derive(Serialize)]
struct Call<'a> {
    recording: usize,
    function: &'a str,
    object: &'a str,
    outcome: &'static str,
    sampled: bool,
    began_ns: u64,
    pid: u32,
    tid: u32,
    thread: &'a str,
    cpu: u16,
    caller: &'a str,
}

/// A call's measured values, by name.
struct Values<'a>(&'a Setup, &'a Sample);

impl Serialize for Values<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let metrics = self.0.metrics.iter().enumerate();
        serializer.collect_map(
            metrics.filter_map(|(index, metric)| Some((&metric.name, self.1.value(index)?))),
        )
    }
}

#[derive(Serialize)]
struct Line<'a> {
    #[serde(flatten)]
    call: Call<'a>,
    metrics: Values<'a>,
}

/// A "complete" event, whose times are in microseconds.
#[derive(Serialize)]
struct Slice<'a> {
    ph: &'static str,
    name: &'a str,
    pid: u32,
    tid: u32,
    ts: f64,
    dur: f64,
    args: Values<'a>,
}

impl<'a> Slice<'a> {
    fn of(name: &'a str, args: Values<'a>) -> Self {
        let Values(_, sample) = args;
        Self {
            ph: "X",
            name,
            pid: sample.pid,
            tid: sample.tid,
            ts: sample.began as f64 / 1e3,
            // With the probes' time, as it happened, so that calls nest.
            dur: sample.wall_time().saturating_add(sample.overhead) as f64 / 1e3,
            args,
        }
    }
}

fn outcome_name(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::MEASURED => "measured",
        Outcome::UNWOUND => "unwound",
        Outcome::IN_FLIGHT => "in_flight",
        _ => "lost",
    }
}

/// A spreadsheet would run a cell that begins like a formula.
fn as_cell(text: &str) -> String {
    let quote = if text.trim_start().starts_with(['=', '+', '-', '@']) {
        "'"
    } else {
        ""
    };
    format!("{quote}{}", printable(text))
}

enum Out<'a> {
    Csv(Box<csv::Writer<&'a mut dyn Write>>),
    JsonLines(io::BufWriter<&'a mut dyn Write>),
    Chrome(io::BufWriter<&'a mut dyn Write>),
}

impl<'a> Out<'a> {
    /// Writes what comes before the first call.
    fn begin(out: &'a mut dyn Write, form: CallForm, metrics: &IndexSet<String>) -> Result<Self> {
        Ok(match form {
            CallForm::Csv => {
                let mut table = csv::WriterBuilder::new()
                    .has_headers(false)
                    .from_writer(out);
                let titles = COLUMNS
                    .into_iter()
                    .chain(metrics.iter().map(String::as_str));
                table.write_record(titles.map(as_cell))?;
                Self::Csv(table.into())
            }
            CallForm::JsonLines => Self::JsonLines(io::BufWriter::new(out)),
            CallForm::Chrome => {
                out.write_all(CHROME_START.as_bytes())?;
                Self::Chrome(io::BufWriter::new(out))
            }
        })
    }
}

/// Writes calls as they are replayed, in constant memory.
pub struct CallWriter<'a> {
    out: Out<'a>,
    /// The metrics of all recordings, and their places in the current one.
    metrics: IndexSet<String>,
    places: Vec<Option<usize>>,
    /// The current recording, without its calls. Its names are as they are to be written.
    known: Collector,
    /// By id, whether the view takes in a function.
    shown: Vec<bool>,
    recording: usize,
}

impl<'a> CallWriter<'a> {
    /// For the recordings that have these setups.
    pub fn new<'s>(
        out: &'a mut dyn Write,
        form: CallForm,
        view: View,
        setups: impl Iterator<Item = &'s Setup>,
    ) -> Result<Self> {
        let metrics: IndexSet<_> = setups
            .flat_map(|it| &it.metrics)
            .map(|it| it.name.clone())
            .collect();
        Ok(Self {
            out: Out::begin(out, form, &metrics)?,
            metrics,
            places: Vec::new(),
            known: Collector::new(view),
            shown: Vec::new(),
            recording: 0,
        })
    }

    /// Completes the output.
    pub fn finish(self) -> Result<()> {
        match self.out {
            Out::Csv(mut table) => table.flush()?,
            Out::JsonLines(mut out) => out.flush()?,
            Out::Chrome(mut out) => writeln!(out, "\n]}}").and_then(|()| out.flush())?,
        }
        Ok(())
    }
}

fn write_event(out: &mut impl Write, event: &impl Serialize) -> io::Result<()> {
    out.write_all(b",\n")?;
    Ok(serde_json::to_writer(out, event)?)
}

/// As an `io::Error`, a closed pipe can be told from other failures.
fn unwrapped(error: csv::Error) -> io::Error {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    }
}

impl Sink for CallWriter<'_> {
    fn setup(&mut self, setup: &Setup) -> Result<()> {
        self.recording += 1;
        self.known = Collector::new(self.known.view.clone());
        self.known.setup(setup)?;
        self.shown = vec![false; 1 << u16::BITS];
        self.places = self
            .metrics
            .iter()
            .map(|name| self.known.metric(name))
            .collect();
        Ok(())
    }

    fn sample(&mut self, sample: &Sample) -> Result<()> {
        let known = &self.known;
        let is_wanted = self.shown[usize::from(sample.function)]
            && !sample.is_phase
            && known.view.admits(sample);
        let Some(function) = known.functions.get(&sample.function).filter(|_| is_wanted) else {
            return Ok(());
        };
        let (thread, metrics) = (sample.thread_name(), Values(&known.setup, sample));
        let call = Call {
            recording: self.recording,
            function: &function.name,
            object: &function.object,
            outcome: outcome_name(sample.outcome),
            sampled: sample.period != 0,
            began_ns: sample.began,
            pid: sample.pid,
            tid: sample.tid,
            thread: &thread,
            cpu: sample.cpu,
            caller: known.caller(sample).unwrap_or_default(),
        };
        match &mut self.out {
            Out::Csv(table) => {
                let thread = &as_cell(&thread);
                let values = Vec::from_iter(self.places.iter().map(|&it| sample.value(it?)));
                let row = (Call { thread, ..call }, values);
                table.serialize(row).map_err(unwrapped)?;
            }
            Out::JsonLines(out) => {
                let line = Line { call, metrics };
                serde_json::to_writer(&mut *out, &line).map_err(io::Error::from)?;
                out.write_all(b"\n")?;
            }
            Out::Chrome(_) if sample.valid == 0 => {}
            Out::Chrome(out) => write_event(out, &Slice::of(&function.name, metrics))?,
        }
        Ok(())
    }

    fn update(&mut self, update: &Update) -> Result<()> {
        let mut update = update.clone();
        let is_csv = matches!(self.out, Out::Csv(_));
        match (&mut update, &mut self.out) {
            (Update::Function(id, info), _) => {
                self.shown[usize::from(*id)] = self.known.view.shows(info);
                if is_csv {
                    (info.name, info.object) = (as_cell(&info.name), as_cell(&info.object));
                }
            }
            (Update::Place(_, name), _) if is_csv => *name = as_cell(name),
            (Update::Process(pid, name), Out::Chrome(out)) => {
                let event =
                    json!({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}});
                write_event(out, &event)?;
            }
            (Update::Note(note), _) => log::warn!("{}", printable(note)),
            _ => {}
        }
        self.known.update(&update)
    }
}
