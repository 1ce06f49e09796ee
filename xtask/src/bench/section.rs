//! The result of one case: a Markdown table and the goals that it is held to.

use std::fmt;

/// A heading, a note on the method, a table, and goals.
pub struct Section {
    title: &'static str,
    method: String,
    rows: Vec<Vec<String>>,
    goals: Vec<String>,
}

impl Section {
    /// Starts a table whose first column names the rows, and whose others hold figures.
    pub fn new(title: &'static str, method: impl Into<String>, columns: &[&str]) -> Self {
        let header = columns.iter().map(|&column| column.to_owned()).collect();
        let alignment = (0..columns.len())
            .map(|column| if column == 0 { "---" } else { "--:" }.to_owned())
            .collect();
        Self {
            title,
            method: method.into(),
            rows: vec![header, alignment],
            goals: Vec::new(),
        }
    }

    /// Adds a row.
    pub fn row(&mut self, name: &str, figures: impl IntoIterator<Item = String>) {
        self.rows
            .push([name.to_owned()].into_iter().chain(figures).collect());
    }

    /// Adds a goal and its verdict.
    pub fn goal(&mut self, met: bool, goal: impl fmt::Display) {
        let verdict = if met { "Met" } else { "**Missed**" };
        self.goals.push(format!("{verdict}: {goal}."));
    }
}

impl fmt::Display for Section {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "## {}\n\n{}\n", self.title, self.method)?;
        for row in &self.rows {
            writeln!(f, "| {} |", row.join(" | "))?;
        }
        writeln!(f)?;
        self.goals
            .iter()
            .try_for_each(|goal| writeln!(f, "- {goal}"))
    }
}
