//! The rules of `--fail-if`.

use std::str::FromStr;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::{Change, Diff, STATISTICS};
use crate::{
    metric::Unit,
    report::{fit, units::value},
};

const FORM: &str = "write a rule as 'wall-time.p99>+10%', 'instructions:u.mean<-5%' or 'wall-time.p50>2ms', in quotes";

/// What a figure is held against.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Bound {
    /// The base, changed by this share of it.
    Share(f64),
    /// The base plus this.
    Difference(f64),
    /// This.
    Level(f64),
}

/// `METRIC.STATISTIC`, `>` or `<`, and a bound.
#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    text: String,
    metric: String,
    statistic: &'static str,
    above: bool,
    bound: Bound,
    /// The bound was written with a unit of time.
    is_time: bool,
}

impl FromStr for Rule {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let text: String = text.split_whitespace().collect();
        let (figure, bound) = text.split_once(['<', '>']).context(FORM)?;
        let figure = figure.replace(".p99.9", ".p999");
        let (metric, statistic) = figure.rsplit_once('.').context(FORM)?;
        let statistic = STATISTICS
            .into_iter()
            .find(|it| it.eq_ignore_ascii_case(statistic))
            .ok_or_else(|| {
                anyhow!(
                    "`{statistic}` is no statistic; write one of {}",
                    STATISTICS.join(", ")
                )
            })?;
        let (above, is_signed) = (text.contains('>'), bound.starts_with(['+', '-']));
        let (number, unit) = bound.split_at(
            bound
                .find(|it: char| it == '%' || it.is_alphabetic())
                .unwrap_or(bound.len()),
        );
        let number: f64 = number.parse().ok().context(FORM)?;
        let scale = match unit {
            "" | "ns" => Some(1.0),
            "us" | "µs" => Some(1e3),
            "ms" => Some(1e6),
            "s" => Some(1e9),
            _ => None,
        };
        let bound = match (unit, scale) {
            ("%", _) if is_signed || above => Bound::Share(number / 100.0),
            ("%", _) => {
                bail!("write <-{number}% for a fall, or <+{number}% for less than that rise")
            }
            (_, Some(scale)) if is_signed => Bound::Difference(number * scale),
            (_, Some(scale)) => Bound::Level(number * scale),
            _ => bail!("`{unit}` is no unit; write %, ns, us, ms or s"),
        };
        Ok(Self {
            metric: metric.into(),
            statistic,
            above,
            bound,
            is_time: unit.ends_with('s'),
            text,
        })
    }
}

impl Rule {
    /// A change fires it only if the change is also more than chance.
    fn fires(&self, change: &Change) -> bool {
        let limit = match self.bound {
            Bound::Share(share) => change.base * (1.0 + share),
            Bound::Difference(difference) => change.base + difference,
            Bound::Level(level) => level,
        };
        let is_past = |value: f64| {
            if self.above {
                value > limit
            } else {
                value < limit
            }
        };
        let may_be_chance = !matches!(self.bound, Bound::Level(_))
            && !is_past(change.base)
            && change.is_significant() == Some(false);
        is_past(change.new) && !may_be_chance
    }

    /// A line for each function on which it fires. A figure that is absent cannot pass.
    pub fn failures(&self, diff: &Diff) -> Result<Vec<String>> {
        let Self {
            text,
            metric,
            statistic,
            ..
        } = self;
        ensure!(
            !diff.functions.is_empty(),
            "cannot check '{text}': no function has calls in both recordings"
        );
        let mut failures = Vec::new();
        for function in &diff.functions {
            let name = fit(&function.info.name, 80);
            let both = function.metrics.get(metric).with_context(|| {
                let names = Vec::from_iter(function.metrics.keys().map(|it| fit(it, 40))).join(", ");
                format!("cannot check '{text}': {name} has no {metric} in one of the recordings; both have {names}")
            })?;
            ensure!(
                !self.is_time || both.unit == Unit::Nanoseconds,
                "cannot check '{text}': {metric} is a count, not a time"
            );
            let change = both.changes.get(statistic).with_context(|| {
                format!(
                    "cannot check '{text}': {name} has too few samples for it; record for longer"
                )
            })?;
            let [base, new] = [change.base, change.new].map(|it| value(it, both.unit));
            failures.extend(
                self.fires(change)
                    .then(|| format!("'{text}' fired for {name}: {base} became {new}")),
            );
        }
        Ok(failures)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fires(rule: &str, new: f64, margin: f64) -> bool {
        let change = Change {
            base: 1000.0,
            new,
            interval: Some([new - 1000.0 - margin, new - 1000.0 + margin]),
        };
        rule.parse::<Rule>().unwrap().fires(&change)
    }

    #[test]
    fn a_rule_fires_past_its_bound_and_beyond_chance() {
        assert!(
            fires("wall-time.p99>+10%", 1101.0, 5.0)
                && fires(" wall-time.p99.9 > 10 % ", 1101.0, 5.0)
        );
        assert!(
            !fires("wall-time.p99>+10%", 1099.0, 5.0)
                && !fires("wall-time.p99>+10%", 1200.0, 300.0)
        );
        assert!(fires("cycles:u.mean<-5%", 940.0, 5.0) && !fires("cycles:u.mean<-5%", 1100.0, 5.0));
        assert!(
            fires("wall-time.p50>0.9us", 950.0, 300.0) && fires("wall-time.p50>+50ns", 1060.0, 5.0)
        );
    }

    #[test]
    fn an_unclear_rule_is_refused() {
        for rule in [
            "wall-time.p99",
            "wall-time>+10%",
            "wall-time.p95>+10%",
            "wall-time.p99<10%",
            "wall-time.p99>5min",
        ] {
            assert!(rule.parse::<Rule>().is_err(), "{rule}");
        }
    }
}
