//! What each tool adds to hot functions of real programs, which a seeded rule picks.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use tempfile::TempDir;
use testkit::Tracer;

use crate::bench::Section;
use crate::bench::programs::Program;
use crate::bench::statistics::median;
use crate::bench::tools::{Function, Tool, under_empty_program_at};
use crate::shell::Run;

const SEED: u64 = 1;
/// Of each file's exported functions, this many are counted, and some of the most called are timed.
const COUNTED: usize = 4000;
const HOTTEST: usize = 12;
const PICKED: usize = 6;
/// The share by which the CPU time of a round varies without any tool.
const NOISE: f64 = 0.1;

/// The functions that every tool can name, and their addresses.
fn symbols(file: &Path) -> Result<BTreeMap<String, Range<u64>>> {
    let mut symbols = BTreeMap::new();
    for table in [
        &["-S", "--defined-only", "--quiet"][..],
        &["-SD", "--defined-only"],
    ] {
        for line in Command::new("nm").args(table).arg(file).read()?.lines() {
            if let [start, size, "T" | "t" | "W", name] = line.split(' ').collect::<Vec<_>>()[..] {
                let name = name.split("@@").next().unwrap_or(name);
                let (start, size) = (
                    u64::from_str_radix(start, 16)?,
                    u64::from_str_radix(size, 16)?,
                );
                if name
                    .chars()
                    .all(|it| it.is_ascii_alphanumeric() || it == '_')
                {
                    symbols.insert(name.into(), start..start + size);
                }
            }
        }
    }
    Ok(symbols)
}

/// The offsets of a function's `ret` instructions, and whether it can also leave by a tail call.
fn exits(file: &Path, code: &Range<u64>) -> Result<(Vec<u64>, bool)> {
    let bounds = [
        format!("--start-address={}", code.start),
        format!("--stop-address={}", code.end),
    ];
    let listing = Command::new("objdump")
        .args(["-d", "--no-show-raw-insn"])
        .args(bounds)
        .arg(file)
        .read()?;
    let (mut returns, mut jumps_out) = (Vec::new(), false);
    for (address, text) in listing.lines().filter_map(|line| line.split_once(":\t")) {
        match text
            .trim_start_matches("repz ")
            .split_whitespace()
            .collect::<Vec<_>>()[..]
        {
            ["ret", ..] => returns.push(u64::from_str_radix(address.trim(), 16)? - code.start),
            ["jmp", target, ..] => {
                jumps_out |= u64::from_str_radix(target, 16)
                    .map_or(target.contains("%rip"), |it| !code.contains(&it))
            }
            _ => {}
        }
    }
    Ok((returns, jumps_out))
}

struct Picked {
    name: String,
    symbol: String,
    returns: Vec<u64>,
    jumps_out: bool,
}

fn pick(tracer: &Path, program: &mut Program, file: &Path) -> Result<Vec<Picked>> {
    let (symbols, mut random) = (symbols(file)?, fastrand::Rng::with_seed(SEED));
    let object = file.file_name().unwrap_or_default().display();
    let names = Vec::from_iter(
        random
            .choose_multiple(symbols.keys(), COUNTED)
            .iter()
            .map(|it| format!("--func={object}:{it}")),
    );
    // A budget ranks them as well as no budget would, and far sooner.
    let mut command = Command::new(tracer);
    command.args([
        "attach",
        "--format",
        "json",
        "--max-overhead",
        "10%",
        "--pid",
        &program.pid.to_string(),
    ]);
    let counting = Tracer::spawn(command.args(names))?;
    (0..3).try_for_each(|_| program.round().map(drop))?;
    let mut rows = counting.stop()?.report()?.functions;
    rows.retain(|row| row.calls.measured > 0 && symbols.contains_key(&row.symbol));
    rows.sort_by_key(|row| std::cmp::Reverse(row.calls.estimated_total));
    let mut hottest = Vec::new();
    for row in rows {
        let (returns, jumps_out) = exits(file, &symbols[&row.symbol])?;
        hottest.extend((!returns.is_empty()).then_some(Picked {
            name: row.name,
            symbol: row.symbol,
            returns,
            jumps_out,
        }));
        if hottest.len() == HOTTEST {
            break;
        }
    }
    hottest.sort_by(|a, b| a.symbol.cmp(&b.symbol));
    Ok(random.choose_multiple(hottest, PICKED))
}

