//! Real servers, whose call counts follow from their load.

use anyhow::Result;
use testkit::{Fixture, Postgres, Redis, Target, Tracer};

use crate::support::{Fates, TRACER, Trace, assert_fates, has_links};

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn redis_runs_its_command_once_for_each_request() -> Result<()> {
    let server = Redis::start()?;
    // Debian's `redis-server` is a link to a file of another name.
    let tracer = Tracer::attach(
        TRACER,
        server.pid(),
        &["-f", "setCommand", "-f", "redis-server:getCommand"],
    )?;
    assert_eq!(
        server.ask(&"SET k v\nGET k\nGET k\n".repeat(300))?,
        "OK\nv\nv\n".repeat(300)
    );
    let report = tracer.stop()?.report()?;
    assert_fates(&report, "setCommand", Fates::measured(300))?;
    assert_fates(&report, "getCommand", Fates::measured(600))
}

#[test]
#[cfg(target_arch = "x86_64")]
#[ignore = "needs root: run cargo xtask test"]
fn only_a_signal_handler_that_may_change_stacks_rules_out_return_probes() -> Result<()> {
    let has_return_probe = |pid: u32, function: &str| -> Result<bool> {
        let mut command = std::process::Command::new(TRACER);
        command.args(crate::support::attach_args(pid, function));
        let plan = testkit::run(command.arg("--dry-run"))?.success()?.stdout;
        Ok(plan.contains("entry+return"))
    };
    let mut target = crate::support::start("recursion.c")?;
    let kernel_allows_them = has_return_probe(target.pid(), "libc.so.6:malloc")?;
    // It catches SIGTERM, and OpenSSL imports `setcontext`.
    let server = Redis::start()?;
    assert_eq!(
        has_return_probe(server.pid(), "listNext")?,
        kernel_allows_them
    );
    target.work("signal_on_higher_stack")?;
    assert!(!has_return_probe(target.pid(), "libc.so.6:malloc")?);
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_postgres_backend_that_is_forked_after_the_attach_is_traced() -> Result<()> {
    let server = Postgres::start()?;
    let functions = [
        "--follow-forks",
        "-f",
        "standard_ExecutorStart",
        "-f",
        "int4div",
    ];
    let tracer = Tracer::attach(TRACER, server.pid(), &functions)?;
    let mut session = Target::spawn(server.client()?.args([
        "-c",
        "select 'backend ' || pg_backend_pid()",
        "-c",
        r"\echo ready",
        "-f",
        "-",
    ]))?;
    let backend = session.greeting().get("backend")? as u32;
    testkit::wait_until("the backend has probes", || has_links(&tracer, backend))?;
    // Dividing by zero leaves by `siglongjmp`.
    let queries = "select 'half ' || 8 / 2; ".repeat(50)
        + "select 1 / 0; select 'half ' || 8 / 2;\n\\echo ready";
    assert_eq!(session.work(&queries)?.all("half"), [4; 51]);
    let report = tracer.stop()?.report()?;
    // The query for the pid may have come before the probes.
    assert!(
        (51..=52).contains(&report.measured("standard_ExecutorStart")),
        "{report:#?}"
    );
    assert_fates(&report, "int4div", Fates::measured(51).unwound(1))
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn calls_follow_their_goroutines_with_or_without_symbols() -> Result<()> {
    for flags in [&[][..], &["-ldflags=-s -w"]] {
        let target = Target::start(Fixture::new("server.go").flags(flags).build()?)?;
        let names = [
            "main.(*Server).ServeHTTP",
            "main.descend",
            "main.naps",
            "main.recovers",
            "main.fails",
            "crypto/md5.block",
        ];
        let report = Trace::of(target, "", &names)?.report;
        for (name, calls) in [
            (names[0], 20),
            (names[1], 1000),
            (names[2], 20),
            (names[3], 20),
            (names[5], 20),
        ] {
            assert_fates(&report, name, Fates::measured(calls))?;
        }
        assert_fates(&report, names[4], Fates::default().unwound(20))?;
        // Its thread ran other goroutines meanwhile, so only the wall time is its own.
        let naps = report.function("main.naps")?;
        assert!(
            naps.metric("wall-time")?.min >= 4.5e6 && naps.metrics.len() == 1,
            "{naps:#?}"
        );
        assert!(report.function("main.descend")?.metric("cpu-time")?.samples > 0);
    }
    Ok(())
}
