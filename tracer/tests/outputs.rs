//! Every output of `report` and `diff`, from recordings whose contents are known.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;
use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};
use serde_json::Value;
use tempfile::TempDir;
use testkit::{Outcome, run};
use tracer::{
    collect::{Contention, Ending, FunctionInfo, Setup, Sink, Summary, Update},
    metric::{Metric, Sample},
    record::Recorder,
};

const HOSTILE: &str = "=1+2<script>document.title='owned'</script>\"',\\\x1b[2J\n\u{202e}";
const CALLS: u64 = 1000;

/// Call N begins at N ms and takes N + 1 µs, on thread 7 or, if N is odd, 8.
fn record(folder: &TempDir, machine: &str) -> Result<PathBuf> {
    let path = folder.path().join(machine);
    let mut recorder = Recorder::new(File::create(&path)?);
    let mut setup = Setup {
        metrics: Metric::all([]),
        ..Setup::default()
    };
    setup.machine.0.insert("CPU model".into(), machine.into());
    recorder.setup(&setup)?;
    let info = FunctionInfo {
        name: HOSTILE.into(),
        symbol: "hostile".into(),
        object: HOSTILE.into(),
        ..FunctionInfo::default()
    };
    for update in [
        Update::Process(7, HOSTILE.into()),
        Update::Function(2, info),
        Update::Place(1, HOSTILE.into()),
    ] {
        recorder.update(&update)?;
    }
    for call in 0..CALLS {
        let mut sample = Sample {
            began: call * 1_000_000,
            function: 2,
            caller: 1,
            pid: 7,
            tid: 7 + call as u32 % 2,
            valid: 0b11,
            ..Sample::default()
        };
        sample.thread_name.copy_from_slice(b"=A1\x1b[2J<script>\"");
        sample.values[..2].fill((call + 1) * 1000);
        recorder.sample(&sample)?;
    }
    recorder.update(&Update::Summary(Summary {
        duration: CALLS * 1_000_000,
        ending: Ending::Duration,
        ..Summary::default()
    }))?;
    Ok(path)
}

/// A whole recording of these updates, and then these calls.
fn record_these(path: &Path, updates: &[Update], calls: &[Sample]) -> Result<()> {
    let mut recorder = Recorder::new(File::create(path)?);
    recorder.setup(&Setup {
        metrics: Metric::all([]),
        ..Setup::default()
    })?;
    updates.iter().try_for_each(|it| recorder.update(it))?;
    calls.iter().try_for_each(|it| recorder.sample(it))?;
    recorder.update(&Update::Summary(Summary {
        ending: Ending::Exit,
        ..Summary::default()
    }))
}

fn tracer(command: &str, files: &[&Path], options: &[&str]) -> Result<Outcome> {
    run(Command::new(env!("CARGO_BIN_EXE_tracer"))
        .arg(command)
        .args(files)
        .args(options))
}

/// Runs a command line of bash, in which `$0` is tracer and `$1` is `file`.
fn in_bash(line: &str, file: &Path) -> Result<Outcome> {
    run(Command::new("bash")
        .args(["-c", line, env!("CARGO_BIN_EXE_tracer")])
        .arg(file))
}

fn report(options: &[&str]) -> Result<String> {
    let folder = TempDir::new()?;
    Ok(tracer("report", &[&record(&folder, "a")?], options)?
        .success()?
        .stdout)
}

#[test]
fn a_version_1_recording_still_gives_its_figures() -> Result<()> {
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/recordings/version-1.rec");
    let report = tracer("report", &[&file], &["--format", "json"])?.report()?;
    let writes = report.function("touches")?.metric("page-faults")?;
    assert_eq!(
        (writes.samples, writes.min, writes.sum, writes.max),
        (100, 1.0, 5050.0, 100.0)
    );
    assert_eq!(report.ended.cause, "signal");
    Ok(())
}

