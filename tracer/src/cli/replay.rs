//! `tracer report` and `tracer diff`.

use std::{
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};

use super::{
    BadUsage,
    arguments::{self, Format},
    output::{CONTENTION_HAS_NO_CALLS, Destination},
    say,
};
use crate::{
    collect::{Collector, View},
    record::{Input, Recording},
    report::{
        self,
        diff::{Blocks, Diff},
        export::{CallForm, CallWriter},
    },
};

/// The exit status when a rule fires.
const RULE_FIRED: u8 = 3;

/// Fails if a name of `--func` is in none of the recordings.
fn require_functions<'a>(
    view: &View,
    collectors: impl IntoIterator<Item = &'a Collector>,
) -> Result<()> {
    let functions = Vec::from_iter(collectors.into_iter().flat_map(|it| it.functions.values()));
    for pattern in &view.functions {
        let is_there = functions
            .iter()
            .any(|it| pattern.names(&it.object, &it.symbol));
        ensure!(
            is_there,
            "no recorded function is called `{pattern}`; without --func the report lists them all"
        );
    }
    Ok(())
}

/// Fails if the recording is of contention.
fn open_calls(path: &Path) -> Result<Input> {
    let mut input = Input::open(path)?;
    ensure!(
        !input.read()?.is_of_contention()?,
        "{}: {CONTENTION_HAS_NO_CALLS}",
        path.display()
    );
    Ok(input)
}

pub fn report(arguments: arguments::Report) -> Result<()> {
    let mut destination = Destination::open(&arguments.output, &arguments.files)?;
    let view = View {
        plots: destination.format == Format::Html,
        annotate: arguments.annotate,
        ..arguments.excerpt.view()?
    };
    let form = match destination.format {
        Format::Csv => CallForm::Csv,
        Format::Jsonl => CallForm::JsonLines,
        Format::Chrome => CallForm::Chrome,
        _ => {
            let recordings = arguments.files.iter().map(|it| Recording::open(it));
            return destination.write_report(&collect(recordings, &view)?);
        }
    };
    export_calls(&arguments.files, view, form, &mut destination)
}

/// The calls are written as they are read, so whatever can be refused is refused first.
fn export_calls(
    files: &[PathBuf],
    view: View,
    form: CallForm,
    destination: &mut Destination,
) -> Result<()> {
    let inputs = files.iter().map(|it| open_calls(it));
    let mut inputs = inputs.collect::<Result<Vec<_>>>()?;
    if !view.functions.is_empty() {
        let only_names = View {
            span: Some(0..0),
            ..view.clone()
        };
        collect(inputs.iter_mut().map(Input::read), &only_names)?;
    }
    let recordings = inputs
        .iter_mut()
        .map(Input::read)
        .collect::<Result<Vec<_>>>()?;
    destination.write_with(|out| {
        let mut writer = CallWriter::new(out, form, view, recordings.iter().map(|it| &it.setup))?;
        for recording in recordings {
            recording.replay(&mut writer)?;
        }
        writer.finish()
    })
}

fn collect(
    recordings: impl Iterator<Item = Result<Recording<impl Read>>>,
    view: &View,
) -> Result<Vec<Collector>> {
    let mut collectors = Vec::new();
    for recording in recordings {
        let mut collector = Collector::new(view.clone());
        recording?.replay(&mut collector)?;
        collectors.push(collector);
    }
    require_functions(view, &collectors)?;
    Ok(collectors)
}

pub fn diff(arguments: arguments::Diff) -> Result<u8> {
    let files = [arguments.base, arguments.new];
    let mut destination = Destination::open(&arguments.output, &files)?;
    let view = arguments.excerpt.view()?;
    BadUsage::unless(
        view.split.is_none(),
        "diff compares whole functions; leave out --by, or choose threads with --thread",
    )?;
    let collect = |path: &Path| {
        let mut input = open_calls(path)?;
        let mut blocks = Blocks::new(&view, input.read()?.busy_span()?);
        input.read()?.replay(&mut blocks).map(|()| blocks)
    };
    let (base, new) = std::thread::scope(|scope| {
        let base = scope.spawn(|| collect(&files[0]));
        let new = collect(&files[1]);
        (base.join().expect("the thread does not panic"), new)
    });
    let (base, new) = (base?, new?);
    require_functions(&view, [&base.whole, &new.whole])?;
    let mut diff = Diff::of(&base, &new);
    diff.failures = arguments
        .rules
        .iter()
        .map(|rule| rule.failures(&diff))
        .collect::<Result<Vec<_>>>()?
        .concat();
    match destination.format {
        Format::Html => destination
            .write_with(|out| Ok(report::html::write_diff(out, &diff, [&base, &new])?))?,
        _ => destination.write(&diff, report::diff::text::write)?,
    }
    if diff.failures.is_empty() {
        return Ok(0);
    }
    say(format_args!(
        "tracer: --fail-if fired {}",
        report::counted(diff.failures.len() as u64, "time")
    ));
    Ok(RULE_FIRED)
}
