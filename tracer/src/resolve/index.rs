//! Finds an object's functions by their addresses.

use super::symbols::{Symbol, Table, Unit};

/// An object's dynamic symbols and its full table. They overlap.
pub type Tables<'a> = [Option<Table<'a>>; 2];

/// The functions of an object's tables in address order, IFUNCs apart.
pub struct AddressIndex(Vec<Place>);

/// Where a function starts, and where its symbol is.
struct Place {
    address: u64,
    /// Counted through both tables.
    position: u32,
    unit: Unit,
}

impl AddressIndex {
    pub fn new(tables: Tables) -> Self {
        let mut places = Vec::with_capacity(tables.into_iter().flatten().map(Table::len).sum());
        let mut position = 0;
        for table in tables.into_iter().flatten() {
            for symbol in table.iter() {
                if symbol.is_function() && !symbol.is_ifunc() {
                    let (address, unit) = (symbol.address(), symbol.unit);
                    places.push(Place {
                        address,
                        position,
                        unit,
                    });
                }
                position += 1;
            }
        }
        places.sort_unstable_by_key(|place| place.address);
        Self(places)
    }

    /// The functions that start at or before `address`, nearest first.
    pub fn down_from<'a>(
        &self,
        address: u64,
        [first, second]: Tables<'a>,
    ) -> impl Iterator<Item = Symbol<'a>> {
        let end = self.0.partition_point(|place| place.address <= address);
        self.0[..end].iter().rev().filter_map(move |place| {
            let position = place.position as usize;
            let symbol = match position.checked_sub(first.map_or(0, Table::len)) {
                None => first?.get(position),
                Some(index) => second?.get(index),
            };
            Some(symbol?.in_unit(place.unit))
        })
    }
}
