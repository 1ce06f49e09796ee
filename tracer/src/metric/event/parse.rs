//! perf's syntax for a list of events.

use anyhow::{Context, Result, anyhow, bail, ensure};
use perf_event_open_sys::bindings as perf;

use super::{Encoding, Event, Generic, Machine, Source, generic, machine::Pmu};
use crate::metric::BUILT_IN;

/// Every letter that perf takes after a colon. They tell `typo:u` from a tracepoint.
const PERF_MODIFIERS: &str = "ukhpPGHSDIWebR";

impl Machine {
    /// Reads the value of one `-e`.
    pub fn events(&self, list: &str) -> Result<Vec<Event>> {
        let mut events = Vec::new();
        for item in items(list) {
            let (members, modifiers, group) = match item.strip_prefix('{') {
                None => (vec![item], "", None),
                Some(rest) => {
                    let group = rest.split_once('}');
                    let (members, after) = group
                        .filter(|(members, _)| !members.contains('{'))
                        .with_context(|| {
                            format!("bad group `{item}`; write `{{cycles,instructions}}:u`")
                        })?;
                    (items(members), after.trim_start_matches(':'), Some(item))
                }
            };
            for member in members.into_iter().filter(|it| !BUILT_IN.contains(it)) {
                let event = self.event(member, modifiers);
                events.push(Event {
                    group: group.map(String::from),
                    ..event.with_context(|| format!("bad event `{member}`"))?
                });
            }
        }
        Ok(events)
    }

    /// `shared` are the modifiers of its group.
    fn event(&self, text: &str, shared: &str) -> Result<Event> {
        let mut label = None;
        let (event, own) = if let Some(watched) = text.strip_prefix("mem:") {
            breakpoint(watched)?
        } else if let Some((unit, rest)) = text.split_once('/') {
            let (terms, own) = rest.split_once('/').context("it lacks the closing `/`")?;
            let mut terms: Vec<_> = terms.split(',').map(str::trim).collect();
            label = terms.iter().find_map(|term| term.strip_prefix("name="));
            terms.retain(|term| !term.is_empty() && !term.starts_with("name="));
            (self.with_terms(unit, &terms)?, own.trim_start_matches(':'))
        } else {
            self.plain(text)?
        };
        let modifiers = format!("{own}{shared}");
        if let Some(other) = modifiers.chars().find(|it| !matches!(it, 'u' | 'k')) {
            bail!("it has the modifier `{other}`; tracer takes `:u` (user) and `:k` (kernel)");
        }
        let added: String = shared.chars().filter(|&it| !own.contains(it)).collect();
        let name = match label.map(|it| it.trim_matches(['\'', '"'])) {
            Some(label) if label.is_empty() || BUILT_IN.contains(&label) => {
                bail!("it cannot be called `{label}`; choose another name")
            }
            Some(label) => label.into(),
            None if added.is_empty() || !own.is_empty() || text.ends_with(['/', ':']) => {
                format!("{text}{added}")
            }
            None => format!("{text}:{added}"),
        };
        let counts = |mode| modifiers.is_empty() || modifiers.contains(mode);
        Ok(Event {
            name,
            user: counts('u'),
            kernel: counts('k'),
            ..event
        })
    }

    /// Reads `NAME[:MODIFIERS]` or `SYSTEM:TRACEPOINT[:MODIFIERS]`.
    fn plain<'a>(&self, text: &'a str) -> Result<(Event, &'a str)> {
        let (name, rest) = text.split_once(':').unwrap_or((text, ""));
        if let Some(event) = self.named(name) {
            return Ok((event?, rest));
        }
        if rest.chars().all(|it| PERF_MODIFIERS.contains(it)) {
            let own = self.cores().flat_map(Pmu::event_names);
            let nearest = (generic::names().chain(own))
                .min_by_key(|known| strsim::damerau_levenshtein(known, name));
            bail!(
                "no event is called `{name}`; the nearest is `{}`, and `tracer list --events` shows all",
                nearest.unwrap_or_default()
            );
        }
        let (tracepoint, modifiers) = rest.split_once(':').unwrap_or((rest, ""));
        let id = self.tracepoint(name, tracepoint)?;
        let encoding = Encoding::new(perf::PERF_TYPE_TRACEPOINT, id);
        Ok((unnamed(Source::Kernel, vec![encoding], None), modifiers))
    }

    /// A generic event, a raw one, or one that sysfs names.
    fn named(&self, name: &str) -> Option<Result<Event>> {
        if let Some(event) = generic::find(name) {
            return Some(Ok(self.generic(event)));
        }
        let digits = name.strip_prefix("r0x").or(name.strip_prefix('r'));
        if let Some(code) = digits.and_then(|it| u64::from_str_radix(it, 16).ok()) {
            let cores: Vec<_> = self.cores().collect();
            let raw = Encoding::new(perf::PERF_TYPE_RAW, code);
            return Some(if cores.is_empty() {
                Ok(unnamed(Source::Core, vec![raw], None))
            } else {
                on_units(&cores, &[&format!("config={code}")])
            });
        }
        let mut units: Vec<_> = self
            .units
            .iter()
            .filter(|it| it.event(name).is_some())
            .collect();
        if units.iter().any(|unit| unit.is_core()) {
            units.retain(|unit| unit.is_core());
        }
        (!units.is_empty()).then(|| on_units(&units, &[name]))
    }

    /// On a hybrid CPU, the high half of `config` says which type of core is meant. Arm's driver
    /// refuses that before Linux 6.6, but finds the type by itself; so the plain form comes last.
    fn generic(&self, meaning @ (kind, config): Generic) -> Event {
        let plain = Encoding::new(kind, config);
        if kind == perf::PERF_TYPE_SOFTWARE {
            return unnamed(Source::Kernel, vec![plain], Some(meaning));
        }
        let is_hybrid = self.cores().count() > 1;
        let typed = self.cores().filter(|_| is_hybrid).map(|core| Encoding {
            cpus: core.cpus.clone(),
            ..Encoding::new(kind, u64::from(core.kind) << 32 | config)
        });
        unnamed(Source::Core, typed.chain([plain]).collect(), Some(meaning))
    }

    /// Reads `UNIT/TERMS/`, or `EVENT//` with nothing but a `name=` inside.
    fn with_terms(&self, name: &str, terms: &[&str]) -> Result<Event> {
        let units: Vec<_> = self.units.iter().filter(|it| it.answers_to(name)).collect();
        if !units.is_empty() {
            ensure!(
                !terms.is_empty(),
                "it names no event; write `{name}/event=0x3c/`"
            );
            return on_units(&units, terms);
        }
        let Some(event) = self.named(name) else {
            let units = self.units.iter().filter(|unit| !unit.is_uncore);
            let names: Vec<_> = units.map(|unit| unit.name.as_str()).collect();
            bail!(
                "this machine has no PMU called `{name}`; it has {}",
                names.join(", ")
            );
        };
        ensure!(terms.is_empty(), "`{name}` takes no term but `name=`");
        event
    }
}