/// The nanoseconds that tracer, funclatency and the safe peer add to a call, and the calls in a round.
fn costs(
    tracer: &Path,
    program: &mut Program,
    function: &Function,
    returns: &[u64],
) -> Result<([Option<f64>; 3], u64)> {
    let mut untraced = vec![program.round()?];
    let (ours, claim) =
        Tool::Tracer(tracer).during(function, || Ok(program.round()? + program.round()?))?;
    untraced.push(program.round()?);
    let usual = Tool::Funclatency
        .during(function, || program.round())
        .map(|(time, _)| time);
    untraced.push(program.round()?);
    let safe = under_empty_program_at(function, returns, || program.round());
    let traced = [Ok(ours / 2.0), usual, safe]
        .map(|time| time.inspect_err(|error| eprintln!("xtask: {error:#}")).ok());
    let (untraced, calls) = (median(untraced), claim.calls / 2);
    let added =
        |time: Option<f64>| Some(time? - untraced).filter(|added| *added > NOISE * untraced);
    Ok((traced.map(|time| Some(added(time)? / calls as f64)), calls))
}

pub fn measure(tracer: &Path) -> Result<Section> {
    let mut section = Section::new(
        "Cost on real code",
        format!(
            "Nanoseconds of the target's CPU time added to a call, over a fixed round of work with every call \
             traced. For each file, a seeded draw takes {PICKED} of the {HOTTEST} most called functions that have \
             a `ret`, among up to {COUNTED} drawn symbols. libc and libstdc++ run in ceph-osd. funclatency's \
             return probe kills a target that throws. The safe way is a probe on the entry and on each `ret`. \
             Debian's bpftrace refuses such offsets, so the safe peer is an empty BPF program there, which is the \
             least that bpftrace could cost. A dash marks a tool that failed, or a cost under a tenth of the round, which noise hides. \
             † marks a tail call, which tracer follows and the safe peer misses."
        ),
        &[
            "Function",
            "file",
            "calls",
            "tracer",
            "funclatency",
            "safe peer",
        ],
    );
    let mut log_ratios = [Vec::new(), Vec::new(), Vec::new()];
    for start in [Program::ceph, Program::redis, Program::rust] {
        let folder = TempDir::new()?;
        let mut program = start(folder.path())?;
        for file in program.files.clone() {
            for Picked {
                name,
                symbol,
                returns,
                jumps_out,
            } in pick(tracer, &mut program, &file)?
            {
                let function = Function {
                    pid: program.pid,
                    file: file.clone(),
                    symbol: &symbol,
                };
                let (costs @ [ours, peers @ ..], calls) =
                    costs(tracer, &mut program, &function, &returns)?;
                for (ratios, peer) in
                    log_ratios
                        .iter_mut()
                        .zip([peers[0], peers[1], peers[1].filter(|_| !jumps_out)])
                {
                    ratios.extend(peer.zip(ours).map(|(peer, ours)| (peer / ours).ln()));
                }
                let (object, length) = (
                    file.file_name().unwrap_or_default().display(),
                    name.chars().count(),
                );
                let short = if length > 48 {
                    format!("…{}", String::from_iter(name.chars().skip(length - 47)))
                } else {
                    name
                };
                let figures = costs.map(|cost| cost.map_or("-".into(), |it| format!("{it:.0}")));
                section.row(
                    &format!("`{short}`{}", if jumps_out { " †" } else { "" }),
                    [object.to_string(), calls.to_string()]
                        .into_iter()
                        .chain(figures),
                );
            }
        }
    }
    let [(usual, first), (safe, second), (right, third)] = log_ratios.map(|all| {
        (
            (all.iter().sum::<f64>() / all.len() as f64).exp(),
            all.len(),
        )
    });
    section.goal(safe >= 2.0, format!(
        "2x against the safe peer. By geometric mean, it costs {safe:.2}x as much as tracer ({second} \
         functions), and funclatency {usual:.2}x ({first}). \
             Without those marked †, the safe peer costs {right:.2}x ({third})"
    ));
    Ok(section)
}
