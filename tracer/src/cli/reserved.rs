//! Claims an output file before the work begins.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

/// A file that is known to be writable, and keeps its contents until there is something to replace
/// them with.
pub struct Reserved {
    pub path: PathBuf,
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

    /// Whether `path` leads to this very file.
    pub fn is_at(&self, path: &Path) -> bool {
        let identity = |it: fs::Metadata| it.is_file().then(|| (it.dev(), it.ino()));
        let own = self.file.metadata().ok().and_then(identity);
        own.is_some() && fs::metadata(path).ok().and_then(identity) == own
    }

    /// Empties it for writing.
    pub fn take(&mut self) -> io::Result<File> {
        self.is_new = false;
        if self.file.metadata()?.is_file() {
            if let Some(mode) = self.mode {
                self.file
                    .set_permissions(fs::Permissions::from_mode(mode))?;
            }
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
