//! Puts entries, exits and tail calls together into the cheapest safe plan for a function.

use std::{collections::VecDeque, rc::Rc};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    arch,
    bodies::Bodies,
    body::{Body, Refusal, Transfer},
    callee::{Callee, Reputation},
    closed::Closure,
    code::Code,
    entry,
    exit::Exits,
    goroutine::GoroutineRegister,
    inside,
    instruction::{Flow, Relative},
    policy::Policy,
    probe::{Position, Probe, Role, Tally, Why},
};
use crate::resolve::{Entry, EntryKind, Function};

/// The most functions that one function's tail calls may lead to.
const MAX_TAIL_TARGETS: usize = 256;

/// The most instructions that are searched for fiber switches: a few milliseconds' worth.
const SWITCHER_SEARCH: usize = 10_000;

/// The probes for one function.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// Every role that it needs, the entries first.
    pub probes: Vec<Probe>,
    /// The typical cost of a call that takes its dearest exit, in nanoseconds.
    pub typical_cost: u32,
}

impl Plan {
    /// Whether a fiber switch can happen inside its calls.
    pub fn can_yield(&self) -> bool {
        self.probes.iter().any(|probe| probe.role == Role::Entry)
    }
}

/// The ways out of one body. They are the same for every function that reaches it.
struct WaysOut {
    probes: Vec<Probe>,
    /// The bodies that its tail calls hand over to.
    targets: Vec<u64>,
}

/// Plans the functions of one process.
pub struct Planner<'a> {
    bodies: Bodies<'a>,
    closure: Closure,
    goroutine: GoroutineRegister,
    policy: Policy,
    arrivals: FxHashMap<u64, Result<Position, Refusal>>,
}

