//! Shows tracer at work on `examples/storage.rs`.

use anyhow::Result;
use testkit::{Fixture, Target};

use crate::artifact;
use crate::shell::{self, Run};

/// Prints the command that it runs, and then tracer's report.
pub fn run() -> Result<()> {
    let tracer = artifact::tracer()?;
    let source = shell::workspace().join("xtask/examples/storage.rs");
    let storage = Target::start(Fixture::new(source).build()?)?;

    let mut attach = shell::as_root(tracer)?;
    attach
        .args(["attach", "--pid", &storage.pid().to_string()])
        .args(["--func", "allocate", "--func", "queue_transactions"])
        .args(["--duration", "3s"]);
    println!("\n$ {}", attach.line());
    attach.run()?;
    storage.finish().map(drop)
}
