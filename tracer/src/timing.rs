//! Times tracer's own set-up and tear-down, for `--timings`.

use std::time::Instant;

/// The log target that the times go to.
pub const TARGET: &str = "timings";

/// Runs one phase. Phases on different threads overlap.
pub fn timed<T>(phase: &str, work: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let result = work();
    log::info!(target: TARGET, "{:8.1} ms  {phase}", start.elapsed().as_secs_f64() * 1e3);
    result
}
