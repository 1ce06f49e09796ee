//! The traced functions that run inside each other, as a tree.

use super::{Breakdown, MOST_LISTED, WALL};
use crate::report::{
    FunctionReport, Report,
    units::{amount, time},
};

const MAX_ROOTS: usize = 100;
/// Past either of these, a row gets none below it.
const MAX_DEPTH: usize = 12;
const MAX_ROWS: usize = 200;

/// A function inside which others ran.
struct Parent<'a> {
    name: &'a str,
    mean_wall_time: f64,
    inside: &'a Breakdown,
}

impl<'a> Parent<'a> {
    fn of(function: &'a FunctionReport) -> Option<Self> {
        Some(Self {
            name: &function.info.name,
            mean_wall_time: function.metrics.get(WALL)?.mean,
            inside: function.nested.as_ref()?,
        })
    }

    fn holds(&self, other: &Self) -> bool {
        self.name != other.name && self.inside.parts.iter().any(|it| it.name == other.name)
    }
}

struct Tree<'a> {
    parents: &'a [Parent<'a>],
    /// The functions above the next row.
    path: Vec<&'a str>,
    rows: Vec<[String; 4]>,
}

impl<'a> Tree<'a> {
    /// `calls` and `inclusive` are for one call of the root.
    fn descend(&mut self, name: &'a str, calls: f64, inclusive: f64) {
        let parent = self.parents.iter().find(|it| it.name == name);
        let own = parent.map_or(inclusive, |it| it.inside.own[WALL].share * inclusive);
        let label = format!("{}{name}", "  ".repeat(self.path.len()));
        self.rows
            .push([label, amount(calls), time(inclusive), time(own)]);

        let has_room = self.path.len() + 1 < MAX_DEPTH && self.rows.len() < MAX_ROWS;
        let Some(parent) = parent.filter(|_| has_room && !self.path.contains(&name)) else {
            return;
        };
        self.path.push(name);
        for part in parent.inside.parts.iter().take(MOST_LISTED) {
            let spent = inclusive * part.wall_time() / parent.mean_wall_time.max(1.0);
            self.descend(&part.name, calls * part.calls_per_call, spent);
        }
        self.path.pop();
    }
}

/// The tree's rows under a heading, or nothing. Deeper levels go by each function's averages over
/// all of its callers.
pub fn tree(report: &Report) -> Vec<[String; 4]> {
    let parents = Vec::from_iter(report.functions.iter().filter_map(Parent::of));
    if parents.is_empty() {
        return Vec::new();
    }
    let mut tree = Tree {
        parents: &parents,
        path: Vec::new(),
        rows: vec![["wall time of nested calls", "calls", "inclusive", "self"].map(String::from)],
    };
    for (rank, parent) in parents.iter().take(MAX_ROOTS).enumerate() {
        // Functions that call each other have no outermost one, so the dearest is always a root.
        if rank == 0 || !parents.iter().any(|it| it.holds(parent)) {
            tree.descend(parent.name, 1.0, parent.mean_wall_time);
        }
    }
    tree.rows
}
