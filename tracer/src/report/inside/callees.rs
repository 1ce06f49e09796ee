//! A function's callees as tables, and those as text.

use std::io::{self, Write};

use indexmap::IndexMap;

use super::{Breakdown, MOST_LISTED, WALL};
use crate::{
    metric::{BUILT_IN, SWITCHES, Unit},
    report::{
        FunctionReport, Statistics, fit,
        units::{amount, percent, value},
    },
};

/// A table lists the callees that take this share of its metric.
const LEAST_SHARE: f64 = 0.005;

/// A heading, and then the rows.
type Table = Vec<[String; 6]>;

impl Breakdown {
    /// One for the wall time, and one for each other metric that says something of its own.
    pub(in crate::report) fn tables(&self, whole: &IndexMap<String, Statistics>) -> Vec<Table> {
        let says_more = |metric: &str, it: &Statistics| {
            let is_rare = it.p90 == Some(0) || it.mean <= 0.0;
            // Mostly the CPU time is the wall time over again.
            let repeats_wall = it.unit == Unit::Nanoseconds && it.mean >= 0.95 * whole[WALL].mean;
            let is_the_schedulers = BUILT_IN[SWITCHES..].contains(&metric);
            !(is_rare || repeats_wall || is_the_schedulers)
        };
        whole
            .iter()
            .filter(|(metric, it)| *metric == WALL || says_more(metric, it))
            .map(|(metric, it)| self.table(metric, it))
            .collect()
    }

    fn table(&self, metric: &str, whole: &Statistics) -> Table {
        let parts = self.parts.iter();
        let mut parts = Vec::from_iter(parts.filter_map(|it| Some((it, it.metrics.get(metric)?))));
        parts.sort_by(|(_, a), (_, b)| b.share.total_cmp(&a.share));
        let large = parts.partition_point(|(_, cost)| cost.share >= LEAST_SHARE);
        let (listed, others) = parts.split_at(large.min(MOST_LISTED));

        let shown = |number: f64| value((number * 1e4).round() / 1e4, whole.unit);
        let total = |name: &str, per_call: f64| {
            let share = percent(per_call / whole.mean);
            [name, "", "", "", &shown(per_call), &share].map(String::from)
        };
        let title = format!("{metric} by callee");
        let heading = [&title, "calls", "mean ± stdev", "p99", "in all", "share"];
        let mut table = vec![heading.map(String::from)];
        for (part, cost) in listed {
            let Some(each) = &cost.each else { continue };
            table.push([
                part.name.clone(),
                amount(part.calls_per_call),
                format!("{} ± {}", shown(each.mean), shown(each.stdev)),
                each.p99.map_or("-".into(), |it| shown(it as f64)),
                shown(cost.per_call),
                percent(cost.share),
            ]);
        }
        if !others.is_empty() {
            let per_call = others.iter().map(|(_, cost)| cost.per_call).sum();
            table.push(total(&format!("{} others", others.len()), per_call));
        }
        table.push(total("self", self.own[metric].per_call));
        table
    }
}

/// Writes one function's callees.
pub fn write_callees(out: &mut dyn Write, function: &FunctionReport) -> io::Result<()> {
    let Some(callees) = &function.callees else {
        return Ok(());
    };
    for table in callees.tables(&function.metrics) {
        for (index, [name, calls, spread, p99, in_all, share]) in table.iter().enumerate() {
            let indent = if index == 0 { "" } else { "  " };
            let name = fit(&format!("{indent}{name}"), 46);
            writeln!(
                out,
                "  {name:<46}{calls:>7}{spread:>20}{p99:>9}{in_all:>9}{share:>7}"
            )?;
        }
    }
    Ok(())
}
