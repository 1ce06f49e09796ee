//! Tells what this machine supports, and how to mend what it lacks.

mod catalogue;
mod counters;
mod finding;
mod kernel;
mod self_test;

use std::io::{self, Write};

use anyhow::Result;
use serde::Serialize;

pub use self::catalogue::Catalogue;
use self::{finding::Finding, self_test::ProbeCosts};
use crate::{attach::preflight, report::SCHEMA};

/// All that was found.
#[derive(Debug, Serialize)]
pub struct Diagnosis {
    schema: u32,
    /// Whether this user can trace here, and the times are right.
    pub can_trace: bool,
    checks: Vec<Finding>,
    #[serde(skip_serializing_if = "Option::is_none")]
    probe_cost_ns: Option<ProbeCosts>,
}

impl Diagnosis {
    /// Tries everything that this user may, on no process but tracer itself.
    pub fn make() -> Result<Self> {
        preflight::raise_descriptor_limit();
        let privileges = kernel::privileges();
        let is_privileged = privileges.is_ok();
        let mut checks = vec![kernel::version(), privileges];
        checks.extend(kernel::restrictions(is_privileged));
        checks.extend(kernel::features(is_privileged));
        checks.extend(counters::check(is_privileged)?);
        let (tests, probe_cost_ns) = self_test::run(is_privileged);
        checks.extend(tests);
        Ok(Self {
            schema: SCHEMA,
            can_trace: !checks.iter().any(Finding::is_fatal),
            checks,
            probe_cost_ns,
        })
    }

    /// Writes it as text.
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        self.checks.iter().try_for_each(|it| it.write(out))?;
        let verdict = if self.can_trace {
            "works"
        } else {
            "does not work"
        };
        writeln!(out, "\nTracing {verdict} here.")
    }
}
