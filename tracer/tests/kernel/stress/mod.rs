//! Attaches and detaches at random, over and over, while real programs check their own results.
//!
//! `TRACER_STRESS_CYCLES` and `TRACER_STRESS_SEED` turn the short run into `cargo xtask stress`.

mod boundaries;
mod programs;

use std::{
    collections::BTreeSet,
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use testkit::{Signal, Tracer};
use tracer::{
    resolve::{Image, Objects},
    target::Process,
};

use self::programs::Program;
use crate::support::TRACER;

/// In each cycle, this many functions are drawn from all, and a quarter as many from those that ran.
const FUNCTIONS: usize = 80;

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok()?.parse().ok()
}

/// What the cycles have reached so far.
#[derive(Default)]
struct Coverage {
    attached: BTreeSet<String>,
    called: BTreeSet<String>,
}

/// Lists the program's functions as `OBJECT:SYMBOL`, and checks their sites if it is `thorough`.
fn functions_of(program: &Program, thorough: bool) -> Result<(Vec<String>, usize)> {
    let image = Image::of(
        &Arc::new(Process::open(program.pid)?),
        &mut Objects::default(),
    )?;
    let (mut names, mut sites) = (Vec::new(), 0);
    for (index, object) in image.objects().enumerate() {
        if index == 0
            || program
                .libraries
                .iter()
                .any(|it| object.name().starts_with(it))
        {
            let functions = image.find(&format!("{}:*", object.name()).parse()?);
            let functions: Vec<_> = functions
                .into_iter()
                .filter(|it| it.object.id() == object.id())
                .collect();
            names.extend(
                functions
                    .iter()
                    .map(|it| format!("{}:{}", object.name(), it.symbol)),
            );
            if thorough {
                sites += boundaries::check(&image, object, &functions)?;
            }
        }
    }
    Ok((names, sites))
}

fn cycle(
    pid: u32,
    all: &[String],
    coverage: &mut Coverage,
    random: &mut fastrand::Rng,
) -> Result<()> {
    let mut chosen = random.choose_multiple(all, FUNCTIONS);
    chosen.extend(random.choose_multiple(&coverage.called, FUNCTIONS / 4));
    let mut command = Command::new(TRACER);
    command.args(["attach", "--format", "json", "--pid", &pid.to_string()]);
    command.args(["--max-overhead", ["off", "2%", "30%"][random.usize(..3)]]);
    let tracer = Tracer::spawn(command.args(chosen.iter().flat_map(|name| ["-f", name])))?;
    // Not a wait for anything: the moment of the detach is what is being varied.
    thread::sleep(Duration::from_millis(random.u64(..150)));
    if random.usize(..5) == 0 {
        tracer.signal(Signal::KILL)?;
        return tracer.wait().map(drop);
    }
    let report = tracer.stop()?.report()?;
    ensure!(
        report.ended.cause == "signal",
        "the target ended under {command:?}: {:?}",
        report.ended
    );
    for row in report.functions.iter().filter(|row| row.refused.is_none()) {
        let name = format!("{}:{}", row.object, row.symbol);
        coverage
            .called
            .extend((row.calls.measured > 0).then(|| name.clone()));
        coverage.attached.insert(name);
    }
    Ok(())
}

fn stress(mut program: Program, is_quick_to_disassemble: bool) -> Result<()> {
    let cycles = setting("TRACER_STRESS_CYCLES");
    let seed = setting("TRACER_STRESS_SEED").unwrap_or(1);
    let expected = (program.round)()?;
    let (all, sites) = functions_of(&program, is_quick_to_disassemble || cycles.is_some())?;
    let (mut coverage, mut random, done) = (
        Coverage::default(),
        fastrand::Rng::with_seed(seed),
        AtomicBool::new(false),
    );
    let (pid, cycles) = (program.pid, cycles.unwrap_or(4));
    let rounds = thread::scope(|scope| {
        let worker = scope.spawn(|| {
            let mut rounds = 0;
            loop {
                let is_last = done.load(Relaxed);
                ensure!((program.round)()? == expected, "a result changed");
                rounds += 1;
                if is_last {
                    return Ok(rounds);
                }
            }
        });
        let cycled = (0..cycles).try_for_each(|_| cycle(pid, &all, &mut coverage, &mut random));
        done.store(true, Relaxed);
        cycled.and(worker.join().expect("the thread does not panic"))
    })
    .with_context(|| format!("with seed {seed}"))?;
    println!(
        "{cycles} cycles and {rounds} checked rounds; {} of {} functions attached, {} called; {sites} sites on objdump's boundaries",
        coverage.attached.len(),
        all.len(),
        coverage.called.len(),
    );
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn ceph_osd() -> Result<()> {
    stress(programs::ceph()?, false)
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn redis_server() -> Result<()> {
    stress(programs::redis()?, true)
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn python3() -> Result<()> {
    stress(programs::python()?, true)
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn xz() -> Result<()> {
    stress(programs::xz()?, true)
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn rust_program() -> Result<()> {
    stress(programs::rust()?, true)
}
