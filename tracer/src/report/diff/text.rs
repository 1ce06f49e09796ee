//! A comparison as text.

use std::io::{self, Write};

use super::{Change, Diff, FunctionDiff};
use crate::{
    metric::Unit,
    report::{
        names::{fit, labels},
        prose::{WIDTH, paragraph, some_of},
        units::{count, value},
    },
};

const SHOWN: [&str; 3] = ["mean", "p50", "p99"];

impl Change {
    /// A difference as a share of the base, or as it is where the base is zero.
    fn describe(&self, difference: f64, unit: Unit) -> String {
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
    fn verdict(&self) -> &'static str {
        match self.is_significant() {
            Some(true) if self.new > self.base => "higher",
            Some(true) => "lower",
            Some(false) => "",
            None => "too few calls to tell",
        }
    }
}

impl FunctionDiff {
    /// For each figure that is shown, its metric and then its statistic, both values, the change,
    /// its interval and the verdict.
    pub(in crate::report) fn lines(&self) -> impl Iterator<Item = (&str, [String; 6])> {
        let metrics = self.metrics.iter().flat_map(|(name, metric)| {
            let shown = metric
                .changes
                .iter()
                .filter(|(statistic, _)| SHOWN.contains(statistic));
            shown.map(move |(&statistic, change)| (name, statistic, metric.unit, change))
        });
        let callees = self
            .callees
            .iter()
            .filter(|(_, it)| it.is_significant() == Some(true));
        let callees = callees.map(|(name, change)| (name, "part", Unit::Nanoseconds, change));
        metrics
            .chain(callees)
            .filter(|(.., it)| it.base + it.new > 0.0)
            .map(|(name, statistic, unit, change)| {
                let describe = |difference| change.describe(difference, unit);
                let interval = change
                    .interval
                    .map_or("-".into(), |ends| ends.map(describe).join(" to "));
                let [base, new] = [change.base, change.new].map(|it| value(it, unit));
                (
                    &**name,
                    [
                        statistic.into(),
                        base,
                        new,
                        describe(change.new - change.base),
                        interval,
                        change.verdict().into(),
                    ],
                )
            })
    }
}

impl Diff {
    pub(in crate::report) fn footnotes(&self) -> Vec<String> {
        let sides = [
            ("base", &self.only_in_base),
            ("new recording", &self.only_in_new),
        ];
        let lone = sides.into_iter().filter(|(_, names)| !names.is_empty());
        let lone = lone.map(|(side, names)| {
            format!(
                "Called only in the {side}: {}.",
                some_of(names.iter().map(|it| fit(it, 60)))
            )
        });
        let nothing = self
            .functions
            .is_empty()
            .then(|| "No function has calls in both recordings.".into());
        nothing
            .into_iter()
            .chain(lone)
            .chain(self.notes.clone())
            .collect()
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
        for (metric, [statistic, base, new, change, interval, verdict]) in function.lines() {
            let metric = fit(metric, 20);
            let line = format!(
                "  {metric:<21}{statistic:<5}{base:>9}{new:>10}{change:>9} {interval:>20}  {verdict}"
            );
            writeln!(out, "{}", line.trim_end())?;
        }
        writeln!(out)?;
    }
    diff.profiles.iter().try_for_each(|it| it.write(out))?;
    diff.footnotes()
        .iter()
        .chain(&diff.failures)
        .try_for_each(|line| paragraph(out, "", line))
}
