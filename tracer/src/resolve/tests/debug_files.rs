//! Symbols that are kept outside the program.

use std::env;
use std::ffi::OsStr;
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};

use anyhow::Result;
use testkit::{Fixture, run, wait_until};

use super::{Folder, find};
use crate::resolve::{DebugSearch, Image, Objects};

const WITH_ID: &str = "-Wl,--build-id=0xab0123456789abcdef0123456789abcdef012345";
const WITHOUT_ID: &str = "-Wl,--build-id=none";

/// A stripped `program`, with its debug file as `kept` and that of another build as `wrong`.
fn stripped(id: &str) -> Result<Folder> {
    let fixture = Fixture::new("counted.c");
    let folder = Folder::with(fixture.clone().flags(&[id]))?;
    let other = fixture.flags(&["-O0"]).build()?;
    folder.run(&format!(
        "objcopy --only-keep-debug program kept; objcopy --only-keep-debug {other:?} wrong
         strip program; mkdir extra"
    ))?;
    Ok(folder)
}

fn has_step(folder: &Folder, search: DebugSearch) -> Result<bool> {
    let image = Image::of_file(&folder.program(), &mut Objects::new(search))?;
    let is_found = !find(&image, "step").is_empty();
    assert_eq!(image.objects().next().unwrap().is_stripped(), !is_found);
    Ok(is_found)
}

#[test]
fn only_the_debug_file_of_this_build_is_used() -> Result<()> {
    const LINK: &str = "cp kept link; objcopy --add-gnu-debuglink=link program";
    const BY_ID: &str = "extra/.build-id/ab/0123456789abcdef0123456789abcdef012345.debug";
    for (id, script, expected) in [
        (WITH_ID, "", false),
        (WITH_ID, "cp kept extra/program.debug", true),
        (WITH_ID, "cp kept extra/program", true),
        (WITH_ID, &format!("install -D kept {BY_ID}"), true),
        (WITH_ID, &format!("install -D wrong {BY_ID}"), false),
        (
            WITH_ID,
            "cp wrong extra/program.debug; cp kept extra/program",
            true,
        ),
        (WITH_ID, "mkfifo extra/program.debug", false),
        (
            WITH_ID,
            &format!("{LINK}; mkdir .debug; mv link .debug"),
            true,
        ),
        (WITHOUT_ID, LINK, true),
        (WITHOUT_ID, &format!("{LINK}; echo >>link"), false),
        (WITHOUT_ID, "cp kept extra/program.debug", false),
        (
            WITH_ID,
            "xz kept; objcopy --add-section .gnu_debugdata=kept.xz program",
            true,
        ),
        (
            WITH_ID,
            "truncate -s 129M kept; xz -0 kept; objcopy --add-section .gnu_debugdata=kept.xz program",
            false,
        ),
    ] {
        let folder = stripped(id)?;
        folder.run(script)?;
        let search = DebugSearch {
            folders: vec![folder.path("extra")],
            ..DebugSearch::default()
        };
        assert_eq!(has_step(&folder, search)?, expected, "{id}: {script}");
    }
    Ok(())
}

/// A debuginfod that lives until this is dropped.
struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// A command for `program` in a network of its own, where the machine allows one. debuginfod listens
/// on every interface, and only its latest versions can be told otherwise.
fn without_network(program: impl AsRef<OsStr>) -> Command {
    let isolated = |program: &OsStr| {
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--net", "sh", "-ec"]);
        command
            .arg(r#"ip link set lo up; exec "$0" "$@""#)
            .arg(program);
        command
    };
    match isolated("true".as_ref()).output() {
        Ok(trial) if trial.status.success() => isolated(program.as_ref()),
        _ => Command::new(program),
    }
}

#[test]
fn debuginfod_is_asked_once_and_only_when_configured() -> Result<()> {
    const MARK: &str = "TRACER_TEST_PORT";
    let Ok(port) = env::var(MARK) else {
        // The server and the cache come from the environment, so the test runs itself in its own.
        let cache = tempfile::tempdir()?;
        let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
        let outcome = run(without_network(env::current_exe()?)
            .arg("debuginfod_is_asked_once")
            .env_clear()
            .envs(env::var_os("PATH").map(|it| ("PATH", it)))
            .env(MARK, port.to_string())
            .env("DEBUGINFOD_URLS", format!("http://127.0.0.1:{port}/"))
            .env("XDG_CACHE_HOME", cache.path()))?;
        assert!(outcome.stdout.contains("ok. 1 passed"), "{outcome:?}");
        return Ok(());
    };
    let folder = stripped(WITH_ID)?;
    let mut command = Command::new("debuginfod");
    command
        .args(["-d", ":memory:", "-p", &port, "-F"])
        .arg(folder.path("kept"));
    command
        .env_remove("DEBUGINFOD_URLS")
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    let server = Server(command.spawn()?);
    let url = format!(
        "http://127.0.0.1:{port}/buildid/{}/debuginfo",
        &WITH_ID[17..]
    );
    wait_until("debuginfod has the file", || {
        Ok(ureq::get(&url).call().is_ok())
    })?;

    assert!(has_step(&folder, DebugSearch::new(Vec::new()))?);
    assert!(!has_step(&folder, DebugSearch::default())?);
    let unknown = stripped("-Wl,--build-id")?;
    assert!(!has_step(&unknown, DebugSearch::new(Vec::new()))?);
    drop(server);
    assert!(has_step(&folder, DebugSearch::new(Vec::new()))?);
    folder.run(r#"cp wrong "$XDG_CACHE_HOME"/tracer/debuginfod/ab*.debug"#)?;
    assert!(!has_step(&folder, DebugSearch::new(Vec::new()))?);
    Ok(())
}