#[test]
fn filters_take_only_their_calls() -> Result<()> {
    let json = report(&[
        "--format", "json", "--func", "hostile", "--tid", "8", "--from", "100ms", "--until", "0.2",
    ])?;
    let report = testkit::Report::parse(&json)?;
    let wall_time = report.functions[0].metric("wall-time")?;
    assert_eq!(
        (wall_time.samples, wall_time.min, wall_time.max),
        (50, 102e3, 200e3)
    );
    assert_eq!(
        serde_json::from_str::<Value>(&json)?["functions"][0]["calls_per_second"],
        500.0
    );
    Ok(())
}

#[test]
fn names_stay_text_in_a_terminal_a_table_and_a_log() -> Result<()> {
    for format in ["text", "csv", "hdr", "html"] {
        for by in ["thread", "caller", "process"] {
            let output = report(&["--format", format, "--by", by])?;
            assert!(!output.contains(['\x1b', '\u{202e}']), "{format} by {by}");
        }
    }
    let csv = report(&["--format", "csv"])?;
    let rows = csv::Reader::from_reader(csv.as_bytes())
        .into_records()
        .collect::<Result<Vec<_>, _>>()?;
    assert_eq!((rows.len() as u64, &rows[4][11]), (CALLS, "5000"));
    assert!(rows.iter().flatten().all(|cell| !cell.starts_with('=')));
    let log = report(&["--format", "hdr"])?;
    let entries = IntervalLogIterator::new(log.as_bytes());
    assert_eq!(
        entries
            .filter(|it| matches!(it, Ok(LogEntry::Interval(_))))
            .count(),
        2,
        "{log}"
    );
    Ok(())
}

#[test]
fn every_call_is_in_the_json_lines_and_in_the_chrome_trace() -> Result<()> {
    let lines = report(&["--format", "jsonl"])?;
    let calls = lines
        .lines()
        .map(serde_json::from_str)
        .collect::<Result<Vec<Value>, _>>()?;
    assert_eq!(
        (
            calls.len() as u64,
            &calls[4]["function"],
            &calls[4]["metrics"]["wall-time"]
        ),
        (CALLS, &HOSTILE.into(), &5000.into())
    );
    let trace: Value = serde_json::from_str(&report(&["--format", "chrome"])?)?;
    let slices = Vec::from_iter(
        trace["traceEvents"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|it| it["ph"] == "X"),
    );
    assert_eq!(
        (slices.len() as u64, &slices[4]["ts"], &slices[4]["dur"]),
        (CALLS, &4000.0.into(), &5.0.into())
    );
    Ok(())
}

#[test]
fn a_browser_draws_the_pages_and_runs_nothing_in_them() -> Result<()> {
    let folder = TempDir::new()?;
    let (base, new, page) = (
        record(&folder, "a")?,
        record(&folder, "b")?,
        folder.path().join("page.html"),
    );
    for (command, files, charts) in [("report", &[&*base][..], 4), ("diff", &[&*base, &new], 2)] {
        tracer(command, files, &["-o", &page.to_string_lossy()])?.success()?;
        let mut browser = Command::new("chromium");
        browser.args([
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-sync",
        ]);
        browser.args([
            "--disable-background-networking",
            "--disable-component-update",
            "--dump-dom",
        ]);
        browser.args(
            rustix::process::geteuid()
                .is_root()
                .then_some("--no-sandbox"),
        );
        let dom = run(browser
            .arg(format!(
                "--user-data-dir={}/profile",
                folder.path().display()
            ))
            .arg(&page))?
        .success()?
        .stdout;
        assert!(
            dom.contains(&format!("<title>tracer {command}</title>"))
                && dom.contains("=1+2&lt;script&gt;"),
            "{dom}"
        );
        assert!(
            !dom.contains("<script")
                && !dom.contains("NaN")
                && !dom.contains("http:")
                && !dom.contains("https:")
        );
        assert_eq!(dom.matches("<svg").count(), charts);
    }
    Ok(())
}

