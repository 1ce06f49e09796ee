//! Drives funclatency and reads its histogram.

use std::process::Command;

use anyhow::{Context, Result};

use super::{Claim, Function, Nanoseconds, peer};

pub fn trace<T>(function: &Function, work: impl FnOnce() -> Result<T>) -> Result<(T, Claim)> {
    // It wants `c` for `libc.so.6`, and nothing for the executable.
    let file = function
        .file
        .file_name()
        .unwrap_or_default()
        .to_string_lossy();
    let library = file
        .strip_prefix("lib")
        .and_then(|name| name.split('.').next())
        .unwrap_or("");
    // On a pipe it would hold back the line that says it is attached.
    let mut command = Command::new("stdbuf");
    command
        .args(["-oL", "funclatency", "--pid", &function.pid.to_string()])
        .arg(format!("{library}:{}", function.symbol));
    let (result, output) = peer::during(&mut command, "Tracing", |_| work())?;
    Ok((
        result,
        parse(&output).with_context(|| format!("no histogram in:\n{output}"))?,
    ))
}

fn parse(output: &str) -> Option<Claim> {
    let bucket = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [low, "->", high, ":", count, ..] => {
            let (low, high) = (low.parse().ok()?, high.parse().ok()?);
            Some((Nanoseconds { low, high }, count.parse().ok()?))
        }
        _ => None,
    };
    Claim::from_histogram(&output.lines().filter_map(bucket).collect::<Vec<_>>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_is_the_bucket_of_the_middle_call() {
        let output = "
              nsec      : count    distribution
            128 -> 255  : 40       |********|
            256 -> 511  : 25       |*****   |
            512 -> 1023 : 35       |******* |
            Exiting trace of :leaf";
        let claim = parse(output).unwrap();
        assert_eq!(
            (claim.calls, claim.median),
            (
                100,
                Nanoseconds {
                    low: 256,
                    high: 511
                }
            )
        );
        assert!(parse("Exiting trace of :leaf").is_none());
    }
}
