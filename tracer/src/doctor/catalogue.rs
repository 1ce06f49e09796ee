//! Tries every event that has a name, for `tracer list --events`.

use std::io::{self, Write};

use anyhow::Result;
use indexmap::IndexMap;
use serde::Serialize;

use crate::{
    attach::{Counters, preflight},
    metric::{BUILT_IN, Machine},
    report::{SCHEMA, paragraph, printable},
};

/// The named events, as `tracer list --events` prints them.
#[derive(Debug, Serialize)]
pub struct Catalogue {
    schema: u32,
    /// Those that count here.
    events: Vec<String>,
    /// The others, and why.
    unavailable: IndexMap<String, String>,
}

impl Catalogue {
    /// Tries each event as a trace would.
    pub fn make() -> Result<Self> {
        preflight::raise_descriptor_limit();
        let machine = Machine::this();
        let (mut events, mut unavailable) = (BUILT_IN.map(String::from).to_vec(), IndexMap::new());
        for name in machine.names() {
            let lack = match machine.events(&name) {
                Ok(events) => Counters::lacks(&events)?.pop(),
                Err(why) => Some(Some(why.root_cause().to_string())),
            };
            match lack {
                Some(Some(why)) => drop(unavailable.insert(name, why)),
                Some(None) => events.push(name),
                // A built-in metric.
                None => {}
            }
        }
        Ok(Self {
            schema: SCHEMA,
            events,
            unavailable,
        })
    }

    /// One line for each event that counts, and then the reasons for the rest.
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        for name in &self.events {
            writeln!(out, "{}", printable(name))?;
        }
        let mut by_reason = IndexMap::<_, Vec<&str>>::new();
        for (name, why) in &self.unavailable {
            by_reason.entry(why).or_default().push(name);
        }
        for (why, names) in by_reason {
            let which = match names[..] {
                [first, second, _, _, ..] => {
                    format!("{first}, {second} and {} more", names.len() - 2)
                }
                _ => names.join(", "),
            };
            writeln!(out)?;
            paragraph(out, "", &format!("Not here: {which}: {why}."))?;
        }
        Ok(())
    }
}
