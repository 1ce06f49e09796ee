//! Option values as people type them.

use std::{
    net::{Ipv4Addr, SocketAddr, ToSocketAddrs},
    path::{Path, PathBuf},
    str::FromStr,
    time::Duration,
};

use anyhow::{Result, anyhow, ensure};

/// A bare number is of seconds.
fn time(text: &str) -> Option<Duration> {
    let text = text.trim();
    match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    }
}

/// `10`, `1.5s`, `500ms`, `2m`.
pub fn duration(text: &str) -> Result<Duration> {
    time(text)
        .filter(|it| !it.is_zero())
        .ok_or_else(|| anyhow!("write a positive time, such as 10, 500ms or 2m"))
}

/// A time since the start, which may be zero.
pub fn moment(text: &str) -> Result<Duration> {
    time(text).ok_or_else(|| anyhow!("write a time since the start, such as 0, 500ms or 2m"))
}

/// A time between reports.
pub fn interval(text: &str) -> Result<Duration> {
    let interval = duration(text)?;
    ensure!(interval >= Duration::from_millis(50), "write 50ms or more");
    Ok(interval)
}

/// `HOST:PORT`, or a port alone for the loopback interface.
pub fn address(text: &str) -> Result<SocketAddr> {
    let text = text.trim();
    let found = match text.trim_start_matches(':').parse() {
        Ok(port) => Some((Ipv4Addr::LOCALHOST, port).into()),
        Err(_) => text.to_socket_addrs().ok().and_then(|mut all| all.next()),
    };
    found.ok_or_else(|| anyhow!("write a port such as 9464, or 0.0.0.0:9464 to let other hosts in"))
}

/// A folder that exists.
pub fn folder(text: &str) -> Result<PathBuf> {
    ensure!(Path::new(text).is_dir(), "there is no such folder");
    Ok(text.into())
}

/// The value of one `--pid`.
#[derive(Clone, Debug)]
pub struct Pids(pub Vec<u32>);

/// Pids between commas, or between blanks as `pidof` and `pgrep` print them.
pub fn pids(text: &str) -> Result<Pids> {
    let words = text
        .split(|it: char| it == ',' || it.is_whitespace())
        .filter(|word| !word.is_empty());
    let pids = words.map(|word| {
        word.parse()
            .map_err(|_| anyhow!("`{word}` is no pid; look it up with `pgrep NAME`"))
    });
    let pids: Vec<u32> = pids.collect::<Result<_>>()?;
    ensure!(!pids.is_empty(), "it holds no pid; is the process running?");
    Ok(Pids(pids))
}

/// A share of a thread's time, or none for no limit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Budget(pub Option<f64>);

impl FromStr for Budget {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        if text.eq_ignore_ascii_case("off") {
            return Ok(Self(None));
        }
        let percent = text.trim_end_matches('%').trim_end().parse::<f64>().ok();
        let percent = percent.filter(|it| (0.01..=100.0).contains(it));
        let percent =
            percent.ok_or_else(|| anyhow!("write a share from 0.01% to 100%, or `off`"))?;
        ensure!(
            text.ends_with('%') || percent > 1.0,
            "write {percent}% or {}%, whichever you mean",
            percent * 100.0
        );
        Ok(Self(Some(percent / 100.0)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_typed() {
        let read = ["10", " 10s", "500ms", "2m", "0.5", "1.5s", "1m 30s"]
            .map(|it| duration(it).unwrap().as_millis());
        assert_eq!(read, [10_000, 10_000, 500, 120_000, 500, 1_500, 90_000]);
        assert!(
            ["0", "-1", "inf", "soon"]
                .iter()
                .all(|text| duration(text).is_err())
        );
    }

    #[test]
    fn a_moment_may_be_zero_in_any_unit() {
        for text in ["0", "0s", "0ms", "0.0", "0m"] {
            assert_eq!(moment(text).unwrap(), Duration::ZERO, "{text}");
        }
        assert!(moment("-1").is_err());
    }

    #[test]
    fn a_budget_that_could_be_a_fraction_is_refused() {
        let read = ["2%", "2", " 0.5 %", "OFF"].map(|it| it.parse::<Budget>().unwrap().0);
        assert_eq!(read, [Some(0.02), Some(0.02), Some(0.005), None]);
        assert!(
            ["0.02", "0%", "101%"]
                .iter()
                .all(|text| text.parse::<Budget>().is_err())
        );
    }

    #[test]
    fn pids_come_between_commas_or_blanks() {
        assert_eq!(pids("1,2, 3\n4").unwrap().0, [1, 2, 3, 4]);
        assert!(pids("").is_err() && pids("ceph-osd").is_err());
    }
}
