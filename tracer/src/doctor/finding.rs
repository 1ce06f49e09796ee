//! The outcome of one check.

use std::{
    fmt::Display,
    io::{self, Write},
};

use serde::Serialize;

use crate::report::{WIDTH, printable};

/// What a lack prevents if nothing works without it.
pub const ALL_TRACING: &str = "all tracing";

#[derive(Debug, Serialize)]
pub struct Finding {
    name: &'static str,
    #[serde(flatten)]
    status: Status,
    detail: String,
}

#[derive(Debug, Serialize)]
#[serde(tag = "status", rename_all = "snake_case")]
enum Status {
    Ok,
    Untested,
    Lacking {
        prevents: &'static str,
        remedy: String,
    },
}

impl Finding {
    /// `outcome` says what was seen, for better or worse.
    pub fn of(
        name: &'static str,
        outcome: Result<impl Display, impl Display>,
        prevents: &'static str,
        remedy: impl Into<String>,
    ) -> Self {
        let remedy = remedy.into();
        let (status, detail) = match outcome {
            Ok(seen) => (Status::Ok, seen.to_string()),
            Err(seen) => (Status::Lacking { prevents, remedy }, format!("{seen:#}")),
        };
        Self {
            name,
            status,
            detail,
        }
    }

    pub fn fact(name: &'static str, detail: impl Into<String>) -> Self {
        Self {
            name,
            status: Status::Ok,
            detail: detail.into(),
        }
    }

    pub fn untested(name: &'static str, why: &str) -> Self {
        Self {
            name,
            status: Status::Untested,
            detail: why.into(),
        }
    }

    pub fn needs_root(name: &'static str) -> Self {
        Self::untested(name, "needs root")
    }

    pub fn is_ok(&self) -> bool {
        matches!(self.status, Status::Ok)
    }

    pub fn is_fatal(&self) -> bool {
        matches!(
            self.status,
            Status::Lacking {
                prevents: ALL_TRACING,
                ..
            }
        )
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let (status, advice) = match &self.status {
            Status::Ok => ("ok", vec![]),
            Status::Untested => ("untested", vec![]),
            Status::Lacking { prevents, remedy } => (
                "LACKING",
                vec![
                    format!("Prevents: {prevents}."),
                    format!("Remedy: {remedy}."),
                ],
            ),
        };
        let head = format!("{status:<10}{:<24}", self.name);
        let indent = " ".repeat(head.len());
        let mut options = textwrap::Options::new(WIDTH)
            // Options and commands must stay whole.
            .word_splitter(textwrap::WordSplitter::NoHyphenation)
            .initial_indent(&head)
            .subsequent_indent(&indent);
        for text in [&self.detail].into_iter().chain(&advice) {
            writeln!(out, "{}", textwrap::fill(&printable(text), &options))?;
            options.initial_indent = &indent;
        }
        Ok(())
    }
}
