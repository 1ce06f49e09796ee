//! Profiles and annotations as tables, and those as text.

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use super::{Annotation, Node, ProfileReport};
use crate::{
    collect::profile::Instruction,
    report::{
        Report, count, counted, fit,
        prose::{WIDTH, paragraph},
    },
    resolve::SourceLine,
};

/// A tree shows the nodes above the first of these shares that leaves it this few rows.
const THRESHOLDS: [f64; 6] = [0.005, 0.01, 0.02, 0.03, 0.05, 0.1];
const TREE_ROWS: usize = 60;
/// Guides that are wider lose their left part.
const GUIDE_WIDTH: usize = 30;
const LISTED: usize = 10;
/// The most profiles and annotations that are shown.
pub(in crate::report) const SHOWN: usize = 20;
/// Of a longer function, only the instructions around those with [`LEAST_SHARE`] are shown.
const WHOLE_LISTING: usize = 60;
const LEAST_SHARE: f64 = 0.01;
const CONTEXT: usize = 2;

/// Figures, and then a text that is cut to fit. The first row of a table is its heading.
pub(in crate::report) type Row = (Vec<String>, String);

pub(super) fn share(share: f64) -> String {
    format!("{:.1}%", share * 100.0)
}

fn shares(all: impl IntoIterator<Item = f64>) -> Vec<String> {
    let cell = |it| if it > 0.0 { share(it) } else { String::new() };
    all.into_iter().map(cell).collect()
}

fn heading(columns: &[&str], text: &str) -> Row {
    (columns.iter().map(|&it| it.into()).collect(), text.into())
}

pub(super) fn title(function: Option<&str>) -> String {
    format!(
        "Profile of {}",
        fit(function.unwrap_or("all threads"), WIDTH - 11)
    )
}

/// The nodes that are shown, each with its depth among those. An inlined function that only leads
/// to another is left out.
fn pruned(tree: &[Node], least: f64) -> Vec<(usize, &Node)> {
    let large = Vec::from_iter(tree.iter().filter(|it| it.prominence() >= least));
    let (mut shown, mut path) = (Vec::new(), Vec::new());
    for (index, &node) in large.iter().enumerate() {
        path.retain(|&depth| depth < node.depth);
        let next = large.get(index + 1).filter(|it| it.depth > node.depth);
        if !(node.inlined && next.is_some_and(|it| it.children >= node.children)) {
            shown.push((path.len(), node));
            path.push(node.depth);
        }
    }
    shown
}

/// For each node, the lines that tie it to its caller. An only callee stands right below its caller.
fn guides(nodes: &[(usize, &Node)]) -> Vec<String> {
    let mut inherited = vec![String::new()];
    let guide = |(index, &(depth, _)): (usize, &(usize, &Node))| {
        let is_sibling = |it: Option<&(usize, _)>| it.is_some_and(|it| it.0 == depth);
        let follows = is_sibling(nodes[..index].iter().rfind(|it| it.0 <= depth));
        let (own, below) = match (
            follows,
            is_sibling(nodes[index + 1..].iter().find(|it| it.0 <= depth)),
        ) {
            (_, true) => ("├ ", "│ "),
            (true, false) => ("└ ", "  "),
            (false, false) => ("", ""),
        };
        inherited.truncate(depth + 1);
        inherited.push(format!("{}{below}", inherited[depth]));
        let guide = format!("{}{own}", inherited[depth]);
        guide
            .chars()
            .skip(guide.chars().count().saturating_sub(GUIDE_WIDTH))
            .collect()
    };
    nodes.iter().enumerate().map(guide).collect()
}

impl ProfileReport {
    pub(in crate::report) fn title(&self) -> String {
        title(self.function.as_deref().filter(|_| self.samples > 0))
    }

    pub(in crate::report) fn sentence(&self) -> String {
        let samples = counted(self.samples, "sample");
        let mut parts = vec![format!(
            "{samples} of {}, up to {}/s",
            self.event,
            count(self.rate)
        )];
        let complete = self.complete as f64 / self.samples as f64;
        parts.extend(
            (self.samples > 0).then(|| format!("{} reach their thread's root", share(complete))),
        );
        parts.extend(self.contrasted.map(|it| {
            let [typical, slow] = it.map(count);
            format!("{typical} in typical calls and {slow} in the slowest 1%")
        }));
        parts
            .extend((self.lost > 0).then(|| format!("{} lost to a full buffer", count(self.lost))));
        parts.join("; ")
    }

