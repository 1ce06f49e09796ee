//! The probe plan, as `--dry-run` prints it.

use std::io::{self, Write};

use serde::Serialize;

use super::{
    names::{fit, labels},
    prose::{WIDTH, paragraph},
    units::time,
};
use crate::{
    collect::FunctionInfo,
    plan::{Plan, Probe, describe},
    resolve::Image,
};

/// One function's sites.
#[derive(Debug, Serialize)]
pub struct PlanReport {
    #[serde(flatten)]
    info: FunctionInfo,
    /// What a call costs on a typical virtual machine.
    typical_cost_ns: u32,
    sites: Vec<SiteReport>,
}

#[derive(Debug, Serialize)]
struct SiteReport {
    role: String,
    object: String,
    offset: u64,
    instruction: String,
    /// For a conditional branch, the outcome that counts.
    taken: Option<bool>,
    typical_cost_ns: u32,
    why: String,
}

impl PlanReport {
    /// Describes the plan for a function of `image`.
    pub fn of(image: &Image, info: FunctionInfo, plan: &Plan) -> Self {
        let site = |probe: &Probe| {
            let (object, offset) = image.locate(probe.at.address)?;
            Some(SiteReport {
                role: probe.role.to_string(),
                object: object.name().into(),
                offset,
                instruction: describe(image, probe.at.address),
                taken: probe.at.taken,
                typical_cost_ns: probe.typical_cost(),
                why: probe.at.why.to_string(),
            })
        };
        Self {
            info,
            typical_cost_ns: plan.typical_cost,
            sites: plan.probes.iter().filter_map(site).collect(),
        }
    }
}

/// Writes the plans as text.
pub fn write(out: &mut dyn Write, plans: &[PlanReport]) -> io::Result<()> {
    for (plan, label) in plans
        .iter()
        .zip(labels(plans.iter().map(|it| &it.info), WIDTH))
    {
        writeln!(out, "{label}")?;
        match &plan.info.refused {
            Some(reason) => paragraph(out, "  ", &format!("not traced: {reason}"))?,
            None => writeln!(out, "  about {} a call", time(plan.typical_cost_ns.into()))?,
        }
        for site in &plan.sites {
            let when = site.taken.map_or("", |taken| {
                if taken {
                    ", if taken"
                } else {
                    ", if not taken"
                }
            });
            let place = format!("{}+{:#x}", fit(&site.object, 24), site.offset);
            let instruction = fit(&format!("{}{when}", site.instruction), 40);
            let cost = time(site.typical_cost_ns.into());
            writeln!(
                out,
                "  {:<14}{place:<35}{instruction:<41}{cost:>8}",
                site.role
            )?;
            writeln!(out, "  {:<14}{}", "", site.why)?;
        }
        writeln!(out)?;
    }
    paragraph(
        out,
        "",
        "Offsets are into the files. Costs are typical of a virtual machine; a trace measures its own.",
    )
}
