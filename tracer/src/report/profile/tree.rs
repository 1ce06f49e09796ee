//! Adds stacks up to a call tree.

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};
use serde::Serialize;

use super::Hot;
use crate::collect::profile::{Frame, Weight};

/// Smaller nodes are left out, unless the slow or the typical calls have more in them.
const LEAST_SHARE: f64 = 0.0005;

/// Of all samples, of those in typical calls, and of those in slow ones.
type Weights = [Weight; 3];

/// A source function on one path from the root.
#[derive(Clone, Debug, Serialize)]
pub struct Node {
    /// The number of its callers in the tree.
    pub depth: usize,
    /// Qualified, without parameters.
    pub name: String,
    /// Whether the compiler copied it into its caller.
    pub inlined: bool,
    /// The share of the samples in it and its callees.
    pub children: f64,
    /// The share in its own code.
    #[serde(rename = "self")]
    pub own: f64,
    /// As `children`, among the samples of the typical calls.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub typical: Option<f64>,
    /// The same for the slowest 1%.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slow: Option<f64>,
}

impl Node {
    /// Its largest share.
    pub(super) fn prominence(&self) -> f64 {
        [self.typical, self.slow]
            .into_iter()
            .flatten()
            .fold(self.children, f64::max)
    }
}

#[derive(Default)]
struct Sums {
    weights: Weights,
    own: f64,
}

/// The events in one source function, on whatever path.
#[derive(Default)]
struct Heat {
    with_callees: f64,
    own: f64,
    /// The number of the last stack that it was in.
    last_stack: usize,
}

#[derive(Default)]
pub struct Tree<'a> {
    totals: Weights,
    /// By the caller's place here, the name, and whether it is inlined.
    nodes: IndexMap<(Option<usize>, &'a str, bool), Sums, FxBuildHasher>,
    functions: FxHashMap<&'a str, Heat>,
    stacks: usize,
}

fn add(sums: &mut Weights, weights: Weights) {
    sums.iter_mut()
        .zip(weights)
        .for_each(|(sum, it)| *sum += it);
}

impl<'a> Tree<'a> {
    pub fn add(&mut self, frames: &[Frame<'a>], weights: Weights) {
        add(&mut self.totals, weights);
        self.stacks += 1;
        let (mut caller, events) = (None, weights[0].events);
        for (depth, frame) in frames.iter().enumerate() {
            let own = if depth + 1 == frames.len() {
                events
            } else {
                0.0
            };
            let entry = self.nodes.entry((caller, frame.name, frame.is_inlined));
            caller = Some(entry.index());
            let sums = entry.or_default();
            add(&mut sums.weights, weights);
            sums.own += own;
            let function = self.functions.entry(frame.name).or_default();
            function.own += own;
            // A recursive function counts once.
            if std::mem::replace(&mut function.last_stack, self.stacks) != self.stacks {
                function.with_callees += events;
            }
        }
    }

    pub fn totals(&self) -> Weights {
        self.totals
    }

    fn share(&self, events: f64, kind: usize) -> f64 {
        events / self.totals[kind].events.max(f64::MIN_POSITIVE)
    }

    pub fn nodes(&self, is_contrasted: bool) -> Vec<Node> {
        let mut callees = FxHashMap::<_, Vec<_>>::default();
        for (place, (&(caller, name, inlined), sums)) in self.nodes.iter().enumerate() {
            let [children, typical, slow] =
                std::array::from_fn(|it| self.share(sums.weights[it].events, it));
            let node = Node {
                depth: 0,
                name: String::new(),
                inlined,
                children,
                own: self.share(sums.own, 0),
                typical: is_contrasted.then_some(typical),
                slow: is_contrasted.then_some(slow),
            };
            if node.prominence() >= LEAST_SHARE {
                callees.entry(caller).or_default().push((
                    place,
                    Node {
                        name: name.into(),
                        ..node
                    },
                ));
            }
        }
        let mut smallest_first = |caller, depth| {
            let mut nodes = callees.remove(&caller).unwrap_or_default();
            nodes.sort_by(|(_, a), (_, b)| {
                a.children.total_cmp(&b.children).then(b.name.cmp(&a.name))
            });
            nodes
                .into_iter()
                .map(move |(place, node)| (place, Node { depth, ..node }))
        };
        let (mut nodes, mut waiting) = (Vec::new(), Vec::from_iter(smallest_first(None, 0)));
        while let Some((place, node)) = waiting.pop() {
            waiting.extend(smallest_first(Some(place), node.depth + 1));
            nodes.push(node);
        }
        nodes
    }

    pub fn hottest(&self) -> Vec<Hot> {
        let all = self.functions.iter().map(|(&name, heat)| Hot {
            name: name.into(),
            children: self.share(heat.with_callees, 0),
            own: self.share(heat.own, 0),
        });
        let mut all = Vec::from_iter(all.filter(|it| it.children >= LEAST_SHARE));
        all.sort_by(|a, b| b.own.total_cmp(&a.own).then(a.name.cmp(&b.name)));
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_recursive_function_has_a_node_for_each_depth_and_counts_once() {
        let mut tree = Tree::default();
        for (stack, events) in [("a c", 1.0), ("a b a", 2.0), ("a b", 1.0)] {
            let frame = |name| Frame {
                name,
                is_inlined: false,
                file: "",
                line: 0,
            };
            let weight = Weight {
                samples: 1.0,
                events,
            };
            tree.add(&Vec::from_iter(stack.split(' ').map(frame)), [weight; 3]);
        }
        let nodes = tree.nodes(false);
        assert_eq!(
            Vec::from_iter(
                nodes
                    .iter()
                    .map(|it| (it.depth, &*it.name, it.children, it.own))
            ),
            [
                (0, "a", 1.0, 0.0),
                (1, "b", 0.75, 0.25),
                (2, "a", 0.5, 0.5),
                (1, "c", 0.25, 0.25)
            ]
        );
        let hottest = &tree.hottest()[0];
        assert_eq!(
            (&*hottest.name, hottest.children, hottest.own),
            ("a", 1.0, 0.5)
        );
    }
}