impl<'a> Planner<'a> {
    /// `functions` are all that will be traced together: one's plan can depend on another's entry.
    pub fn new<'f>(
        code: &'a dyn Code,
        policy: Policy,
        functions: impl IntoIterator<Item = &'f Function>,
    ) -> Self {
        let mut bodies = Bodies::new(code, policy.shadow_stack);
        functions
            .into_iter()
            .for_each(|function| bodies.introduce(function));
        Self {
            bodies,
            closure: Closure::default(),
            goroutine: GoroutineRegister::default(),
            policy,
            arrivals: FxHashMap::default(),
        }
    }

    /// The plan for a function with these entries.
    pub fn plan(&mut self, entries: &[Entry]) -> Result<Plan, Refusal> {
        let (bodies, repeats) = self.ways_in(entries)?;
        let mut plan = Plan::default();
        for body in &bodies {
            let by_return = repeats
                .is_empty()
                .then(|| self.by_return_probe(body))
                .flatten();
            // At equal cost, exit sites win: they leave the return address alone.
            let part = match (self.by_exit_sites(body), by_return) {
                (Ok(sites), Some(by_return)) if sites.typical_cost <= by_return.typical_cost => {
                    sites
                }
                (_, Some(by_return)) => by_return,
                (sites, None) => sites?,
            };
            plan.typical_cost = plan.typical_cost.max(part.typical_cost);
            plan.probes.extend(part.probes);
        }
        plan.probes.extend(probes_at(repeats, Role::Repeat));
        Ok(plan)
    }

    /// The sites around the callees of a function whose plan has no return probe.
    pub fn phases(&mut self, entries: &[Entry]) -> Result<Vec<Probe>, Refusal> {
        let (bodies, _) = self.ways_in(entries)?;
        Ok(bodies
            .iter()
            .flat_map(|body| inside::phases(self.bodies.code, body))
            .collect())
    }

    /// The sites that count each call of a function once.
    pub fn count(&mut self, entries: &[Entry], tally: Tally) -> Result<Vec<Probe>, Refusal> {
        let (bodies, mut repeats) = self.ways_in(entries)?;
        let mut probes = Vec::new();
        for body in bodies {
            let at = if tally.size.is_empty() {
                self.arrival(body.entry())
            } else {
                inside::before_arguments(&body)
            };
            probes.push(Probe {
                role: Role::Count(tally),
                at: at?,
            });
            for &edge in &body.nodes[0].sources {
                repeats.extend(Exits::of(&body).for_jump(edge)?);
            }
        }
        probes.extend(probes_at(repeats, Role::Counted));
        Ok(probes)
    }

    /// The sites that keep a call from the function at `address` to any of `counted` out of the count.
    pub fn uncount(&mut self, address: u64, counted: &[u64]) -> Result<Vec<Probe>, Refusal> {
        let body = self.bodies.at(address)?;
        let is_counted = |it: &&Transfer| {
            it.callee
                .address
                .is_some_and(|callee| counted.contains(&callee))
        };
        let repeats = repeats(
            &body,
            body.tail_calls.iter().filter(is_counted),
            body.calls.iter().filter(is_counted),
        )?;
        Ok(probes_at(repeats, Role::Counted).collect())
    }

    /// What the function at `address` calls, and what it jumps to.
    pub fn callees(&mut self, address: u64) -> [Vec<u64>; 2] {
        let Ok(body) = self.bodies.at(address) else {
            return Default::default();
        };
        [&body.calls, &body.tail_calls]
            .map(|all| all.iter().filter_map(|it| it.callee.address).collect())
    }

    /// The bodies in which a function's calls begin, and the sites that lead from one to another.
    fn ways_in(&mut self, entries: &[Entry]) -> Result<(Vec<Rc<Body>>, Vec<Position>), Refusal> {
        let own = |transfer: &Transfer| {
            entries
                .iter()
                .find(|entry| Some(entry.address) == transfer.callee.address)
        };
        let (mut bodies, mut between) = (Vec::new(), Vec::new());
        for entry in entries {
            let body = self.bodies.at(entry.address)?;
            let only_forwards = body.returns().next().is_none()
                && body.calls.is_empty()
                && matches!(&body.tail_calls[..], [tail] if own(tail).is_some());
            if entry.kind == EntryKind::Thunk && only_forwards {
                continue;
            }
            // A call from one clone to another is recursion. One to a part, or from a thunk, is not.
            let continues = |callee: &Entry| {
                callee.kind == EntryKind::Part && callee.address != entry.address
                    || entry.kind == EntryKind::Thunk
            };
            let calls = body
                .calls
                .iter()
                .filter(|call| own(call).is_some_and(continues));
            between.extend(repeats(
                &body,
                body.tail_calls.iter().filter(|tail| own(tail).is_some()),
                calls,
            )?);
            bodies.push(body);
        }
        Ok((bodies, between))
    }

    /// A probe that only notes that the function at `address` has been called.
    pub fn marker(&mut self, address: u64, role: Role) -> Result<Probe, Refusal> {
        Ok(Probe {
            role,
            at: self.arrival(address)?,
        })
    }

    /// The functions near `entries` in the call graph that exchange the stack pointer, as every
    /// fiber library's hand-written core does.
    pub fn stack_switchers(&mut self, entries: impl IntoIterator<Item = u64>) -> Vec<u64> {
        let mut queue: VecDeque<u64> = entries.into_iter().collect();
        let mut seen: FxHashSet<u64> = queue.iter().copied().collect();
        let (mut found, mut searched) = (Vec::new(), 0);
        while let Some(address) = queue.pop_front().filter(|_| searched < SWITCHER_SEARCH) {
            let Ok(body) = self.bodies.at(address) else {
                continue;
            };
            searched += body.nodes.len();
            found.extend(body.exchanges_stacks().then_some(address));
            let callees = body
                .calls
                .iter()
                .chain(&body.tail_calls)
                .filter(|it| it.callee.may_return());
            queue.extend(
                callees
                    .filter_map(|it| it.callee.address)
                    .filter(|&it| seen.insert(it)),
            );
        }
        found
    }

    fn arrival(&mut self, address: u64) -> Result<Position, Refusal> {
        let bodies = &mut self.bodies;
        *self.arrivals.entry(address).or_insert_with(|| {
            let body = bodies.at(address)?;
            entry::choose(bodies.code, &body, false)
        })
    }

    fn is_closed(&mut self, callee: Callee) -> bool {
        arch::WANTS_RETURN_PROBES
            && self.policy.return_probes
            && self.closure.contains(&mut self.bodies, callee)
    }

    fn by_return_probe(&mut self, body: &Body) -> Option<Plan> {
        // A loop back to the entry would pile up return probes.
        let itself = Callee::traced(self.bodies.code, body.entry());
        if !body.nodes[0].sources.is_empty() || !self.is_closed(itself) {
            return None;
        }
        let at = entry::choose(self.bodies.code, body, true).ok()?;
        let probe = Probe {
            role: Role::EntryAndReturn,
            at,
        };
        Some(Plan {
            probes: vec![probe],
            typical_cost: probe.typical_cost(),
        })
    }

    fn by_exit_sites(&mut self, body: &Rc<Body>) -> Result<Plan, Refusal> {
        let mut plan = Plan::default();
        // Each body that is reached, with the cost of getting there.
        let mut reached = vec![(body.entry(), 0)];
        let mut done = 0;
        while let Some(&(address, cost)) = reached.get(done) {
            let arrival = self.marker(
                address,
                if done == 0 {
                    Role::Entry
                } else {
                    Role::Arrival
                },
            )?;
            let ways_out = self.ways_out(address)?;
            let dearest = |tail_calls: bool| {
                let probes = ways_out.probes.iter();
                let probes = probes.filter(|probe| !tail_calls || probe.role == Role::TailCall);
                // One trap serves every role at its address.
                let probes = probes.filter(|probe| probe.at.address != arrival.at.address);
                cost + arrival.typical_cost() + probes.map(Probe::typical_cost).max().unwrap_or(0)
            };
            plan.typical_cost = plan.typical_cost.max(dearest(false));
            for &target in &ways_out.targets {
                if !reached.iter().any(|&(known, _)| known == target) {
                    reached.push((target, dearest(true)));
                }
            }
            if reached.len() > MAX_TAIL_TARGETS {
                return Err(Refusal::TooLarge);
            }
            plan.probes.push(arrival);
            // Only the function's own entry could take a loop for a new call.
            let is_needed = |probe: &Probe| done == 0 || probe.role != Role::Repeat;
            plan.probes
                .extend(ways_out.probes.into_iter().filter(is_needed));
            done += 1;
        }
        Ok(plan)
    }

    fn ways_out(&mut self, address: u64) -> Result<WaysOut, Refusal> {
        let body = self.bodies.at(address)?;
        let mut exits = Exits::of(&body);
        let mut ways = WaysOut {
            probes: Vec::new(),
            targets: Vec::new(),
        };
        let mut add = |role, cut| ways.probes.extend(probes_at(cut, role));
        for index in body.returns() {
            add(Role::Exit, exits.for_return(index)?);
        }
        for &edge in &body.nodes[0].sources {
            let cut = exits.for_jump(edge)?;
            add(Role::TailCall, cut.clone());
            add(Role::Repeat, cut);
        }
        for tail in body
            .tail_calls
            .iter()
            .filter(|tail| tail.callee.may_return())
        {
            let node = &body.nodes[tail.edge.from];
            // Where the stack pointer is a guess, a jump may lead to a mere part of a function.
            let leads_to_function = !body.is_inconsistent && !body.is_opaque
                || tail.callee.reputation == Reputation::SelfContained;
            let is_plain_jump = matches!(node.instruction.flow, Flow::Jump(_))
                && node.pointers.at_slot()
                && leads_to_function;
            let why = if node.instruction.is_emulated() {
                Why::Emulated
            } else {
                Why::NoEmulatedExit
            };
            if is_plain_jump
                && self.is_closed(tail.callee)
                && let Some(at) = Position::new(&node.instruction, None, Relative::STACK, 0, why)
            {
                add(Role::TailCallAndReturn, vec![at]);
            } else if let Some(target) = tail
                .callee
                .address
                .filter(|&to| self.can_follow(address, to))
            {
                add(Role::TailCall, exits.for_jump(tail.edge)?);
                ways.targets.push(target);
            } else {
                add(Role::Unfollowed, exits.for_jump(tail.edge)?);
            }
        }
        Ok(ways)
    }

    /// Whether the body at `address` counts slots as the one at `from` does, and has a site at its start
    /// and at each of its ways out.
    fn can_follow(&mut self, from: u64, address: u64) -> bool {
        let code = self.bodies.code;
        self.goroutine.holds(code, from) == self.goroutine.holds(code, address)
            && self.arrival(address).is_ok()
            && self.bodies.at(address).is_ok_and(|body| {
                let mut exits = Exits::of(&body);
                let jumps = body
                    .tail_calls
                    .iter()
                    .map(|tail| &tail.edge)
                    .chain(&body.nodes[0].sources);
                body.returns().all(|index| exits.for_return(index).is_ok())
                    && jumps.into_iter().all(|&edge| exits.for_jump(edge).is_ok())
            })
    }
}

fn probes_at(sites: Vec<Position>, role: Role) -> impl Iterator<Item = Probe> {
    sites.into_iter().map(move |at| Probe { role, at })
}

/// The sites that mark some of a body's jumps and calls as beginning no new call.
fn repeats<'t>(
    body: &Body,
    jumps: impl Iterator<Item = &'t Transfer>,
    calls: impl Iterator<Item = &'t Transfer>,
) -> Result<Vec<Position>, Refusal> {
    let mut sites = Vec::new();
    for jump in jumps {
        sites.extend(Exits::of(body).for_jump(jump.edge)?);
    }
    for call in calls {
        let slot = Relative::STACK.plus(arch::PUSHED_BY_CALL);
        let at = Position::new(
            &body.nodes[call.edge.from].instruction,
            None,
            slot,
            0,
            Why::Emulated,
        );
        sites.push(at.ok_or(Refusal::NoExitSite)?);
    }
    Ok(sites)
}
