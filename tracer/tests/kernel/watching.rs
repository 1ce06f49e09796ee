//! A trace while it runs: on a terminal, and as Prometheus sees it.

use std::{
    fs,
    io::{Read, Write},
    net::{Ipv4Addr, TcpListener, TcpStream},
    process::{Command, Stdio},
};

use anyhow::Result;
use tempfile::TempDir;
use testkit::{Tracer, run, wait_until};

use crate::support::{TRACER, start};

fn scrape(address: &str) -> Result<String> {
    let mut stream = TcpStream::connect(address)?;
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n")?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply)?;
    Ok(reply.split_once("\r\n\r\n").unwrap_or_default().1.into())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn prometheus_adds_up_the_histograms_of_two_tracers() -> Result<()> {
    let (folder, mut targets) = (TempDir::new()?, [start("counted.c")?, start("counted.c")?]);
    let (mut tracers, mut addresses) = (Vec::new(), Vec::new());
    for (target, calls) in targets.iter_mut().zip(["100", "23"]) {
        let tracer = Tracer::attach(TRACER, target.pid(), &["-f", "step", "--listen", "0"])?;
        addresses.push(
            tracer.preamble[0]
                .trim_start_matches("serving http://")
                .trim_end_matches("/metrics")
                .to_owned(),
        );
        tracers.push(tracer);
        target.work(calls)?;
    }
    assert!(addresses[0].starts_with("127.0.0.1:"));
    let (config, page) = (folder.path().join("config.yml"), folder.path().join("page"));
    fs::write(
        &config,
        format!(
            "scrape_configs: [{{job_name: t, scrape_interval: 200ms, static_configs: [{{targets: {addresses:?}}}]}}]"
        ),
    )?;
    let own = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
    let mut server = Command::new("prometheus")
        .arg("--config.file")
        .arg(config)
        .arg(format!("--web.listen-address={own}"))
        .arg("--storage.tsdb.path")
        .arg(folder.path().join("data"))
        .stderr(Stdio::null())
        .spawn()?;
    let query = r#"sum(tracer_call_seconds_bucket{function="step",metric="wall-time",le="+Inf"})"#;
    let summed = wait_until("Prometheus has both", || {
        Ok(run(Command::new("promtool").args([
            "query",
            "instant",
            &format!("http://{own}"),
            query,
        ]))?
        .stdout
        .contains("=> 123 @"))
    });
    server.kill().and_then(|()| server.wait())?;
    fs::write(&page, scrape(&addresses[0])?)?;
    run(Command::new("sh")
        .args(["-c", r#"promtool check metrics <"$0""#])
        .arg(page))?
    .success()?;
    summed
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_terminal_gets_a_live_table_in_colour_unless_told_otherwise() -> Result<()> {
    const DIM: &str = "\x1b[2m";
    let mut target = start("hot.c")?;
    for no_color in [None, Some(("NO_COLOR", "1"))] {
        target.begin("seldom 1500")?;
        let tracer = format!("{TRACER} attach -p {} -f hot -d 1200ms", target.pid());
        let mut terminal = Command::new("script");
        terminal
            .args(["-qec", &tracer, "/dev/null"])
            .env("TERM", "xterm")
            .env_remove("NO_COLOR")
            .envs(no_color);
        let screen = run(&mut terminal)?.success()?.stdout;
        assert!(
            screen.contains("1 s of 1s 200ms")
                && screen.contains("traced calls")
                && screen.contains("Traced hot"),
            "{screen:?}"
        );
        assert_eq!(screen.contains(DIM), no_color.is_none());
        target.results()?;
    }
    Ok(())
}
