//! Sorts an object's symbols into families: a main entry with its clones, thunks and cold parts.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};

use super::demangle::{MAIN, Role, may_be_static};
use super::symbols::Unit;

/// The symbols of one source function.
pub struct Family<'a> {
    pub stem: Cow<'a, str>,
    main: Option<u64>,
    derived: BTreeMap<u64, Role>,
}

impl Family<'_> {
    /// The address and the role of each symbol.
    pub fn members(&self) -> impl Iterator<Item = (u64, Role)> {
        let main = self.main.map(|address| (address, MAIN));
        let derived = self.derived.iter().map(|(&address, &role)| (address, role));
        main.into_iter()
            .chain(derived.filter(|it| Some(it.0) != self.main))
    }
}

/// One of the names of a family's main entry.
pub struct Alias<'a> {
    pub stem: Cow<'a, str>,
    pub unit: Unit,
    pub family: usize,
}

/// A clone, a thunk or a cold part.
pub struct Derived<'a> {
    pub stem: Cow<'a, str>,
    pub unit: Unit,
    pub address: u64,
    pub role: Role,
}

/// What goes by one stem.
#[derive(Default)]
struct Namesakes {
    is_wanted: bool,
    families: Vec<(Unit, usize)>,
}

/// The families found in one object.
#[derive(Default)]
pub struct Families<'a>(pub Vec<Family<'a>>);

impl<'a> Families<'a> {
    /// Starts a family, and returns its index.
    pub fn start(&mut self, stem: Cow<'a, str>, main: Option<u64>) -> usize {
        let derived = BTreeMap::new();
        self.0.push(Family {
            stem,
            main,
            derived,
        });
        self.0.len() - 1
    }

    /// Gives each of `derived` to its family. One with a `wanted` stem starts a family if it has
    /// none, since a compiler drops the main entry when every caller uses a clone.
    pub fn adopt(&mut self, derived: &[Derived<'a>], aliases: &[Alias], wanted: &[Cow<str>]) {
        // Most functions have no derived symbols, so the table is keyed by those that do.
        let stems = derived.iter().map(|it| (&*it.stem, Namesakes::default()));
        let mut by_stem: HashMap<_, _> = stems.collect();
        for alias in aliases {
            if let Some(namesakes) = by_stem.get_mut(&*alias.stem) {
                namesakes.families.push((alias.unit, alias.family));
            }
        }
        for stem in wanted {
            if let Some(namesakes) = by_stem.get_mut(&**stem) {
                namesakes.is_wanted = true;
            }
        }
        for symbol in derived {
            let namesakes = by_stem.entry(&symbol.stem).or_default();
            let family = match namesakes.family_of(symbol) {
                Some(family) => family,
                None if namesakes.is_wanted => {
                    let family = self.start(symbol.stem.clone(), None);
                    namesakes.families.push((symbol.unit, family));
                    family
                }
                None => continue,
            };
            let members = &mut self.0[family].derived;
            members.entry(symbol.address).or_insert(symbol.role);
        }
    }
}

impl Namesakes {
    /// A static function of the same source file comes before a function of the whole object.
    fn family_of(&self, symbol: &Derived) -> Option<usize> {
        let in_unit = |unit| self.families.iter().find(|it| it.0 == unit);
        let anywhere = || {
            self.families
                .first()
                .filter(|_| !may_be_static(&symbol.stem))
        };
        let (_, family) = in_unit(symbol.unit)
            .or_else(|| in_unit(None))
            .or_else(anywhere)?;
        Some(*family)
    }
}
