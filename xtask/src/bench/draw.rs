//! Draws functions at random from the most called ones of a file.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use testkit::Tracer;

use super::programs::Program;
use crate::shell::Run;

const SEED: u64 = 1;
/// The planner was tuned on this many of each file's most called functions, so the draw skips them.
pub const TUNED: usize = 16;
/// It takes [`DRAWN`] of this many that follow.
pub const POOL: usize = 16;
pub const DRAWN: usize = 8;
/// With fewer calls in a unit of work, a function's cost is lost in the noise.
const FEWEST_CALLS: u64 = 100;
/// The functions whose calls one trace counts.
const BATCH: usize = 6000;

/// A function that was drawn.
pub struct Drawn {
    pub name: String,
    pub symbol: String,
    /// The offsets of its `ret` instructions.
    pub returns: Vec<u64>,
    /// Whether it can also leave by a tail call.
    pub jumps_out: bool,
}

/// Draws from the functions of `file` that `program` calls most, and that have a `ret`.
pub fn draw(tracer: &Path, program: &mut Program, file: &Path) -> Result<Vec<Drawn>> {
    let symbols = symbols(file)?;
    let object = file.file_name().unwrap_or_default().display();
    let mut rows = Vec::new();
    for batch in Vec::from_iter(symbols.keys()).chunks(BATCH) {
        let mut command = Command::new(tracer);
        command.args("attach --format json --max-overhead off --pid".split(' '));
        command.arg(program.pid.to_string());
        command.args(batch.iter().map(|it| format!("--func={object}:{it}")));
        let counting = Tracer::spawn(&mut command)?;
        program.round(1)?;
        rows.extend(counting.stop()?.report()?.functions);
    }
    rows.retain(|row| row.calls.measured >= FEWEST_CALLS && symbols.contains_key(&row.symbol));
    rows.sort_by_key(|row| (Reverse(row.calls.measured), row.symbol.clone()));

    let (mut hottest, mut seen) = (Vec::new(), BTreeSet::new());
    for row in rows {
        let code = &symbols[&row.symbol];
        let (returns, jumps_out) = exits(file, code)?;
        if !returns.is_empty() && seen.insert(code.start) {
            hottest.push(Drawn {
                name: row.name,
                symbol: row.symbol,
                returns,
                jumps_out,
            });
        }
        if hottest.len() == TUNED + POOL {
            break;
        }
    }
    let mut pool = Vec::from_iter(hottest.into_iter().skip(TUNED));
    pool.sort_by(|a, b| a.symbol.cmp(&b.symbol));
    Ok(fastrand::Rng::with_seed(SEED).choose_multiple(pool, DRAWN))
}

/// The functions that every tool can name without doubt, and their addresses.
fn symbols(file: &Path) -> Result<BTreeMap<String, Range<u64>>> {
    let (mut symbols, mut ambiguous) = (BTreeMap::new(), BTreeSet::new());
    for table in ["-S", "-SD"] {
        let mut nm = Command::new("nm");
        for line in nm
            .args([table, "--defined-only", "--quiet"])
            .arg(file)
            .read()?
            .lines()
        {
            let [start, size, kind @ ("T" | "t" | "W" | "i"), name] =
                line.split(' ').collect::<Vec<_>>()[..]
            else {
                continue;
            };
            let name = name.split('@').next().unwrap_or(name);
            let start = u64::from_str_radix(start, 16)?;
            let code = start..start + u64::from_str_radix(size, 16)?;
            let earlier = symbols.insert(name.to_owned(), code.clone());
            // The peers would probe an IFUNC's resolver.
            if kind == "i" || earlier.is_some_and(|earlier| earlier != code) {
                ambiguous.insert(name.to_owned());
            }
        }
    }
    let is_plain = |name: &str| {
        name.chars()
            .all(|it| it.is_ascii_alphanumeric() || it == '_')
    };
    symbols.retain(|name, _| is_plain(name) && !ambiguous.contains(name));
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
