//! Finds the functions whose share of a profile changed most.

use std::io::{self, Write};

use indexmap::IndexMap;
use serde::Serialize;

use super::{ProfileReport, text::share};
use crate::{
    collect::Collector,
    report::{count, fit, prose::WIDTH},
};

const LISTED: usize = 15;
/// Many functions are compared at once, so a change must be this many standard errors.
const ERRORS: f64 = 3.0;

/// One profile in two traces.
#[derive(Debug, Serialize)]
pub struct ProfileDiff {
    /// The traced function's name, unless it is of whole processes.
    pub function: Option<String>,
    /// Its samples in the base, and in the new one.
    pub samples: [u64; 2],
    /// The changes that chance does not explain, the largest first.
    pub frames: Vec<FrameDiff>,
}

/// A source function's shares in the base, and in the new one.
#[derive(Debug, Serialize)]
pub struct FrameDiff {
    /// Qualified, without parameters.
    pub name: String,
    /// With its callees.
    pub children: [f64; 2],
    /// Without.
    #[serde(rename = "self")]
    pub own: [f64; 2],
}

impl FrameDiff {
    fn size(&self) -> f64 {
        (self.children[1] - self.children[0]).abs() + (self.own[1] - self.own[0]).abs()
    }
}

impl ProfileDiff {
    /// The profiles that both have, of the same event.
    pub fn all(base: &Collector, new: &Collector) -> Vec<Self> {
        let [base, new] = [base, new].map(|it| ProfileReport::all(&[it]));
        let key =
            |it: &ProfileReport| (it.function.clone(), it.signature.clone(), it.event.clone());
        let pair = |new| Some([base.iter().find(|it| key(it) == key(new))?, new]);
        let pairs = new.iter().filter_map(pair);
        pairs
            .filter(|pair| pair.iter().all(|it| it.samples > 0))
            .map(Self::of)
            .collect()
    }

    fn of(sides: [&ProfileReport; 2]) -> Self {
        let mut frames = IndexMap::new();
        for (side, profile) in sides.iter().enumerate() {
            for hot in &profile.hottest {
                let blank = || FrameDiff {
                    name: hot.name.clone(),
                    children: [0.0; 2],
                    own: [0.0; 2],
                };
                let frame = frames.entry(&hot.name).or_insert_with(blank);
                (frame.children[side], frame.own[side]) = (hot.children, hot.own);
            }
        }
        let [m, n] = sides.map(|it| it.samples as f64);
        let is_real = |[base, new]: [f64; 2]| {
            let pooled = (base * m + new * n) / (m + n);
            let variance = pooled * (1.0 - pooled) * (1.0 / m + 1.0 / n);
            (new - base).abs() > ERRORS * variance.max(1e-12).sqrt()
        };
        let mut frames = Vec::from_iter(
            frames
                .into_values()
                .filter(|it| is_real(it.children) || is_real(it.own)),
        );
        frames.sort_by(|a, b| b.size().total_cmp(&a.size()));
        Self {
            function: sides[1].function.clone(),
            samples: sides.map(|it| it.samples),
            frames,
        }
    }

    pub(in crate::report) fn title(&self) -> String {
        super::text::title(self.function.as_deref())
    }

    pub(in crate::report) fn sentence(&self) -> String {
        let [base, new] = self.samples.map(count);
        let verdict = if self.frames.is_empty() {
            "; no share changed by more than chance"
        } else {
            ""
        };
        format!("{base} samples, and then {new}{verdict}")
    }

    /// The largest changes, each a name and its cells, under a heading.
    pub(in crate::report) fn table(&self) -> impl Iterator<Item = (&str, [String; 2])> {
        let cell = |[base, new]: [f64; 2]| format!("{:>6} → {:>6}", share(base), share(new));
        let rows = self.frames.iter().take(LISTED);
        let heading = rows
            .clone()
            .take(1)
            .map(|_| ("", ["children", "self"].map(String::from)));
        heading.chain(rows.map(move |it| (&*it.name, [it.children, it.own].map(cell))))
    }

    /// Writes it as text.
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "{}\n  {}", self.title(), self.sentence())?;
        for (name, [children, own]) in self.table() {
            let line = format!("  {children:>15}  {own:>15}  {}", fit(name, WIDTH - 36));
            writeln!(out, "{}", line.trim_end())?;
        }
        writeln!(out)
    }
}
