//! Opens files whose names a target controls, and which may thus be anything.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Mode, OFlags, ResolveFlags};

use super::Process;

/// Names a file without opening it, so that neither a FIFO nor a device notices.
pub const PATH_ONLY: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

impl Process {
    /// Opens a regular file as the process sees it. No link leads out of its root.
    pub fn open_in_root(&self, path: &Path) -> io::Result<File> {
        let root = rustix::fs::openat(&self.directory, "root", PATH_ONLY, Mode::empty())?;
        let confined = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        let found = rustix::fs::openat2(root, path, PATH_ONLY, Mode::empty(), confined)?;
        open_regular(&found)
    }

    /// Opens the regular file behind a link in the process's `/proc` folder, such as `exe`.
    pub fn open_link(&self, link: &str) -> io::Result<File> {
        let found = rustix::fs::openat(&self.directory, link, PATH_ONLY, Mode::empty())?;
        open_regular(&found)
    }
}

/// A path to an open file that holds whatever happens to the file's own name.
pub fn descriptor_path(file: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd()).into()
}

/// Opens a regular file of tracer's own file system, and nothing else that `path` may lead to.
pub fn open_file(path: &Path) -> io::Result<File> {
    open_regular(&rustix::fs::open(path, PATH_ONLY, Mode::empty())?)
}

fn open_regular(found: &OwnedFd) -> io::Result<File> {
    if !FileType::from_raw_mode(rustix::fs::fstat(found)?.st_mode).is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    // The file's owner could hold up a blocking open with a lease.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(rustix::fs::open(descriptor_path(found), flags, Mode::empty())?.into())
}