    /// The tree and the hottest functions, with texts for rows of `width` characters.
    pub(in crate::report) fn tables(&self, width: usize) -> Vec<Vec<Row>> {
        let columns = &["children", "self", "typical", "slow"]
            [..if self.contrasted.is_some() { 4 } else { 2 }];
        let mut nodes = Vec::new();
        for least in THRESHOLDS {
            nodes = pruned(&self.tree, least);
            if nodes.len() <= TREE_ROWS {
                break;
            }
        }
        nodes.truncate(4 * TREE_ROWS);
        let tree = nodes.iter().zip(guides(&nodes)).map(|((_, node), guide)| {
            let mark = if node.inlined { " (inlined)" } else { "" };
            let room = room(width, columns.len()) - guide.chars().count() - mark.len();
            let figures = [Some(node.children), Some(node.own), node.typical, node.slow];
            (
                shares(figures.into_iter().flatten()),
                format!("{guide}{}{mark}", fit(&node.name, room)),
            )
        });
        let hottest = self.hottest.iter().take(LISTED).filter(|it| it.own > 0.0);
        let hottest =
            hottest.map(|it| (shares([it.children, it.own]), fit(&it.name, room(width, 2))));
        vec![
            [heading(columns, "call tree")]
                .into_iter()
                .chain(tree)
                .collect(),
            [heading(&columns[..2], "hottest functions")]
                .into_iter()
                .chain(hottest)
                .collect(),
        ]
    }
}

/// What is left of a row for its text.
fn room(width: usize, columns: usize) -> usize {
    width - 4 - 8 * columns
}

fn place(line: &SourceLine) -> String {
    format!(
        "{}:{}",
        line.file.rsplit('/').next().unwrap_or_default(),
        line.line
    )
}

impl Annotation {
    pub(in crate::report) fn title(&self) -> String {
        format!("Instructions of {}", fit(&self.name, WIDTH - 16))
    }

    pub(in crate::report) fn sentence(&self) -> String {
        format!(
            "{} in it and its callees; at {}+{:#x}. A sample often lands just after the costly instruction.",
            counted(self.samples, "sample"),
            self.object,
            self.offset
        )
    }

    /// The hottest lines and the instructions, with texts for rows of `width` characters.
    pub(in crate::report) fn tables(&self, width: usize) -> Vec<Vec<Row>> {
        let room = room(width, 2);
        vec![self.hottest_lines(room), self.listing(room)]
    }

    fn hottest_lines(&self, room: usize) -> Vec<Row> {
        let mut lines = BTreeMap::<_, [f64; 2]>::new();
        for it in self.instructions.iter().filter(|it| it.children > 0.0) {
            if let Some(line) = &it.instruction.line {
                let [children, own] = lines.entry(line).or_default();
                *children += it.children;
                *own += it.own;
            }
        }
        let mut lines = Vec::from_iter(lines);
        lines.sort_by(|(_, [a, _]), (_, [b, _])| b.total_cmp(a));
        let mut rows = vec![heading(&["children", "self"], "hottest lines")];
        for (line, sums) in lines.into_iter().take(LISTED) {
            rows.push((shares(sums), fit(&line.to_string(), room)));
        }
        rows
    }

    fn listing(&self, room: usize) -> Vec<Row> {
        let all = &self.instructions;
        let is_shown = |index: usize| {
            let mut near = all[index.saturating_sub(CONTEXT)..]
                .iter()
                .take(2 * CONTEXT + 1);
            all.len() <= WHOLE_LISTING || near.any(|it| it.children >= LEAST_SHARE)
        };
        let mut rows = vec![heading(&["children", "self"], "instructions")];
        for (index, it) in all.iter().enumerate() {
            if is_shown(index) {
                rows.push((
                    shares([it.children, it.own]),
                    describe(&it.instruction, room),
                ));
            } else if index == 0 || is_shown(index - 1) {
                rows.push((shares([0.0; 2]), "…".into()));
            }
        }
        rows
    }
}

/// Its offset, its text and its source lines, within `room` characters.
fn describe(instruction: &Instruction, room: usize) -> String {
    let half = (room - 9) / 2;
    let lines = instruction.line.iter().chain(&instruction.inlined_line);
    let lines = fit(&Vec::from_iter(lines.map(place)).join(" > "), half);
    let offset = format!("+{:#x}", instruction.offset);
    format!(
        "{offset:<7} {:<half$} {lines}",
        fit(&instruction.text, half)
    )
}

/// Writes a report's profiles and annotations.
pub fn write(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    let profiles = report
        .profiles
        .iter()
        .take(SHOWN)
        .map(|it| (it.title(), it.sentence(), it.tables(WIDTH)));
    let annotations = report
        .annotations
        .iter()
        .take(SHOWN)
        .map(|it| (it.title(), it.sentence(), it.tables(WIDTH)));
    for (title, sentence, tables) in profiles.chain(annotations) {
        writeln!(out, "\n{title}")?;
        paragraph(out, "  ", &sentence)?;
        for (figures, text) in tables.iter().filter(|it| it.len() > 1).flatten() {
            let figures = String::from_iter(figures.iter().map(|it| format!("{it:>8}")));
            writeln!(out, "  {figures}  {}", text.trim_end())?;
        }
    }
    Ok(())
}
