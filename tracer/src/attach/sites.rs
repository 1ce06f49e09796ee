//! Turns plans into entries of the kernel's table of sites.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use tracer_common::{MAX_SITES, Site, SiteFlags};

use super::kernel::Kernel;
use crate::{
    plan::{GoroutineRegister, Probe},
    resolve::{Image, Object, ObjectId},
};

/// A site that is in the kernel's table, and can be attached.
#[derive(Clone, Debug)]
pub struct Placed {
    /// Its index in the table.
    pub index: u32,
    /// What it does.
    pub site: Site,
    /// The file that holds its instruction.
    pub object: Arc<Object>,
    /// The instruction's place in that file.
    pub offset: u64,
    /// The functions that need it.
    pub users: Vec<u16>,
}

/// The sites so far. An entry never changes, and processes that run the same code share it.
#[derive(Default)]
pub struct SiteTable(HashMap<(ObjectId, u64, Site), u32>);

impl SiteTable {
    /// Merges the probes of several functions of one process by their address.
    pub fn place<'a>(
        &mut self,
        kernel: &Kernel,
        image: &Image,
        probes: impl IntoIterator<Item = (u16, &'a Probe)>,
    ) -> Result<Vec<Placed>> {
        let mut merged = BTreeMap::<u64, (Site, Vec<u16>)>::new();
        let mut goroutine = GoroutineRegister::default();
        for (function, probe) in probes {
            let (site, users) = merged.entry(probe.at.address).or_default();
            probe.add_to(site, function);
            if goroutine.holds(image, probe.at.address) {
                site.flags |= SiteFlags::GO;
            }
            if users.last() != Some(&function) {
                users.push(function);
            }
        }
        ensure!(
            merged.len() <= MAX_SITES,
            "these functions need {} probes, and a trace takes {MAX_SITES}; name fewer",
            merged.len(),
        );
        let placed = merged.into_iter().map(|(address, (mut site, users))| {
            // The tallies come after the perf events.
            [site.tallies, site.sums] = [site.tallies, site.sums]
                .map(|bits| bits.unbounded_shl(kernel.counters.len() as u32));
            let (object, offset) = image
                .locate(address)
                .context("a site lies outside all code")?;
            let index = self.index_of(kernel, (object.id(), offset, site))?;
            Ok(Placed {
                index,
                site,
                object: Arc::clone(object),
                offset,
                users,
            })
        });
        placed.collect()
    }

    fn index_of(&mut self, kernel: &Kernel, key: (ObjectId, u64, Site)) -> Result<u32> {
        if let Some(&index) = self.0.get(&key) {
            return Ok(index);
        }
        let index = self.0.len() as u32;
        ensure!(
            self.0.len() < MAX_SITES,
            "the trace has used all of its {MAX_SITES} sites; name fewer functions"
        );
        kernel.map("SITES").set(index, bytemuck::bytes_of(&key.2))?;
        self.0.insert(key, index);
        Ok(index)
    }
}
