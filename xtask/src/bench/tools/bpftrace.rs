//! Drives bpftrace and reads its histogram.

use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result};
use serde_json::Value;

use super::{Claim, Function, Nanoseconds, peer};
use crate::bench::machine;

fn command(function: &Function) -> Command {
    let (pid, function) = (
        function.pid,
        format!("{:?}:{}", function.file, function.symbol),
    );
    // bpftrace relays the first tick only once every probe is attached.
    let script = format!(
        r#"uprobe:{function} {{ @start[tid] = nsecs; }}
           uretprobe:{function} /@start[tid]/ {{
               @ns = hist(nsecs - @start[tid]);
               delete(@start[tid]);
           }}
           interval:ms:10 /!@ticked/ {{ @ticked = 1; printf("tick"); }}"#
    );
    let mut command = Command::new("bpftrace");
    command.args([
        "-f",
        "json",
        "-B",
        "line",
        "-p",
        &pid.to_string(),
        "-e",
        &script,
    ]);
    command
}

/// The seconds and the megabytes that it takes to attach.
pub fn peak_at_first_event(function: &Function) -> Result<(f64, f64)> {
    let start = Instant::now();
    let measure = |pid| {
        Ok((
            start.elapsed().as_secs_f64(),
            machine::megabytes(pid, "VmHWM").context("bpftrace has ended")?,
        ))
    };
    Ok(peer::during(&mut command(function), "tick", measure)?.0)
}

pub fn trace<T>(function: &Function, work: impl FnOnce() -> Result<T>) -> Result<(T, Claim)> {
    let (result, output) = peer::during(&mut command(function), "tick", |_| work())?;
    let claim = output.lines().find_map(parse);
    Ok((
        result,
        claim.with_context(|| format!("no histogram in:\n{output}"))?,
    ))
}

fn parse(line: &str) -> Option<Claim> {
    let message: Value = serde_json::from_str(line).ok()?;
    let bucket = |bucket: &Value| {
        let (low, high) = (bucket["min"].as_u64()?, bucket["max"].as_u64()?);
        Some((Nanoseconds { low, high }, bucket["count"].as_u64()?))
    };
    let buckets = message["data"]["@ns"].as_array()?;
    Claim::from_histogram(&buckets.iter().filter_map(bucket).collect::<Vec<_>>())
}