/// One event on each of `units`, which is not empty, that knows the terms.
fn on_units(units: &[&Pmu], terms: &[&str]) -> Result<Event> {
    let first = units[0];
    ensure!(
        !first.is_uncore,
        "{} counts for a whole socket or device, so no call has a share in it; use `perf stat -a`",
        first.name
    );
    let encode = |unit: &Pmu| unit.encode(terms.iter().copied());
    let (meanings, encodings): (Vec<_>, Vec<_>) = (units.iter())
        .filter_map(|unit| encode(unit).ok().map(|it| (unit.meaning(&it), it)))
        .unzip();
    if encodings.is_empty() {
        encode(first)?;
    }
    let meaning = meanings.into_iter().reduce(|a, b| a.filter(|_| a == b));
    let source = match first.kind {
        _ if first.is_core() => Source::Core,
        perf::PERF_TYPE_SOFTWARE | perf::PERF_TYPE_TRACEPOINT => Source::Kernel,
        kind => Source::Other(kind),
    };
    Ok(unnamed(source, encodings, meaning.flatten()))
}

fn unnamed(source: Source, encodings: Vec<Encoding>, meaning: Option<Generic>) -> Event {
    Event {
        name: String::new(),
        source,
        user: true,
        kernel: true,
        group: None,
        encodings,
        meaning,
    }
}

/// Splits at the commas outside `{}` and `/…/`. The slash of `mem:ADDRESS/LENGTH` opens nothing.
fn items(list: &str) -> Vec<&str> {
    let (mut items, mut start) = (Vec::new(), 0);
    let (mut in_group, mut in_terms) = (false, false);
    for (at, character) in list.char_indices() {
        match character {
            '{' | '}' if !in_terms => in_group = character == '{',
            '/' if !in_group && !list[start..].trim_start().starts_with("mem:") => in_terms ^= true,
            ',' if !in_group && !in_terms => {
                items.push(list[start..at].trim());
                start = at + 1;
            }
            _ => {}
        }
    }
    items.push(list[start..].trim());
    items.retain(|item| !item.is_empty());
    items
}

/// Reads `ADDRESS[/LENGTH][:ACCESS][:MODIFIERS]`.
fn breakpoint(text: &str) -> Result<(Event, &str)> {
    let (place, rest) = text.split_once(':').unwrap_or((text, ""));
    let (access, modifiers) = match rest.split_once(':') {
        Some(both) => both,
        None if rest.contains(['r', 'w', 'x']) => (rest, ""),
        None => ("", rest),
    };
    let access = match access {
        "" | "rw" | "wr" => perf::HW_BREAKPOINT_RW,
        "r" => perf::HW_BREAKPOINT_R,
        "w" => perf::HW_BREAKPOINT_W,
        "x" => perf::HW_BREAKPOINT_X,
        other => bail!("the access is `{other}`; write `r`, `w`, `rw` or `x`"),
    };
    let is_long = access == perf::HW_BREAKPOINT_X && cfg!(target_arch = "x86_64");
    let default_length = if is_long { "8" } else { "4" };
    let (address, length) = place.split_once('/').unwrap_or((place, default_length));
    let (address, length) = (number(address)?, number(length)?);
    ensure!(
        matches!(length, 1 | 2 | 4 | 8),
        "the length is {length}; write 1, 2, 4 or 8"
    );
    let encoding = Encoding {
        kind: perf::PERF_TYPE_BREAKPOINT,
        config: [0, address, length],
        access,
        cpus: None,
    };
    Ok((unnamed(Source::Breakpoint, vec![encoding], None), modifiers))
}

pub(super) fn number(text: &str) -> Result<u64> {
    let parsed = match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16),
        None => text.parse(),
    };
    parsed.map_err(|_| anyhow!("`{text}` is no number; write one as 209 or 0xd1"))
}
