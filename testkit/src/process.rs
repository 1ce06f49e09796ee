//! A child process whose output is captured, whose waits time out, and which dies on drop.

use std::{
    io::{BufRead, BufReader, Read, Write},
    process::{Child, Command, ExitStatus, Stdio},
    sync::mpsc::{self, Receiver, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Error, Result, anyhow, ensure};
use rustix::process::{Pid, Signal, kill_process};

/// Long enough for a busy machine: only a hang should reach it.
const TIMEOUT: Duration = Duration::from_secs(90);
const EXIT_POLL: Duration = Duration::from_millis(1);

/// Runs `command` to its end with nothing on its standard input.
pub fn run(command: &mut Command) -> Result<Outcome> {
    Process::spawn(command)?.finish()
}

/// Waits for something that sends no signal of its own, such as a change in `/proc`.
pub fn wait_until(what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    let deadline = Instant::now() + TIMEOUT;
    while !holds()? {
        ensure!(Instant::now() < deadline, "timed out before {what}");
        thread::sleep(EXIT_POLL);
    }
    Ok(())
}

/// What a process left behind.
#[derive(Debug)]
pub struct Outcome {
    /// The command line, for messages.
    pub command: String,
    /// How it ended.
    pub status: ExitStatus,
    /// All of its standard output.
    pub stdout: String,
    /// All of its standard error.
    pub stderr: String,
}

impl Outcome {
    /// Fails, quoting standard error, unless the exit status was 0.
    pub fn success(self) -> Result<Self> {
        ensure!(
            self.status.success(),
            "{} ended with {}; its stderr:\n{}",
            self.command,
            self.status,
            self.stderr
        );
        Ok(self)
    }
}

/// One of a process's two outputs.
#[derive(Clone, Copy)]
pub(crate) enum Stream {
    Stdout,
    Stderr,
}

pub(crate) struct Process {
    command: String,
    child: Child,
    stdout: Capture,
    stderr: Capture,
}

impl Process {
    pub(crate) fn spawn(command: &mut Command) -> Result<Self> {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .with_context(|| format!("cannot start {command:?}; is it installed?"))?;
        Ok(Self {
            command: format!("{command:?}"),
            stdout: Capture::new(child.stdout.take().expect("stdout is piped")),
            stderr: Capture::new(child.stderr.take().expect("stderr is piped")),
            child,
        })
    }

    pub(crate) fn pid(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn signal(&self, signal: Signal) -> Result<()> {
        kill_process(Pid::from_child(&self.child), signal)
            .with_context(|| format!("cannot signal {}", self.command))
    }

    pub(crate) fn send(&mut self, line: &str) -> Result<()> {
        let stdin = self
            .child
            .stdin
            .as_mut()
            .expect("stdin is open until the end");
        stdin
            .write_all(format!("{line}\n").as_bytes())
            .map_err(|error| self.failure(&format!("takes no input ({error})")))
    }

    /// Waits for a line that starts with `prefix`, and returns the unread lines before it.
    pub(crate) fn read_until(&mut self, stream: Stream, prefix: &str) -> Result<Vec<String>> {
        let deadline = Instant::now() + TIMEOUT;
        let capture = match stream {
            Stream::Stdout => &mut self.stdout,
            Stream::Stderr => &mut self.stderr,
        };
        let mut before = Vec::new();
        let problem = loop {
            match capture.next_line(deadline) {
                Ok(line) if line.starts_with(prefix) => return Ok(before),
                Ok(line) => before.push(line),
                Err(RecvTimeoutError::Timeout) => break "timed out",
                Err(RecvTimeoutError::Disconnected) => break "ended",
            }
        };
        Err(self.failure(&format!("{problem} before it printed `{prefix}`")))
    }

    /// Closes standard input and waits for the process to end.
    pub(crate) fn finish(mut self) -> Result<Outcome> {
        drop(self.child.stdin.take());
        let deadline = Instant::now() + TIMEOUT;
        let status = loop {
            match self.child.try_wait()? {
                Some(status) => break status,
                None if Instant::now() > deadline => {
                    return Err(self.failure("did not end in time"));
                }
                None => thread::sleep(EXIT_POLL),
            }
        };
        Ok(Outcome {
            command: self.command.clone(),
            status,
            stdout: self.stdout.all(deadline),
            stderr: self.stderr.all(deadline),
        })
    }

    /// Ends the process and explains `problem` with its last words.
    fn failure(&mut self, problem: &str) -> Error {
        let status = self
            .kill()
            .map_or_else(|error| error.to_string(), |status| status.to_string());
        let stderr = self.stderr.all(Instant::now() + Duration::from_secs(1));
        anyhow!(
            "{} {problem} ({status}); its stderr:\n{stderr}",
            self.command
        )
    }

    fn kill(&mut self) -> std::io::Result<ExitStatus> {
        self.child.kill()?;
        self.child.wait()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.kill();
    }
}

/// The lines of a pipe, drained by a thread so that the writer never blocks.
struct Capture {
    lines: Receiver<String>,
    seen: String,
}

impl Capture {
    fn new(pipe: impl Read + Send + 'static) -> Self {
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            BufReader::new(pipe)
                .split(b'\n')
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(String::from_utf8_lossy(&line).into_owned()))
        });
        Self {
            lines,
            seen: String::new(),
        }
    }

    fn next_line(&mut self, deadline: Instant) -> Result<String, RecvTimeoutError> {
        let line = self
            .lines
            .recv_timeout(deadline.saturating_duration_since(Instant::now()))?;
        self.seen.push_str(&line);
        self.seen.push('\n');
        Ok(line)
    }

    fn all(&mut self, deadline: Instant) -> String {
        while self.next_line(deadline).is_ok() {}
        self.seen.clone()
    }
}