#[test]
fn a_pipe_gives_what_its_file_gives() -> Result<()> {
    let folder = TempDir::new()?;
    let file = record(&folder, "a")?;
    for line in [
        "report FILE",
        "report FILE --format csv --func hostile",
        "diff FILE FILE",
    ] {
        let output = |input| {
            let line = format!(r#""$0" {}"#, line.replace("FILE", input));
            in_bash(&line, &file)?.success().map(|it| it.stdout)
        };
        assert_eq!(output(r#"<(cat "$1")"#)?, output(r#""$1""#)?, "{line}");
    }
    let endless = in_bash(r#""$0" diff <(yes) "$1""#, &file)?;
    assert!(endless.stderr.contains("not a recording"), "{endless:#?}");
    Ok(())
}

#[test]
fn diff_says_when_the_machines_differ() -> Result<()> {
    let folder = TempDir::new()?;
    let text = tracer(
        "diff",
        &[&record(&folder, "old")?, &record(&folder, "new")?],
        &[],
    )?
    .success()?
    .stdout;
    assert!(
        text.contains("The machines differ in CPU model: old, and then new."),
        "{text}"
    );
    Ok(())
}

#[test]
fn a_cut_recording_says_so_and_no_report_overwrites_one() -> Result<()> {
    let folder = TempDir::new()?;
    let file = record(&folder, "a")?;
    let mut bytes = fs::read(&file)?;
    bytes.pop();
    fs::write(&file, &bytes)?;
    let report = tracer("report", &[&file], &["--format", "json"])?.report()?;
    assert_eq!(
        (&*report.ended.cause, report.functions[0].calls.measured),
        ("cut", CALLS)
    );
    assert_eq!(
        tracer("report", &[&file], &["-o", &file.to_string_lossy()])?
            .status
            .code(),
        Some(1)
    );
    assert_eq!(fs::read(&file)?, bytes);
    Ok(())
}

#[test]
fn a_recording_of_contention_is_refused_where_calls_are_needed() -> Result<()> {
    let folder = TempDir::new()?;
    let (calls, lines) = (record(&folder, "a")?, folder.path().join("lines.rec"));
    let updates = [
        Update::Process(7, "a".into()),
        Update::Contention(Contention::default()),
    ];
    record_these(&lines, &updates, &[])?;
    tracer("report", &[&lines], &[])?.success()?;

    let mut refusals = vec![
        tracer("report", &[&calls, &lines], &[])?,
        tracer("diff", &[&calls, &lines], &[])?,
        tracer("diff", &[&lines, &lines], &[])?,
        in_bash(r#""$0" report <(cat "$1") --format csv"#, &lines)?,
    ];
    for format in ["csv", "jsonl", "chrome", "hdr", "folded", "pprof"] {
        refusals.push(tracer("report", &[&lines], &["--format", format])?);
    }
    for outcome in refusals {
        assert_eq!((outcome.status.code(), &*outcome.stdout), (Some(1), ""));
        assert!(outcome.stderr.contains("holds no calls"), "{outcome:#?}");
    }
    Ok(())
}

#[test]
fn calls_without_a_wall_time_make_no_report_panic() -> Result<()> {
    let folder = TempDir::new()?;
    let file = folder.path().join("odd.rec");
    let functions = [2, 3].map(|id| Update::Function(id, FunctionInfo::default()));
    let mut outer = Sample {
        function: 2,
        valid: 0b10,
        ..Sample::default()
    };
    outer.values[1] = 1000;
    let callee = Sample {
        is_phase: true,
        ..outer.clone()
    };
    let inner = Sample {
        function: 3,
        parent: 2,
        ..outer.clone()
    };
    record_these(&file, &functions, &[callee, inner, outer])?;
    for format in ["text", "json", "html"] {
        tracer("report", &[&file], &["--format", format])?.success()?;
        tracer("diff", &[&file, &file], &["--format", format])?.success()?;
    }
    Ok(())
}
