//! Finds the named functions in each process, plans them and gives them ids.

use std::{collections::HashMap, sync::Arc};

use anyhow::{Result, bail, ensure};

use super::fibers;
use crate::{
    attach::FIRST_SPECIMEN,
    collect::FunctionInfo,
    plan::{Plan, Planner, Policy, Probe, Role, Why},
    report::printable,
    resolve::{Function, Image, ObjectId, Objects, Pattern},
    target::Process,
};

/// The user of the sites that see libraries load. They are always on.
pub const LOADER: u16 = 0;
/// The user of the sites that see fibers switch. The budget treats it as a function.
pub const SWITCHES: u16 = 1;
const FIRST_FUNCTION: u16 = 2;
/// The most functions in one trace.
const MAX_FUNCTIONS: usize = 16_000;
const _: () = assert!(MAX_FUNCTIONS + FIRST_FUNCTION as usize <= FIRST_SPECIMEN as usize);

/// The function that the dynamic loader calls around each change, for debuggers to stop at.
const LOADER_HOOK: &str = "_dl_debug_state";

/// The probes for one process as it stands.
pub struct Layout {
    /// Its objects.
    pub image: Image,
    /// Its functions by id. A refused one has an empty plan.
    pub functions: Vec<(u16, FunctionInfo, Plan)>,
    /// The sites of [`LOADER`] and [`SWITCHES`].
    pub markers: Vec<(u16, Probe)>,
    /// It switches fibers at a place that cannot be probed.
    pub hides_switches: bool,
}

impl Layout {
    /// Each probe, with its user.
    pub fn probes(&self) -> impl Iterator<Item = (u16, &Probe)> {
        let functions = self
            .functions
            .iter()
            .flat_map(|(id, _, plan)| plan.probes.iter().map(|it| (*id, it)));
        functions.chain(self.markers.iter().map(|(id, probe)| (*id, probe)))
    }
}

/// The functions of one trace.
pub struct Catalog {
    /// Each pattern, and whether it has matched anything.
    patterns: Vec<(Pattern, bool)>,
    objects: Objects,
    ids: HashMap<(ObjectId, u64), u16>,
}

impl Catalog {
    /// A catalog of whatever `patterns` match.
    pub fn new(patterns: &[Pattern]) -> Self {
        let patterns = patterns
            .iter()
            .map(|pattern| (pattern.clone(), false))
            .collect();
        Self {
            patterns,
            objects: Objects::default(),
            ids: HashMap::new(),
        }
    }

    /// What a process has loaded now.
    pub fn image(&mut self, process: &Arc<Process>) -> Result<Image> {
        Image::of(process, &mut self.objects)
    }

    /// Plans a process. One that is `starting` has not yet run its own code.
    pub fn lay_out(&mut self, process: &Process, image: Image, starting: bool) -> Result<Layout> {
        let found = if image.is_loading() && starting {
            Vec::new()
        } else {
            self.find(&image)?
        };
        let policy = Policy::of(process, &image, starting)?;
        let mut planner = Planner::new(&image, policy, found.iter().map(|(_, function)| function));
        let mut functions = Vec::new();
        let mut yielding = Vec::new();
        for (id, function) in &found {
            let plan = planner
                .plan(&function.entries)
                .map_err(|refusal| refusal.to_string());
            let plan = plan.and_then(|plan| unchanged(process, &image, plan));
            let info = describe(function, &plan);
            let plan = plan.unwrap_or_default();
            yielding.extend(
                function
                    .entries
                    .iter()
                    .filter(|_| plan.can_yield())
                    .map(|entry| entry.address),
            );
            functions.push((*id, info, plan));
        }

        let (mut markers, mut hides_switches) = (Vec::new(), false);
        for address in fibers::switchers(&image, &mut planner, yielding) {
            match planner.marker(address, Role::Switch) {
                Ok(probe) => markers.push((SWITCHES, probe)),
                Err(_) => hides_switches = true,
            }
        }
        if starting || image.uses("dlopen") {
            let hooks = image.definitions(LOADER_HOOK).into_iter();
            markers.extend(
                hooks.filter_map(|hook| Some((LOADER, planner.marker(hook, Role::Loader).ok()?))),
            );
        }
        drop(planner);
        Ok(Layout {
            image,
            functions,
            markers,
            hides_switches,
        })
    }

