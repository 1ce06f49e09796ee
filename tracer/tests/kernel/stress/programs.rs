//! Real programs, each with a round of work whose result never changes.

use std::{
    fs,
    io::{Read, Write},
    process::{Command, Stdio},
};

use anyhow::{Result, ensure};
use testkit::{CephLab, Fixture, Redis, Target, run};

/// A running program.
pub struct Program {
    pub pid: u32,
    /// How the names of its objects begin, apart from the executable.
    pub libraries: &'static [&'static str],
    pub round: Box<dyn FnMut() -> Result<String> + Send>,
}

fn of_target(mut target: Target) -> Program {
    Program {
        pid: target.pid(),
        libraries: &["libc.so"],
        round: Box::new(move || Ok(format!("{:?}", target.work("")?))),
    }
}

pub fn python() -> Result<Program> {
    let script = include_str!("../../../../testkit/fixtures/stress/interpreter.py");
    Target::spawn(Command::new("/usr/bin/python3").args(["-c", script])).map(of_target)
}

pub fn rust() -> Result<Program> {
    Target::start(Fixture::new("stress/service.rs").build()?).map(of_target)
}

pub fn redis() -> Result<Program> {
    let server = Redis::start()?;
    let fill = (0..20).map(|n| format!("APPEND s {n}\nRPUSH l {n}\nZADD z {n}.5 m{n}\nHSET h f{n} {n}\nSADD t {n}\nPFADD p {n}\nSETBIT b {n} 1\n"));
    let script = fill.collect::<String>()
        + "GET s\nSORT l DESC\nZRANGE z 0 -1 WITHSCORES\nHGETALL h\nSMEMBERS t\nPFCOUNT p\nBITCOUNT b\nLPOP s\n\
           EVAL \"return {pcall(error, 'x'), cjson.encode({redis.call('LLEN', 'l')})}\" 0\nFLUSHALL\n";
    Ok(Program {
        pid: server.pid(),
        libraries: &["libjemalloc"],
        round: Box::new(move || server.ask(&script)),
    })
}

/// One xz packs a stream that another unpacks. Both end when the round is dropped.
pub fn xz() -> Result<Program> {
    let mut packer = Command::new("xz")
        .args(["--lzma2=preset=1,dict=64KiB", "--threads=1"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let packed = packer.stdout.take().expect("it is piped");
    let mut unpacker = Command::new("xz")
        .args(["-d", "--threads=1"])
        .stdin(packed)
        .stdout(Stdio::piped())
        .spawn()?;
    let (mut input, mut output) = (
        packer.stdin.take().expect("it is piped"),
        unpacker.stdout.take().expect("it is piped"),
    );
    let mut random = fastrand::Rng::with_seed(1);
    let chunk: Vec<u8> = std::iter::repeat_with(|| random.u8(b'a'..b'h'))
        .take(1 << 18)
        .collect();
    let expected = chunk.clone();
    let checker = std::thread::spawn(move || {
        let mut back = vec![0; expected.len()];
        while output.read_exact(&mut back).is_ok() && back == expected {}
        drop(output);
        unpacker.wait()
    });
    let round = move || {
        input.write_all(&chunk)?;
        ensure!(!checker.is_finished(), "xz changed the data");
        Ok(String::new())
    };
    let pid = packer.id();
    std::thread::spawn(move || packer.wait());
    Ok(Program {
        pid,
        libraries: &["liblzma"],
        round: Box::new(round),
    })
}

pub fn ceph() -> Result<Program> {
    let lab = CephLab::up()?;
    let file = lab.folder().join("object");
    fs::write(&file, "0123456789".repeat(2000))?;
    let (pid, file) = (lab.osd_pid(), file.display().to_string());
    let round = move || {
        // Reading the lock throws in the OSD.
        let commands: [&[&str]; 8] = [
            &["put", "o", &file],
            &["setomapval", "o", "k", "v"],
            &["setxattr", "o", "lock.y", "j"],
            &["lock", "info", "o", "y"],
            &["append", "o", &file],
            &["listomapvals", "o"],
            &["get", "o", "-"],
            &["rm", "o"],
        ];
        let each = commands
            .iter()
            .map(|it| run(lab.rados().args(*it)).map(|it| format!("{} {}", it.status, it.stdout)));
        each.collect()
    };
    Ok(Program {
        pid,
        libraries: &["libstdc++"],
        round: Box::new(round),
    })
}
