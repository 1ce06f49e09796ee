//! Keeps the live table on the terminal, and takes it off before anything else is written.

use std::time::Duration;

use console::{Term, style, truncate_str};
use rustix::{process::getpgrp, termios::tcgetpgrp};

use crate::{collect::Collector, report::progress};

const MAX_ROWS: usize = 15;

pub struct Screen {
    terminal: Term,
    drawn: usize,
}

impl Screen {
    /// `None` unless standard error is a terminal that can move its cursor.
    pub fn open() -> Option<Self> {
        let terminal = Term::buffered_stderr();
        (terminal.is_term() && std::env::var_os("TERM").is_some_and(|it| it != "dumb"))
            .then_some(Self { terminal, drawn: 0 })
    }

    pub fn draw(&mut self, collector: &Collector, duration: Option<Duration>) {
        // In the background, the lines are the shell's.
        if tcgetpgrp(std::io::stderr()).is_ok_and(|foreground| foreground != getpgrp()) {
            self.drawn = 0;
            return;
        }
        let (height, width) = self.terminal.size();
        let lines = progress::lines(
            collector,
            duration,
            MAX_ROWS.min(usize::from(height).saturating_sub(4)),
        );
        let _ = self
            .terminal
            .clear_last_lines(std::mem::replace(&mut self.drawn, lines.len()));
        for (index, line) in lines.iter().enumerate() {
            let line = style(truncate_str(line, usize::from(width), "…")).for_stderr();
            let _ = self
                .terminal
                .write_line(&if index == 1 { line.dim() } else { line }.to_string());
        }
        let _ = self.terminal.flush();
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = self
            .terminal
            .clear_last_lines(self.drawn)
            .and_then(|()| self.terminal.flush());
    }
}