    fn find(&mut self, image: &Image) -> Result<Vec<(u16, Function)>> {
        let mut found = HashMap::new();
        for (pattern, matched) in &mut self.patterns {
            for function in image.find(pattern) {
                *matched = true;
                found
                    .entry((function.object.id(), function.offset))
                    .or_insert(function);
            }
        }
        let total = self.ids.len()
            + found
                .keys()
                .filter(|key| !self.ids.contains_key(key))
                .count();
        ensure!(
            total <= MAX_FUNCTIONS,
            "these names match {total} functions, and a trace takes {MAX_FUNCTIONS}; narrow them, as with OBJECT:NAME",
        );
        let mut found: Vec<_> = found.into_iter().collect();
        found.sort_unstable_by_key(|(key, _)| *key);
        let with_id = |(key, function)| {
            let next = FIRST_FUNCTION + self.ids.len() as u16;
            (*self.ids.entry(key).or_insert(next), function)
        };
        Ok(found.into_iter().map(with_id).collect())
    }

    /// The patterns that have matched nothing so far.
    pub fn unmatched(&self) -> impl Iterator<Item = &Pattern> {
        self.patterns
            .iter()
            .filter(|(_, matched)| !matched)
            .map(|(pattern, _)| pattern)
    }

    /// Fails if a pattern has matched nothing, with the nearest names in `image`.
    pub fn require_matches(&self, image: &Image) -> Result<()> {
        let Some(pattern) = self.unmatched().next() else {
            return Ok(());
        };
        let program = image
            .objects()
            .next()
            .map_or("the target", |object| object.name());
        let nearest: String = image
            .nearest(pattern)
            .iter()
            .map(|name| format!("\n  {}", printable(name)))
            .collect();
        let hint = if nearest.is_empty() {
            "; if it is stripped, install its debug symbols"
        } else {
            "; the nearest names are:"
        };
        bail!(
            "no function in {} or its libraries is called `{pattern}`{hint}{nearest}",
            printable(program)
        )
    }
}

/// Fails if there are functions and none of them can be traced.
pub fn require_probes<'a>(layouts: impl IntoIterator<Item = &'a Layout>) -> Result<()> {
    let mut all = layouts
        .into_iter()
        .flat_map(|layout| &layout.functions)
        .map(|(_, info, _)| info)
        .peekable();
    match all.peek().copied() {
        Some(FunctionInfo {
            name,
            refused: Some(reason),
            ..
        }) if all.all(|info| info.refused.is_some()) => {
            bail!(
                "{} cannot be traced safely: {reason}; trace a caller instead",
                printable(name)
            )
        }
        _ => Ok(()),
    }
}

/// The kernel runs the file's instruction in place of a probe, whatever was in memory there.
fn unchanged(process: &Process, image: &Image, plan: Plan) -> Result<Plan, String> {
    if plan
        .probes
        .iter()
        .all(|probe| probe.at.is_intact(image, process))
    {
        Ok(plan)
    } else {
        Err("its code in memory differs from its file, as after a live patch".into())
    }
}

fn describe(function: &Function, plan: &Result<Plan, String>) -> FunctionInfo {
    let late_entry = plan
        .iter()
        .flat_map(|plan| &plan.probes)
        .any(|probe| probe.at.why == Why::FirstAccepted);
    let note = "The kernel cannot probe its first instructions, so the figures leave them out.";
    FunctionInfo {
        name: function.name.clone(),
        signature: function.signature.clone(),
        symbol: function.symbol.clone(),
        object: function.object.name().into(),
        offset: function.offset,
        refused: plan.as_ref().err().cloned(),
        notes: late_entry.then(|| note.into()).into_iter().collect(),
    }
}
