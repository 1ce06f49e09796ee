//! Runs another tracing tool, from the line that says it is attached to its output after Ctrl-C.

use std::io::{self, BufRead, BufReader, Seek};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};

use crate::shell::Run;

/// Runs `work`, which gets its pid, once `command` has printed a line with `ready`, and returns its later output too.
pub fn during<T>(
    command: &mut Command,
    ready: &str,
    work: impl FnOnce(u32) -> Result<T>,
) -> Result<(T, String)> {
    // Set aside, because bpftrace complains on the way even when it works.
    let mut complaints = tempfile::tempfile()?;
    let child = command
        .stdout(Stdio::piped())
        .stderr(complaints.try_clone()?)
        .spawn();
    let mut peer = Peer(child.with_context(|| format!("cannot start `{}`", command.line()))?);
    let mut output = BufReader::new(peer.0.stdout.take().context("its output is not piped")?);

    if !(&mut output)
        .lines()
        .map_while(Result::ok)
        .any(|line| line.contains(ready))
    {
        complaints.rewind()?;
        bail!(
            "`{}` did not attach:\n{}",
            command.line(),
            io::read_to_string(complaints)?
        );
    }
    let result = work(peer.0.id())?;
    kill_process(Pid::from_child(&peer.0), Signal::INT)?;
    Ok((result, io::read_to_string(output)?))
}

/// A child that does not outlive its handle.
struct Peer(Child);

impl Drop for Peer {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
