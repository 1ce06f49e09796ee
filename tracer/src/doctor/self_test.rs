//! Judges a trace of a loop whose length is known.

use serde::Serialize;
use tracer_common::HitKind;

use super::finding::{ALL_TRACING, Finding};
use crate::{
    attach::{Rehearsal, rehearse},
    report::{count, time},
};

/// The clock's readings include the probes.
const TIME_TOLERANCE: f64 = 0.1;
/// Some CPUs count each interrupt as an instruction.
const INSTRUCTION_TOLERANCE: f64 = 0.001;

/// What each kind of probe work takes, in nanoseconds.
#[derive(Debug, Serialize)]
pub struct ProbeCosts {
    emulated: u64,
    stepped: u64,
    #[serde(rename = "return", skip_serializing_if = "Option::is_none")]
    on_return: Option<u64>,
    record: u64,
}

pub fn run(is_privileged: bool) -> (Vec<Finding>, Option<ProbeCosts>) {
    if !is_privileged {
        let names = ["uprobes", "return probes", "probe costs", "self-test: time"];
        return (names.map(Finding::needs_root).into(), None);
    }
    let rehearsal = rehearse();
    let mut findings = vec![Finding::of(
        "uprobes",
        rehearsal.as_ref().map(|_| "tracer traced itself"),
        ALL_TRACING,
        "mend the lacks above, use sudo, and boot a kernel with CONFIG_UPROBE_EVENTS",
    )];
    let Ok(rehearsal) = rehearsal else {
        return (findings, None);
    };
    let costs = ProbeCosts::of(&rehearsal);
    findings.extend([return_probes(&rehearsal), costs.finding()]);
    findings.extend(judge(&rehearsal));
    (findings, Some(costs))
}

impl ProbeCosts {
    fn of(rehearsal: &Rehearsal) -> Self {
        let cost = |kind: HitKind| rehearsal.hit_times[kind.index()];
        Self {
            emulated: cost(HitKind::EMULATED),
            stepped: cost(HitKind::STEPPED),
            on_return: rehearsal.return_probes.then(|| cost(HitKind::RETURN)),
            record: cost(HitKind::RECORD),
        }
    }

    fn finding(&self) -> Finding {
        let costs = [
            ("emulated site", Some(self.emulated)),
            ("single-stepped site", Some(self.stepped)),
            ("return probe", self.on_return),
            ("record", Some(self.record)),
        ];
        let costs = (costs.iter())
            .filter_map(|&(what, cost)| Some(format!("{what} {}", time(cost? as f64))));
        Finding::fact("probe costs", Vec::from_iter(costs).join(", "))
    }
}

fn return_probes(rehearsal: &Rehearsal) -> Finding {
    let why = "left off, since a seccomp filter or a shadow stack could make them fatal here";
    Finding::of(
        "return probes",
        rehearsal.return_probes.then_some("available").ok_or(why),
        "the cheapest exit probe for some functions",
        "on x86-64, boot Linux 6.12.14, 6.13.3 or later, and run without shadow stacks",
    )
}

fn judge(rehearsal: &Rehearsal) -> [Finding; 2] {
    let compare = |(traced, known): (u64, u64), tolerance: f64, show: fn(u64) -> String| {
        let seen = format!("a loop of {} was traced as {}", show(known), show(traced));
        if traced.abs_diff(known) as f64 <= tolerance * known as f64 {
            Ok(seen)
        } else {
            Err(seen)
        }
    };
    let remedy = "try again on a quiet machine, and report it as a bug if it stays";
    let instructions = "self-test: instructions";
    [
        Finding::of(
            "self-test: time",
            compare(rehearsal.time, TIME_TOLERANCE, |it| time(it as f64)),
            ALL_TRACING,
            remedy,
        ),
        match rehearsal.instructions {
            None => Finding::untested(instructions, "instructions:u gave no values"),
            Some(pair) => Finding::of(
                instructions,
                compare(pair, INSTRUCTION_TOLERANCE, count),
                "trust in the hardware counters",
                remedy,
            ),
        },
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdicts(time: u64, instructions: Option<u64>) -> [(bool, bool); 2] {
        let rehearsal = Rehearsal {
            hit_times: [0; HitKind::COUNT],
            return_probes: true,
            time: (time, 1000),
            instructions: instructions.map(|it| (it, 10_000)),
        };
        judge(&rehearsal).map(|it| (it.is_ok(), it.is_fatal()))
    }

    #[test]
    fn a_wrong_time_is_fatal_and_a_wrong_or_absent_count_is_no_pass() {
        assert_eq!(verdicts(990, Some(10_001)), [(true, false); 2]);
        assert_eq!(verdicts(500, Some(9000)), [(false, true), (false, false)]);
        assert_eq!(verdicts(990, None)[1], (false, false));
    }
}
