//! The steps and assertions that the kernel tests share.

use std::{fs::File, os::unix::fs::FileExt, process::Command};

use anyhow::Result;
use procfs::process::{MMPermissions, MMapPath, Process};
use testkit::{Facts, Fixture, Function, Metric, Outcome, Report, Target, Tracer};

pub const TRACER: &str = env!("CARGO_BIN_EXE_tracer");

/// Builds and starts a fixture that needs no flags.
pub fn start(source: &str) -> Result<Target> {
    Target::start(Fixture::new(source).build()?)
}

/// A `tracer attach` command line for one function.
pub fn attach_command(target: &Target, function: &str) -> Command {
    let mut command = Command::new(TRACER);
    command.args(attach_args(target.pid(), function));
    command
}

/// The arguments that trace every call of one function, for a tracer under another program.
pub fn attach_args(pid: u32, function: &str) -> [String; 7] {
    let pid = pid.to_string();
    [
        "attach",
        "--pid",
        &pid,
        "--func",
        function,
        "--max-overhead",
        "off",
    ]
    .map(String::from)
}

/// The event that counts writes to the target's watched address, if it has one.
pub fn watch_event(target: &Target) -> Option<String> {
    let address = target.greeting().get("watched").ok()?;
    Some(format!("mem:{address:#x}:w"))
}

/// Breakpoints do not count in the guests of `cargo xtask test-vm`, which reports that as a skip.
fn counts_writes() -> bool {
    std::env::var_os("TESTKIT_NO_BREAKPOINTS").is_none()
}

/// One finished trace of a target that survived it.
pub struct Trace {
    pub facts: Facts,
    pub report: Report,

    watch_event: Option<String>,
}

impl Trace {
    /// Traces `functions` during one request, and counts their writes to the watched address.
    pub fn of(target: Target, request: &str, functions: &[&str]) -> Result<Self> {
        let watch_event = watch_event(&target).filter(|_| counts_writes());
        let mut args: Vec<_> = functions.iter().flat_map(|name| ["--func", name]).collect();
        args.extend(watch_event.iter().flat_map(|event| ["-e", event]));
        let trace = Self::with_args(target, request, &args)?;
        Ok(Self {
            watch_event,
            ..trace
        })
    }

    /// Traces one request as `args` say.
    pub fn with_args(mut target: Target, request: &str, args: &[&str]) -> Result<Self> {
        let mut round = || -> Result<_> {
            let tracer = Tracer::attach(TRACER, target.pid(), args)?;
            let facts = target.work(request)?;
            Ok((facts, tracer.stop()?.report()?))
        };
        let (mut facts, mut report) = round()?;
        // Where the kernel leaves out a context switch, values are rightly absent, and so the known
        // answer does not apply to that round.
        for _ in 0..5 {
            if report.missed_switches > 0 {
                (facts, report) = round()?;
            }
        }
        target.finish()?;

        Ok(Self {
            facts,
            report,
            watch_event: None,
        })
    }

    /// How often each call of `function` wrote to the watched address, if that was measured.
    pub fn writes(&self, function: &str) -> Result<Option<&Metric>> {
        if !counts_writes() {
            return Ok(None);
        }
        let event = self
            .watch_event
            .as_ref()
            .expect("the target has a watched address");
        Ok(self.report.function(function)?.metrics.get(event))
    }

    /// Asserts that the calls of `function` wrote exactly as often as `expected` lists.
    #[track_caller]
    pub fn assert_writes(
        &self,
        function: &str,
        expected: impl IntoIterator<Item = u64>,
    ) -> Result<()> {
        if !counts_writes() {
            let calls = expected.into_iter().count() as u64;
            assert_eq!(self.report.function(function)?.calls.measured, calls);
            return Ok(());
        }
        let writes = self.writes(function)?;
        assert_values(
            writes.unwrap_or_else(|| panic!("no writes in {:#?}", self.report)),
            expected,
        );
        Ok(())
    }

    /// Asserts that `metric` lies between the target's own readings of the same calls.
    ///
    /// If each value lies between two bounds then so does each statistic, whatever the scheduler
    /// did. `tolerance` is the share by which a bound may be passed.
    #[track_caller]
    pub fn assert_bracketed(&self, metric: &Metric, tolerance: f64) {
        let (inside, outside) = (self.facts.all("inside"), self.facts.all("outside"));
        assert_eq!(metric.samples, inside.len() as u64);
        for (quantile, value) in quantiles(metric) {
            let low = neighbours(&inside, quantile).0 * (1.0 - tolerance);
            let high = neighbours(&outside, quantile).1 * (1.0 + tolerance);
            assert!(
                (low..=high).contains(&value),
                "quantile {quantile} is not in {low}..={high}: {metric:#?}"
            );
        }
        let low = inside.iter().sum::<u64>() as f64 * (1.0 - tolerance);
        let high = outside.iter().sum::<u64>() as f64 * (1.0 + tolerance);
        assert!(
            (low..=high).contains(&metric.sum),
            "the sum is not in {low}..={high}: {metric:#?}"
        );
    }
}

fn quantiles(metric: &Metric) -> [(f64, f64); 6] {
    let present = |percentile: Option<f64>| percentile.expect("every call was traced");
    [
        (0.0, metric.min),
        (0.5, present(metric.p50)),
        (0.9, present(metric.p90)),
        (0.99, present(metric.p99)),
        (0.999, present(metric.p999)),
        (1.0, metric.max),
    ]
}

