//! Tails whose cause is known, and the calls that make them.

use anyhow::Result;
use testkit::{Report, Tracer};

use crate::support::{TRACER, Trace, start};

fn traced(request: &str, options: &[&str]) -> Result<Report> {
    Ok(Trace::with_args(
        start("tails.c")?,
        request,
        &[&["-f", "request"], options].concat(),
    )?
    .report)
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn each_kind_of_tail_gets_its_explanation() -> Result<()> {
    let causes: [(&str, &[&str]); 4] = [
        ("sleeping", &["asleep"]),
        ("crowded", &["waiting_for_cpu"]),
        ("faulting", &["page_faults"]),
        // Only a PMU can tell more work from slower work.
        ("working", &["more_instructions", "more_cpu_time"]),
    ];
    for (request, right) in causes {
        let report = traced(request, &[])?;
        let row = report.function("request")?;
        assert!(
            row.tail
                .as_ref()
                .is_some_and(|tail| right.contains(&&*tail.cause)),
            "{request}: {row:#?}"
        );
        assert_eq!(
            row.slowest[0].wall_time_ns as f64,
            row.metric("wall-time")?.max
        );
        // The machine may stall any call for longer still, now and then.
        let planted = row
            .slowest
            .iter()
            .filter(|it| it.caller.as_deref() == Some("odd_client"));
        assert!(planted.count() >= 3, "{request}: {row:#?}");
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_function_without_a_tail_gets_no_explanation() -> Result<()> {
    let report = traced("even 2000", &[])?;
    assert!(report.function("request")?.tail.is_none(), "{report:#?}");
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn rows_are_split_by_caller() -> Result<()> {
    let report = traced("sleeping", &["--by", "caller"])?;
    let rows = report
        .functions
        .iter()
        .filter_map(|row| Some((&*row.group.as_ref()?.name, row.calls.measured)));
    assert_eq!(
        Vec::from_iter(rows),
        [("odd_client", 40), ("usual_client", 960)]
    );
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn slow_calls_are_streamed() -> Result<()> {
    let mut target = start("tails.c")?;
    let tracer = Tracer::attach(
        TRACER,
        target.pid(),
        &["-f", "request", "--slower-than", "9ms"],
    )?;
    target.work("sleeping")?;
    let stderr = tracer.stop()?.success()?.stderr;
    assert_eq!(
        stderr
            .lines()
            .filter(|line| line.starts_with("request:") && line.ends_with("odd_client"))
            .count(),
        40,
        "{stderr}"
    );
    Ok(())
}
