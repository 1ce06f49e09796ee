//! Where a report goes.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde::Serialize;

use super::arguments::{Format, Output};
use crate::report::SCHEMA;

/// A file that is known to be writable, and keeps its contents until there is something to replace
/// them with.
pub struct Reserved {
    path: PathBuf,
    file: File,
    /// It was made for this run, and is still empty.
    is_new: bool,
}

impl Reserved {
    pub fn open(path: &Path) -> Result<Self> {
        let is_new = !path.exists();
        let file = File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .open(path);
        let file = file.with_context(|| format!("cannot write to {}", path.display()))?;
        Ok(Self {
            path: path.into(),
            file,
            is_new,
        })
    }

    /// Empties it for writing.
    pub fn take(&mut self) -> io::Result<File> {
        self.is_new = false;
        if self.file.metadata()?.is_file() {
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
    format: Format,
    file: Option<Reserved>,
}

impl Destination {
    /// Fails now if the report could not be written later.
    pub fn open(output: &Output) -> Result<Self> {
        Ok(Self {
            format: output.format,
            file: output.path.as_deref().map(Reserved::open).transpose()?,
        })
    }

    /// Writes `value` as JSON, or as `text` does.
    pub fn write<T: Serialize>(
        &mut self,
        value: &T,
        text: impl FnOnce(&mut dyn Write, &T) -> io::Result<()>,
    ) -> Result<()> {
        let write = || {
            let mut out: BufWriter<Box<dyn Write>> = BufWriter::new(match &mut self.file {
                Some(file) => Box::new(file.take()?),
                None => Box::new(io::stdout()),
            });
            match self.format {
                Format::Text => text(&mut out, value)?,
                Format::Json => {
                    serde_json::to_writer_pretty(&mut out, value)?;
                    writeln!(out)?;
                }
            }
            out.flush()
        };
        match write() {
            // The reader has all that it wants, as with `| head`.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            result => result.with_context(|| match &self.file {
                Some(file) => format!("cannot write the report to {}", file.path.display()),
                None => "cannot write the report".into(),
            }),
        }
    }
}
