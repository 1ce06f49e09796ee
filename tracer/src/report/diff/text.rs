//! A comparison as text.

use std::io::{self, Write};

use super::{Change, Diff};
use crate::{
    metric::Unit,
    report::{
        names::{fit, labels},
        text::{WIDTH, paragraph, some_of},
        units::{count, value},
    },
};

const SHOWN: [&str; 3] = ["mean", "p50", "p99"];

impl Change {
    /// A difference as a share of the base, or as it is where the base is zero.
    pub fn describe(&self, difference: f64, unit: Unit) -> String {
        if self.base > 0.0 {
            format!("{:+.1}%", difference / self.base * 100.0)
        } else {
            format!(
                "{}{}",
                if difference < 0.0 { '-' } else { '+' },
                value(difference.abs(), unit)
            )
        }
    }

    /// What its interval lets one say.
    pub fn verdict(&self) -> &'static str {
        match self.is_significant() {
            Some(true) if self.new > self.base => "higher",
            Some(true) => "lower",
            Some(false) => "",
            None => "too few calls to tell",
        }
    }
}

/// Writes the whole comparison.
pub fn write(out: &mut dyn Write, diff: &Diff) -> io::Result<()> {
    for (function, label) in diff
        .functions
        .iter()
        .zip(labels(diff.functions.iter().map(|it| &it.info), WIDTH))
    {
        let [base, new] = function.calls.map(count);
        writeln!(out, "{label}\n  {base} calls, and then {new}")?;
        writeln!(
            out,
            "  {:<26}{:>9}{:>10}{:>9}{:>21}",
            "", "base", "new", "change", "95% interval"
        )?;
        for (name, metric) in &function.metrics {
            let changes = metric
                .changes
                .iter()
                .filter(|(statistic, it)| SHOWN.contains(statistic) && it.base + it.new > 0.0);
            for (statistic, change) in changes {
                let describe = |difference| change.describe(difference, metric.unit);
                let interval = change
                    .interval
                    .map_or("-".into(), |ends| ends.map(describe).join(" to "));
                let [base, new] = [change.base, change.new].map(|it| value(it, metric.unit));
                let (name, difference) = (fit(name, 20), describe(change.new - change.base));
                let line = format!(
                    "  {name:<21}{statistic:<5}{base:>9}{new:>10}{difference:>9} {interval:>20}  {}",
                    change.verdict()
                );
                writeln!(out, "{}", line.trim_end())?;
            }
        }
        writeln!(out)?;
    }
    for (side, names) in [
        ("base", &diff.only_in_base),
        ("new recording", &diff.only_in_new),
    ] {
        if !names.is_empty() {
            paragraph(
                out,
                "",
                &format!(
                    "Called only in the {side}: {}.",
                    some_of(names.iter().map(|it| fit(it, 60)))
                ),
            )?;
        }
    }
    diff.notes
        .iter()
        .chain(&diff.failures)
        .try_for_each(|line| paragraph(out, "", line))
}
