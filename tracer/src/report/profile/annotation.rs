//! Spreads a function's samples over its instructions.

use indexmap::IndexMap;
use serde::Serialize;

use super::shown;
use crate::collect::{
    Collector,
    profile::{Instruction, Location, Symbol},
};

/// One contiguous piece of a function. Shares are of the samples in it and its callees.
#[derive(Debug, Serialize)]
pub struct Annotation {
    /// Qualified, without parameters.
    pub name: String,
    /// The name of its file.
    pub object: String,
    /// Its place in that file.
    pub offset: u64,
    /// The samples in it and its callees.
    pub samples: u64,
    /// In order.
    pub instructions: Vec<Annotated>,
}

/// An instruction and its part.
#[derive(Debug, Serialize)]
pub struct Annotated {
    /// Which.
    #[serde(flatten)]
    pub instruction: Instruction,
    /// The share at it, and in what it called.
    pub children: f64,
    /// The share at it alone.
    #[serde(rename = "self")]
    pub own: f64,
}

impl Annotation {
    /// The functions that the traces' view asks for, and a note for each name that has none.
    pub fn all(collectors: &[&Collector]) -> (Vec<Self>, Vec<String>) {
        let mut all = IndexMap::<_, Self>::new();
        let asked = collectors.first().map_or(&[][..], |it| &it.view.annotate);
        let mut unmet = Vec::from_iter(asked);
        for collector in collectors.iter().filter(|_| !asked.is_empty()) {
            let (profile, mut places) = (&collector.profile, IndexMap::new());
            for (&id, code) in &profile.code {
                let Some(symbol) = profile.known.symbols.get(id as usize) else {
                    continue;
                };
                if asked
                    .iter()
                    .any(|it| it.names(&symbol.object, &symbol.symbol))
                {
                    unmet.retain(|it| !it.names(&symbol.object, &symbol.symbol));
                    let layout = Vec::from_iter(code.iter().map(|it| it.offset));
                    let entry = all.entry((&symbol.symbol, &symbol.object, symbol.offset, layout));
                    places.insert(id, entry.index());
                    entry.or_insert_with(|| Self::blank(symbol, code));
                }
            }
            for (stack, weight) in shown(collector) {
                let mut seen = Vec::new();
                for (depth, (_, Location(id, offset), _)) in
                    profile.locations(stack).into_iter().rev().enumerate()
                {
                    let Some(&place) = places.get(&id).filter(|it| !seen.contains(*it)) else {
                        continue;
                    };
                    seen.push(place);
                    all[place].samples += weight.samples as u64;
                    let code = &mut all[place].instructions;
                    let after = code.partition_point(|it| it.instruction.offset <= offset);
                    if let Some(annotated) = code[..after].last_mut() {
                        annotated.children += weight.events;
                        annotated.own += if depth == 0 { weight.events } else { 0.0 };
                    }
                }
            }
        }
        let mut all = Vec::from_iter(all.into_values().map(Self::in_shares));
        all.sort_by_key(|it| std::cmp::Reverse(it.samples));
        let note = |name| {
            format!(
                "Nothing to annotate for `{name}`: it has no samples, is inlined, or its instructions were \
                 not kept. A recording has those of its hottest functions, and of any that --annotate named."
            )
        };
        (all, unmet.into_iter().map(note).collect())
    }

    fn blank(symbol: &Symbol, code: &[Instruction]) -> Self {
        let blank = |it: &Instruction| Annotated {
            instruction: it.clone(),
            children: 0.0,
            own: 0.0,
        };
        Self {
            name: symbol.name.clone(),
            object: symbol.object.clone(),
            offset: symbol.offset,
            samples: 0,
            instructions: code.iter().map(blank).collect(),
        }
    }

    fn in_shares(mut self) -> Self {
        let total = self
            .instructions
            .iter()
            .map(|it| it.children)
            .sum::<f64>()
            .max(1.0);
        for it in &mut self.instructions {
            (it.children, it.own) = (it.children / total, it.own / total);
        }
        self
    }
}
