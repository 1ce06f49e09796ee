//! Tells which traced function, if any, a piece of code belongs to.

use std::collections::HashMap;

use crate::{
    collect::FunctionInfo,
    resolve::{Image, Owner},
};

/// The traced functions.
#[derive(Default)]
pub struct Roster {
    names: HashMap<u16, String>,
    /// By object, and the offset of the first entry.
    by_offset: HashMap<(String, u64), u16>,
    /// By object and raw name, for clones and cold parts.
    by_symbol: HashMap<(String, String), u16>,
}

impl Roster {
    pub fn add(&mut self, id: u16, info: &FunctionInfo) {
        self.names.insert(id, info.name.clone());
        self.by_offset
            .insert((info.object.clone(), info.offset), id);
        self.by_symbol
            .insert((info.object.clone(), info.symbol.clone()), id);
    }

    pub fn name(&self, id: u16) -> &str {
        self.names.get(&id).map_or("", String::as_str)
    }

    pub fn id(&self, image: &Image, owner: &Owner) -> Option<u16> {
        let (object, offset) = image.locate(owner.range.start)?;
        let by_symbol = || {
            let key = (object.name().into(), owner.symbol.clone());
            self.by_symbol.get(&key).filter(|_| owner.is_derived)
        };
        self.by_offset
            .get(&(object.name().into(), offset))
            .or_else(by_symbol)
            .copied()
    }
}
