//! Where a report goes.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use serde::Serialize;

use super::arguments::{Format, Output};
use crate::{
    collect::Collector,
    report::{
        Report, SCHEMA, contention::ContentionReport, export::hdr, html, profile::export, text,
    },
};

/// Why most forms, and all merging and comparing, refuse such a recording.
pub const CONTENTION_HAS_NO_CALLS: &str =
    "a recording of contention holds no calls; report on it alone, as text, JSON or HTML";

/// A file that is known to be writable, and keeps its contents until there is something to replace
/// them with.
pub struct Reserved {
    path: PathBuf,
    file: File,
    mode: Option<u32>,
    /// It was made for this run, and is still empty.
    is_new: bool,
}

impl Reserved {
    pub fn open(path: &Path) -> Result<Self> {
        Self::with_mode(path, None)
    }

    /// One that only its owner will be able to read.
    pub fn private(path: &Path) -> Result<Self> {
        Self::with_mode(path, Some(0o600))
    }

    fn with_mode(path: &Path, mode: Option<u32>) -> Result<Self> {
        let is_new = !path.exists();
        let file = File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .mode(mode.unwrap_or(0o666))
            .open(path);
        let file = file.with_context(|| format!("cannot write to {}", path.display()))?;
        Ok(Self {
            path: path.into(),
            file,
            mode,
            is_new,
        })
    }

    fn is_at(&self, path: &Path) -> bool {
        let identity = |it: fs::Metadata| it.is_file().then(|| (it.dev(), it.ino()));
        self.file
            .metadata()
            .ok()
            .and_then(identity)
            .is_some_and(|own| fs::metadata(path).ok().and_then(identity) == Some(own))
    }

    /// Empties it for writing.
    pub fn take(&mut self) -> io::Result<File> {
        self.is_new = false;
        if self.file.metadata()?.is_file() {
            self.mode.iter().try_for_each(|&mode| {
                self.file.set_permissions(fs::Permissions::from_mode(mode))
            })?;
            self.file.set_len(0)?;
        }
        self.file.try_clone()
    }
}

impl Drop for Reserved {
    fn drop(&mut self) {
        if self.is_new {
            let _ = fs::remove_file(&self.path);
        }
    }
}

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
                Format::Json if is_stream => serde_json::to_writer(&mut *out, value)
                    .map_err(Into::into)
                    .and_then(|()| writeln!(out)),
                Format::Json => serde_json::to_writer_pretty(&mut *out, value)
                    .map_err(Into::into)
                    .and_then(|()| writeln!(out)),
                _ => text(out, value),
            }
            .map_err(Into::into)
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
