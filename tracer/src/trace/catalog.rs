//! Finds the named functions in each process, plans them and gives them ids.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use anyhow::{Result, bail, ensure};

use super::{absence, fibers, inside::Inside};
use crate::{
    attach::FIRST_SPECIMEN,
    collect::FunctionInfo,
    plan::{Plan, Planner, Policy, Probe, Role, Why},
    report::printable,
    resolve::{DebugSearch, Function, Image, ObjectId, Objects, Pattern},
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
    pub image: Arc<Image>,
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

/// Which functions to trace, and where to look for their names.
#[derive(Clone, Debug, Default)]
pub struct Names {
    /// Whatever these match is traced.
    pub wanted: Vec<Pattern>,
    /// Unless one of these does too.
    pub excluded: Vec<Pattern>,
    /// Where the symbols of stripped objects are.
    pub debug: DebugSearch,
    /// What to look at inside the calls.
    pub inside: Inside,
    /// Whether stacks are unwound, which a return probe would cut short.
    pub unwinds: bool,
}

impl Names {
    /// For each wanted pattern, the functions that it matches and that are not excluded.
    pub fn find(&self, image: &Image) -> Vec<Vec<Function>> {
        let all = |patterns: &[Pattern]| image.find_all(&Vec::from_iter(patterns));
        let excluded: HashSet<_> = all(&self.excluded).iter().flatten().map(identity).collect();
        let mut found = all(&self.wanted);
        found
            .iter_mut()
            .for_each(|functions| functions.retain(|it| !excluded.contains(&identity(it))));
        found
    }
}

fn identity(function: &Function) -> (ObjectId, u64) {
    (function.object.id(), function.offset)
}

/// The functions of one trace.
pub struct Catalog {
    names: Names,
    /// The ids of each wanted pattern's functions.
    matches: Vec<BTreeSet<u16>>,
    objects: Objects,
    ids: HashMap<(ObjectId, u64), u16>,
}

impl Catalog {
    pub fn new(names: &Names) -> Self {
        Self {
            names: names.clone(),
            matches: vec![BTreeSet::new(); names.wanted.len()],
            objects: Objects::new(names.debug.clone()),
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
        let inside = &self.names.inside;
        let mut policy = Policy::of(process, &image, starting)?;
        // Phases find their call by its slot, which a call under a return probe keeps to itself.
        policy.return_probes &= !inside.callees && !self.names.unwinds;
        let mut planner = Planner::new(&image, policy, found.iter().map(|(_, function)| function));
        let tallies = if found.is_empty() {
            Vec::new()
        } else {
            inside.plan_tallies(&image, &mut planner)?
        };
        let (mut functions, mut yielding) = (Vec::new(), Vec::new());
        for (id, function) in &found {
            let plan = plan_with_inside(&mut planner, function, inside, &tallies)
                .and_then(|plan| unchanged(process, &image, plan));
            let info = describe(&image, function, &plan);
            let plan = plan.unwrap_or_default();
            if plan.can_yield() {
                yielding.extend(function.entries.iter().map(|entry| entry.address));
            }
            functions.push((*id, info, plan));
        }

        let (mut markers, hides_switches) = switch_markers(&image, &mut planner, yielding);
        if starting || image.uses("dlopen") {
            markers.extend(loader_markers(&image, &mut planner));
        }
        drop(planner);
        // A search reads every symbol table, and a running trace needs none of them.
        image.objects().for_each(|object| object.release_pages());
        Ok(Layout {
            image: Arc::new(image),
            functions,
            markers,
            hides_switches,
        })
    }

    fn find(&mut self, image: &Image) -> Result<Vec<(u16, Function)>> {
        let by_pattern = self.names.find(image);
        let found: BTreeMap<_, _> = by_pattern
            .iter()
            .flatten()
            .rev()
            .map(|it| (identity(it), it))
            .collect();
        let total = self.ids.len()
            + found
                .keys()
                .filter(|key| !self.ids.contains_key(key))
                .count();
        ensure!(
            total <= MAX_FUNCTIONS,
            "these names match {total} functions, and a trace takes {MAX_FUNCTIONS}; narrow them with OBJECT:NAME or --exclude",
        );
        let with_id = |(key, function): (_, &Function)| {
            let next = FIRST_FUNCTION + self.ids.len() as u16;
            (*self.ids.entry(key).or_insert(next), function.clone())
        };
        let found = found.into_iter().map(with_id).collect();
        for (ids, functions) in self.matches.iter_mut().zip(&by_pattern) {
            ids.extend(functions.iter().map(|it| self.ids[&identity(it)]));
        }
        Ok(found)
    }

    /// Each pattern, with the ids of its functions.
    pub fn matches(&self) -> impl Iterator<Item = (&Pattern, &BTreeSet<u16>)> {
        self.names.wanted.iter().zip(&self.matches)
    }

    /// The patterns that have matched nothing so far.
    pub fn unmatched(&self) -> impl Iterator<Item = &Pattern> {
        self.matches()
            .filter(|(_, ids)| ids.is_empty())
            .map(|(pattern, _)| pattern)
    }

    /// Fails if a pattern has matched nothing, with the reason as far as `image` tells it.
    pub fn require_matches(&self, image: &Image) -> Result<()> {
        self.unmatched()
            .next()
            .map_or(Ok(()), |pattern| Err(absence::explain(image, pattern)))
    }

    /// The same, but a pattern may name a library that the process has yet to load.
    pub fn require_matches_or_wait(&self, image: &Image) -> Result<()> {
        for pattern in self.unmatched() {
            if image.has_object_for(pattern) || !image.uses("dlopen") {
                return Err(absence::explain(image, pattern));
            }
            log::warn!("`{pattern}` names a library that is not loaded; waiting for it");
        }
        Ok(())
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

/// A function's plan, with the sites that look inside its calls.
fn plan_with_inside(
    planner: &mut Planner,
    function: &Function,
    inside: &Inside,
    tallies: &[Probe],
) -> Result<Plan, String> {
    let mut plan = planner
        .plan(&function.entries)
        .map_err(|it| it.to_string())?;
    if inside.callees {
        let phases = planner.phases(&function.entries);
        plan.probes.extend(phases.map_err(|it| it.to_string())?);
    }
    // Each function needs them all, so the budget takes them off only with the last.
    plan.probes.extend(tallies);
    Ok(plan)
}

/// The sites of [`SWITCHES`] for the entries that can yield, and whether any had to be left out.
fn switch_markers(
    image: &Image,
    planner: &mut Planner,
    yielding: Vec<u64>,
) -> (Vec<(u16, Probe)>, bool) {
    let switchers = fibers::switchers(image, planner, yielding);
    let marker = |&address: &u64| Some((SWITCHES, planner.marker(address, Role::Switch).ok()?));
    let markers: Vec<_> = switchers.iter().filter_map(marker).collect();
    let is_incomplete = markers.len() < switchers.len();
    (markers, is_incomplete)
}

fn loader_markers(image: &Image, planner: &mut Planner) -> Vec<(u16, Probe)> {
    let marker = |hook| Some((LOADER, planner.marker(hook, Role::Loader).ok()?));
    let hooks = image.definitions(LOADER_HOOK);
    hooks.into_iter().filter_map(marker).collect()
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

/// What a report says of a function.
pub fn describe(image: &Image, function: &Function, plan: &Result<Plan, String>) -> FunctionInfo {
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
        build_id: function.object.build_id(),
        offset: function.offset,
        inlined_into: Vec::new(),
        interposed_by: image.interposer(function).map(|it| it.name().into()),
        refused: plan.as_ref().err().cloned(),
        notes: late_entry.then(|| note.into()).into_iter().collect(),
    }
}