/// The two values around `quantile`; every definition of a percentile lies between them.
pub fn neighbours(values: &[u64], quantile: f64) -> (f64, f64) {
    let mut sorted = values.to_vec();
    sorted.sort_unstable();
    let rank = quantile * (sorted.len() - 1) as f64;
    (
        sorted[rank.floor() as usize] as f64,
        sorted[rank.ceil() as usize] as f64,
    )
}

/// Asserts that `metric` describes the `expected` values: exactly, but for 1% in the percentiles.
#[track_caller]
pub fn assert_values(metric: &Metric, expected: impl IntoIterator<Item = u64>) {
    let values: Vec<_> = expected.into_iter().collect();
    let sum = values.iter().sum::<u64>() as f64;
    assert_eq!(
        (metric.samples, metric.sum, metric.min, metric.max),
        (
            values.len() as u64,
            sum,
            neighbours(&values, 0.0).0,
            neighbours(&values, 1.0).1
        ),
        "samples, sum, min and max"
    );
    for (quantile, value) in quantiles(metric) {
        let (low, high) = neighbours(&values, quantile);
        assert!(
            (low * 0.99..=high * 1.01).contains(&value),
            "quantile {quantile} of {metric:#?}"
        );
    }
}

/// What became of a function's calls.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Fates {
    pub measured: u64,
    pub unwound: u64,
    pub in_flight: u64,
    pub lost: u64,
}

impl Fates {
    pub fn of(function: &Function) -> Self {
        let calls = &function.calls;
        Self {
            measured: calls.measured,
            unwound: calls.unwound,
            in_flight: calls.in_flight,
            lost: calls.lost,
        }
    }

    pub fn measured(measured: u64) -> Self {
        Self {
            measured,
            ..Self::default()
        }
    }

    pub fn unwound(self, unwound: u64) -> Self {
        Self { unwound, ..self }
    }
}

/// Asserts what became of the calls in the row called `function`.
#[track_caller]
pub fn assert_fates(report: &Report, function: &str, expected: Fates) -> Result<()> {
    let row = report.function(function)?;
    assert_eq!(Fates::of(row), expected, "{row:#?}");
    Ok(())
}

/// Asserts that tracer failed without a report, and that its message has all of `words`.
#[track_caller]
pub fn assert_refusal(outcome: &Outcome, words: &[&str]) {
    assert_eq!(outcome.status.code(), Some(1), "{outcome:#?}");
    assert_eq!(outcome.stdout, "");
    for word in words {
        assert!(
            outcome.stderr.contains(word),
            "no `{word}` in:\n{}",
            outcome.stderr
        );
    }
}

/// The code of every file that `target` maps, as it is in memory, where a probe is a changed byte.
pub fn code_of(target: &Target) -> Result<Vec<u8>> {
    let memory = File::open(format!("/proc/{}/mem", target.pid()))?;
    let mut code = Vec::new();
    for map in Process::new(target.pid().try_into()?)?.maps()? {
        if map.perms.contains(MMPermissions::EXECUTE) && matches!(map.pathname, MMapPath::Path(_)) {
            let mut bytes = vec![0; (map.address.1 - map.address.0).try_into()?];
            memory.read_exact_at(&mut bytes, map.address.0)?;
            code.extend(bytes);
        }
    }
    Ok(code)
}

/// Asserts that tracer finds `step` in a build of `counted.c`, and counts its calls.
pub fn assert_counts_steps(target: Target) -> Result<()> {
    let trace = Trace::of(target, "100", &["step"])?;
    assert_eq!(trace.facts.get("total")?, 300);
    assert_fates(&trace.report, "step", Fates::measured(100))
}

/// Whether the code of the file called `name` differs in a process from what is on disk.
pub fn has_probes(pid: u32, name: &str) -> Result<bool> {
    let memory = File::open(format!("/proc/{pid}/mem"))?;
    for map in Process::new(pid.try_into()?)?.maps()? {
        if let MMapPath::Path(path) = &map.pathname
            && path.ends_with(name)
            && map.perms.contains(MMPermissions::EXECUTE)
        {
            let mut bytes = vec![0; (map.address.1 - map.address.0).try_into()?];
            memory.read_exact_at(&mut bytes, map.address.0)?;
            return Ok(!std::fs::read(path)?[map.offset as usize..].starts_with(&bytes));
        }
    }
    Ok(false)
}

/// Whether no thread of tracer is in the middle of anything.
pub fn is_at_rest(tracer: &Tracer) -> Result<bool> {
    let tasks = Process::new(tracer.pid().try_into()?)?.tasks()?;
    Ok(tasks
        .flatten()
        .all(|task| task.stat().is_ok_and(|stat| stat.state == 'S')))
}

/// Whether tracer has taken hold of a process, and finished putting probes on it.
pub fn has_links(tracer: &Tracer, pid: u32) -> Result<bool> {
    let entries = std::fs::read_dir(format!("/proc/{}/fdinfo", tracer.pid()))?;
    let mut texts = entries
        .flatten()
        .filter_map(|entry| std::fs::read_to_string(entry.path()).ok());
    Ok(texts.any(|text| text.contains(&format!("\nPid:\t{pid}\n"))) && is_at_rest(tracer)?)
}

/// Attaches as a user does, under the overhead budget, for a JSON report.
pub fn attach_with_budget(target: &Target, args: &[&str]) -> Result<Tracer> {
    let mut command = Command::new(TRACER);
    command.args([
        "attach",
        "--format",
        "json",
        "--pid",
        &target.pid().to_string(),
    ]);
    Tracer::spawn(command.args(args))
}
