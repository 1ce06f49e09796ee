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
/// And at least this often.
const LEAST_ROUNDS: usize = 4;
/// The most characters of a name that a row shows.
const NAME_WIDTH: usize = 48;

/// The nanoseconds that each tool adds to a call, unless it failed or that is lost in the noise.
struct Costs {
    object: String,
    calls: u64,
    tracer: Option<f64>,
    funclatency: Option<f64>,
    safe_peer: Option<f64>,
    jumps_out: bool,
}

/// The CPU times of some rounds.
fn rounds(program: &mut Program) -> Result<Vec<f64>> {
    let (start, mut times) = (Instant::now(), Vec::new());
    while start.elapsed() < PATIENCE || times.len() < LEAST_ROUNDS {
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
    let first = median(rounds(program)?);
    let (ours, claim) = Tool::Tracer(tracer).during(function, || rounds(program))?;
    let second = median(rounds(program)?);
    let usual = Tool::Funclatency.during(function, || rounds(program));
    let usual = usual.inspect_err(|error| eprintln!("xtask: {error:#}"));
    let third = median(rounds(program)?);
    let safe = under_empty_program_at(function, &drawn.returns, || rounds(program))?;

    let calls = claim.calls / ours.len() as u64;
    let added = |times, before: f64, after: f64| {
        let added = median(times) - before.midpoint(after);
        (added > (before - after).abs()).then_some(added / calls as f64)
    };
    Ok(Costs {
        object: file.file_name().unwrap_or_default().display().to_string(),
        calls,
        tracer: added(ours, first, second),
        funclatency: usual
            .ok()
            .and_then(|(times, _)| added(times, second, third)),
        safe_peer: added(safe, third, median(rounds(program)?)),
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
             bpftrace could cost. † marks a tail call, which tracer follows and the safe peer misses. \
             Each figure is set against untraced rounds before and after it. A dash stands for one \
             that is smaller than their difference, or for a tool that failed."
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
            for drawn in draw(tracer, &mut program, &file)? {
                let costs = costs(tracer, &mut program, &file, &drawn)?;
                let figures = [costs.tracer, costs.funclatency, costs.safe_peer]
                    .map(|cost| cost.map_or("–".into(), |it| format!("{it:.0}")));
                let context = [costs.object.clone(), costs.calls.to_string()];
                section.row(&label(&drawn), context.into_iter().chain(figures));
                all.push(costs);
            }
        }
    }
    let against = |peer: &dyn Fn(&Costs) -> Option<f64>| {
        let ratios = Vec::from_iter(all.iter().filter_map(|it| Some(peer(it)? / it.tracer?)));
        (geometric_mean(&ratios), ratios.len())
    };
    let (safe, functions) = against(&|it| it.safe_peer);
    let (right, without_tail_calls) = against(&|it| it.safe_peer.filter(|_| !it.jumps_out));
    let (usual, with_funclatency) = against(&|it| it.funclatency);
    let by_file = all.chunk_by(|a, b| a.object == b.object).map(|same| {
        let object = &same[0].object;
        let (ratio, _) = against(&|it| it.safe_peer.filter(|_| it.object == *object));
        format!("{object} {ratio:.1}x")
    });
    let by_file = Vec::from_iter(by_file).join(", ");
    section.goal(
        safe >= 2.0,
        format!(
            "2x against the safe peer. By geometric mean, it costs {safe:.2}x as much as tracer \
             ({functions} functions), or {right:.2}x without those marked † ({without_tail_calls}). \
             By file: {by_file}. \
             funclatency costs {usual:.2}x ({with_funclatency})"
        ),
    );
    Ok(section)
}
