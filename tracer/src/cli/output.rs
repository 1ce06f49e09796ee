//! Where a report goes.

use std::{
    io::{self, BufWriter, Write},
    path::PathBuf,
};

use anyhow::{Context, Result, bail};
use serde::Serialize;

use super::{
    arguments::{Format, Output},
    reserved::Reserved,
};
use crate::{
    collect::Collector,
    report::{
        Report, SCHEMA, contention::ContentionReport, export::hdr, html, profile::export, text,
    },
};

/// Why most forms, and all merging and comparing, refuse such a recording.
pub const CONTENTION_HAS_NO_CALLS: &str =
    "a recording of contention holds no calls; report on it alone, as text, JSON or HTML";

/// The JSON form of an output that is only a list of functions.
#[derive(Serialize)]
pub struct Functions<T> {
    schema: u32,
    pub functions: Vec<T>,
}

impl<T> Functions<T> {
    pub fn of(functions: Vec<T>) -> Self {
        Self {
            schema: SCHEMA,
            functions,
        }
    }
}

/// Standard output, or the file of `-o`.
pub struct Destination {
    pub format: Format,
    /// It takes several reports, so JSON ones get a line each.
    pub is_stream: bool,
    file: Option<Reserved>,
    out: Option<BufWriter<Box<dyn Write>>>,
}

impl Destination {
    /// Fails now if the report could not be written later, or would replace one of `precious`.
    pub fn open<const FORMS: usize>(output: &Output<FORMS>, precious: &[PathBuf]) -> Result<Self> {
        let file = output.path.as_deref().map(Reserved::open).transpose()?;
        if let Some(path) = precious
            .iter()
            .find(|path| file.as_ref().is_some_and(|it| it.is_at(path)))
        {
            bail!(
                "the report would overwrite {}; give -o another file",
                path.display()
            );
        }
        Ok(Self {
            format: output.format(),
            is_stream: false,
            file,
            out: None,
        })
    }

    /// Writes `value` as JSON, or as `text` does.
    pub fn write<T: Serialize>(
        &mut self,
        value: &T,
        text: impl FnOnce(&mut dyn Write, &T) -> io::Result<()>,
    ) -> Result<()> {
        let (format, is_stream) = (self.format, self.is_stream);
        self.write_with(|out| {
            match format {
                Format::Json if is_stream => serde_json::to_writer(&mut *out, value),
                Format::Json => serde_json::to_writer_pretty(&mut *out, value),
                _ => return Ok(text(out, value)?),
            }
            // As an `io::Error`, a closed pipe can be told from other failures.
            .map_err(io::Error::from)?;
            Ok(writeln!(out)?)
        })
    }

    /// Writes the report of some traces in a form that sums their calls up.
    pub fn write_report(&mut self, collectors: &[Collector]) -> Result<()> {
        if let Some(found) = collectors.iter().find_map(|it| it.contention.as_ref()) {
            let ([collector], Format::Text | Format::Json | Format::Html) =
                (collectors, self.format)
            else {
                bail!(CONTENTION_HAS_NO_CALLS);
            };
            let report = ContentionReport::of(collector, found);
            return match self.format {
                Format::Html => self.write_with(|out| Ok(html::write_contention(out, &report)?)),
                _ => self.write(&report, |out, report| report.write(out)),
            };
        }
        let report = || Report::with_profiles(collectors);
        match self.format {
            Format::Html => self.write_with(|out| Ok(html::write(out, &report(), collectors)?)),
            Format::Folded => self.write_with(|out| export::folded(out, collectors)),
            Format::Pprof => self.write_with(|out| export::pprof(out, collectors)),
            Format::Hdr => self.write_with(|out| hdr::write(out, collectors)),
            _ => self.write(&report(), text::write),
        }
    }

    /// Appends whatever `write` writes. A closed pipe ends a stream, and is no error otherwise.
    pub fn write_with(&mut self, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        let written = self
            .writer()
            .map_err(Into::into)
            .and_then(|out| write(out).and_then(|()| Ok(out.flush()?)));
        let kind = |error: &anyhow::Error| error.downcast_ref().map(io::Error::kind);
        match written {
            // The reader has all that it wants, as with `| head`.
            Err(error) if kind(&error) == Some(io::ErrorKind::BrokenPipe) => {
                if self.is_stream {
                    Err(PipeClosed.into())
                } else {
                    Ok(())
                }
            }
            result => result.with_context(|| match &self.file {
                Some(file) => format!("cannot write the report to {}", file.path.display()),
                None => "cannot write the report".into(),
            }),
        }
    }

    fn writer(&mut self) -> io::Result<&mut BufWriter<Box<dyn Write>>> {
        let out = match (self.out.take(), &mut self.file) {
            (Some(out), _) => out,
            (None, Some(file)) => BufWriter::new(Box::new(file.take()?) as Box<dyn Write>),
            (None, None) => BufWriter::new(Box::new(io::stdout()) as Box<dyn Write>),
        };
        Ok(self.out.insert(out))
    }
}

/// Nobody reads the reports any more, so the trace ends quietly.
#[derive(Debug)]
pub struct PipeClosed;

impl std::fmt::Display for PipeClosed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the output was closed")
    }
}

impl std::error::Error for PipeClosed {}
