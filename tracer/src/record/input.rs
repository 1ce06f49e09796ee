//! A recording for the commands that read it more than once.

use std::{
    fs::File,
    io::{self, BufReader, Read, Seek, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use super::{MAGIC, Recording, reader::open_file};

/// A recording's file, or a nameless copy of what came through a pipe.
pub struct Input {
    path: PathBuf,
    file: File,
}

impl Input {
    /// Reads a pipe to its end.
    pub fn open(path: &Path) -> Result<Self> {
        let mut file = open_file(path)?;
        if file.rewind().is_err() {
            file = copy(file).with_context(|| {
                format!(
                    "cannot keep a copy of {}; set TMPDIR to a folder with room",
                    path.display()
                )
            })?;
        }
        Ok(Self {
            path: path.into(),
            file,
        })
    }

    /// The recording from its start.
    pub fn read(&mut self) -> Result<Recording<impl Read>> {
        self.file.rewind()?;
        Recording::start(&self.path, BufReader::new(&self.file))
    }
}

/// Stops early at a stream that is no recording, which may have no end.
fn copy(mut pipe: File) -> io::Result<File> {
    let (mut copy, mut start) = (tempfile::tempfile()?, Vec::new());
    (&pipe).take(MAGIC.len() as u64).read_to_end(&mut start)?;
    copy.write_all(&start)?;
    if start == MAGIC {
        io::copy(&mut pipe, &mut copy)?;
    }
    Ok(copy)
}
