//! What each tool adds to hot functions of real programs, which a seeded rule picks.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use tempfile::TempDir;

use crate::bench::Section;
use crate::bench::draw::{DRAWN, Drawn, POOL, TUNED, draw};
use crate::bench::programs::Program;
use crate::bench::statistics::{geometric_mean, median};
use crate::bench::tools::{Function, Tool, under_empty_program_at};

/// The units of work in a round.
const UNITS: u32 = 8;
/// Rounds are repeated for this long, so that a cheap probe gets many.
const PATIENCE: Duration = Duration::from_millis(300);
/// The most characters of a name that a row shows.
const NAME_WIDTH: usize = 48;

/// The nanoseconds that each tool adds to a call.
struct Costs {
    calls: u64,
    tracer: f64,
    /// `None` if it failed.
    funclatency: Option<f64>,
    safe_peer: f64,
    jumps_out: bool,
}

/// The CPU times of some rounds.
fn rounds(program: &mut Program) -> Result<Vec<f64>> {
    let (start, mut times) = (Instant::now(), Vec::new());
    while start.elapsed() < PATIENCE {
        times.push(program.round(UNITS)?);
    }
    Ok(times)
}

fn costs(tracer: &Path, program: &mut Program, file: &Path, drawn: &Drawn) -> Result<Costs> {
    eprintln!("xtask: timing {}", drawn.symbol);
    let function = &Function {
        pid: program.pid,
        file: file.into(),
        symbol: &drawn.symbol,
    };
    let mut untraced = rounds(program)?;
    let (ours, claim) = Tool::Tracer(tracer).during(function, || rounds(program))?;
    untraced.extend(rounds(program)?);
    let usual = Tool::Funclatency.during(function, || rounds(program));
    let usual = usual.inspect_err(|error| eprintln!("xtask: {error:#}"));
    let safe = under_empty_program_at(function, &drawn.returns, || rounds(program))?;

    let (untraced, calls) = (median(untraced), claim.calls / ours.len() as u64);
    let added = |times| (median(times) - untraced) / calls as f64;
    Ok(Costs {
        calls,
        tracer: added(ours),
        funclatency: usual.ok().map(|(times, _)| added(times)),
        safe_peer: added(safe),
        jumps_out: drawn.jumps_out,
    })
}

fn label(drawn: &Drawn) -> String {
    let excess = drawn.name.chars().count().saturating_sub(NAME_WIDTH);
    let end = String::from_iter(drawn.name.chars().skip(excess));
    let cut = if excess > 0 { "…" } else { "" };
    format!("`{cut}{end}`{}", if drawn.jumps_out { " †" } else { "" })
}

pub fn measure(tracer: &Path) -> Result<Section> {
    let mut section = Section::new(
        "Cost on real code",
        format!(
            "Nanoseconds of the target's CPU time added to a call, over a fixed round of work with \
             every call traced. For each file, the planner was tuned on the {TUNED} most called \
             functions that have a `ret`, and a seeded draw takes {DRAWN} of the next {POOL}. \
             libc and libstdc++ run under a small program that \
             formats and parses records. funclatency's return probe kills a target that throws. The \
             safe way is a probe on the entry and on each `ret`. Debian's bpftrace refuses such \
             offsets, so the safe peer is an empty BPF program there, which is the least that \
             bpftrace could cost. † marks a tail call, which tracer follows and the safe peer misses."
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
    let mut all = Vec::new();
    for start in [
        Program::ceph,
        Program::redis,
        Program::libraries,
        Program::rust,
    ] {
        let folder = TempDir::new()?;
        let mut program = start(folder.path())?;
        // Data that is still growing takes other paths.
        rounds(&mut program)?;
        for file in program.files.clone() {
            let object = file.file_name().unwrap_or_default().display().to_string();
            for drawn in draw(tracer, &mut program, &file)? {
                let costs = costs(tracer, &mut program, &file, &drawn)?;
                let figures = [Some(costs.tracer), costs.funclatency, Some(costs.safe_peer)]
                    .map(|cost| cost.map_or("failed".into(), |it| format!("{it:.0}")));
                let context = [object.clone(), costs.calls.to_string()];
                section.row(&label(&drawn), context.into_iter().chain(figures));
                all.push(costs);
            }
        }
    }
    let against = |peer: fn(&Costs) -> Option<f64>| {
        let ratios = Vec::from_iter(all.iter().filter_map(|it| Some(peer(it)? / it.tracer)));
        (geometric_mean(&ratios), ratios.len())
    };
    let (safe, functions) = against(|it| Some(it.safe_peer));
    let (right, without_tail_calls) = against(|it| (!it.jumps_out).then_some(it.safe_peer));
    let (usual, with_funclatency) = against(|it| it.funclatency);
    section.goal(
        safe >= 2.0,
        format!(
            "2x against the safe peer. By geometric mean, it costs {safe:.2}x as much as tracer \
             ({functions} functions), or {right:.2}x without those marked † ({without_tail_calls}). \
             funclatency costs {usual:.2}x ({with_funclatency})"
        ),
    );
    Ok(section)
}
