//! `tracer report` and `tracer diff`.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::{
    arguments::{self, Format},
    output::{CONTENTION_HAS_NO_CALLS, Destination},
    say,
};
use crate::{
    collect::{Collector, View},
    record::Recording,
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

/// Fails if one of the recordings is of contention. A pipe is passed over, since a look would use it up.
fn require_calls(files: &[PathBuf]) -> Result<()> {
    for path in files.iter().filter(|path| path.is_file()) {
        ensure!(
            !Recording::open(path)?.is_of_contention()?,
            "{}: {CONTENTION_HAS_NO_CALLS}",
            path.display()
        );
    }
    Ok(())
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
        _ => return destination.write_report(&collect(&arguments.files, &view)?),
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
    require_calls(files)?;
    let recordings = files.iter().map(|path| Recording::open(path));
    let recordings = recordings.collect::<Result<Vec<_>>>()?;
    if !view.functions.is_empty() {
        let only_names = View {
            span: Some(0..0),
            ..view.clone()
        };
        collect(files, &only_names)?;
    }
    destination.write_with(|out| {
        let mut writer = CallWriter::new(out, form, view, recordings.iter().map(|it| &it.setup))?;
        for recording in recordings {
            recording.replay(&mut writer)?;
        }
        writer.finish()
    })
}

fn collect(files: &[PathBuf], view: &View) -> Result<Vec<Collector>> {
    let mut collectors = Vec::new();
    for path in files {
        let mut collector = Collector::new(view.clone());
        Recording::open(path)?.replay(&mut collector)?;
        collectors.push(collector);
    }
    require_functions(view, &collectors)?;
    Ok(collectors)
}

pub fn diff(arguments: arguments::Diff) -> Result<u8> {
    let files = [arguments.base, arguments.new];
    let mut destination = Destination::open(&arguments.output, &files)?;
    let view = arguments.excerpt.view()?;
    ensure!(
        view.split.is_none(),
        "diff compares whole functions; leave out --by, or choose threads with --thread"
    );
    require_calls(&files)?;
    let collect = |path: &Path| {
        let mut blocks = Blocks::new(&view, Recording::open(path)?.busy_span()?);
        Recording::open(path)?.replay(&mut blocks).map(|()| blocks)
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
