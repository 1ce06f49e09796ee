//! What is known of one sampled process: its code, its mappings and its threads.

use std::{collections::HashMap, ops::Range, sync::Arc};

use procfs::process::{MMPermissions, MMapPath, MemoryMap};

use crate::{
    attach::Snapshot, collect::Backing, plan::Listing, resolve::Image, target::Process,
    unwind::Unwinder,
};

/// The mappings are read again after this many nanoseconds, and sooner for an unknown address.
const FRESH: u64 = 1_000_000_000;
const FRESH_FOR_UNKNOWN: u64 = 50_000_000;
const MAX_INSTRUCTIONS: usize = 1 << 19;
const MAX_THREADS: usize = 4096;

struct Region {
    addresses: Range<u64>,
    /// What holds it, if other processes can map it.
    object: Option<Backing>,
    name: Arc<str>,
    offset: u64,
}

impl From<MemoryMap> for Region {
    fn from(map: MemoryMap) -> Self {
        let name = match &map.pathname {
            MMapPath::Path(path) => path.to_string_lossy().into_owned(),
            MMapPath::Heap => "[heap]".into(),
            MMapPath::Stack => "[stack]".into(),
            MMapPath::Vsys(key) => format!("[SysV {key:#x}]"),
            MMapPath::Other(name) => format!("[{name}]"),
            _ => format!("[anonymous {:#x}]", map.address.0),
        };
        let is_shared = map.perms.contains(MMPermissions::SHARED);
        Self {
            addresses: map.address.0..map.address.1,
            object: is_shared.then_some(Backing::Object(map.dev, map.inode)),
            name: name.into(),
            offset: map.offset,
        }
    }
}

/// Where an address lies.
pub struct Mapped {
    /// What holds it, if other processes can map it.
    pub object: Option<Backing>,
    /// The name of its mapping.
    pub name: Arc<str>,
    /// From the start of what is mapped.
    pub offset: u64,
}

/// The kernel has the upper half of the addresses.
pub fn is_in_kernel(address: u64) -> bool {
    address >> 63 != 0
}

pub struct Space {
    pub image: Arc<Image>,
    process: Arc<Process>,
    unwinder: Unwinder,
    /// The entries of the functions of `--func`.
    wanted: Vec<u64>,
    /// By the function's start.
    listings: HashMap<u64, Listing>,
    instructions: usize,
    regions: Vec<Region>,
    regions_read: u64,
    thread_names: HashMap<u32, Arc<str>>,
}

impl Space {
    /// The image of a child may be its parent's.
    pub fn new(pid: u32, image: Arc<Image>, mut wanted: Vec<u64>) -> Option<Self> {
        wanted.sort_unstable();
        let own = image.process().filter(|it| it.pid() == pid).cloned();
        Some(Self {
            process: own.or_else(|| Process::open(pid).ok().map(Arc::new))?,
            unwinder: Unwinder::new(Arc::clone(&image)),
            image,
            wanted,
            listings: HashMap::new(),
            instructions: 0,
            regions: Vec::new(),
            regions_read: 0,
            thread_names: HashMap::new(),
        })
    }

    /// The function around `address`.
    pub fn listing(&mut self, address: u64) -> Option<&Listing> {
        let range = self.image.extent(address)?.range;
        if self.instructions > MAX_INSTRUCTIONS {
            (self.listings, self.instructions) = Default::default();
        }
        Some(self.listings.entry(range.start).or_insert_with(|| {
            let listing = Listing::of(&*self.image, range);
            self.instructions += listing.instructions() + 1;
            listing
        }))
    }

    /// An address in each of the thread's frames, the innermost first.
    pub fn stack(&mut self, snapshot: &Snapshot) -> Vec<u64> {
        let mut frames = Vec::new();
        self.unwinder
            .walk((&snapshot.registers).into(), snapshot.stack, &mut frames);
        frames
    }

    pub fn has_wanted_frame(&self, stack: &[u64]) -> bool {
        let mut extents = stack.iter().filter_map(|&it| self.image.extent(it));
        extents.any(|it| self.wanted.binary_search(&it.range.start).is_ok())
    }

    /// The mapping around `address`, as it is at about the time `now`.
    pub fn mapped(&mut self, address: u64, now: u64) -> Option<Mapped> {
        let is_known = is_in_kernel(address) || self.region_at(address).is_some();
        if now > self.regions_read + if is_known { FRESH } else { FRESH_FOR_UNKNOWN } {
            self.regions_read = now;
            // A process that has exited has none, and its last samples are still to come.
            if let Some(maps) = self.process.mappings().ok().filter(|it| !it.is_empty()) {
                self.regions = maps.into_iter().map(Region::from).collect();
                self.thread_names.clear();
            }
        }
        let region = self.region_at(address)?;
        Some(Mapped {
            object: region.object,
            name: Arc::clone(&region.name),
            offset: (address - region.addresses.start).wrapping_add(region.offset),
        })
    }

    fn region_at(&self, address: u64) -> Option<&Region> {
        let at = self
            .regions
            .partition_point(|it| it.addresses.end <= address);
        self.regions
            .get(at)
            .filter(|it| it.addresses.contains(&address))
    }

    /// Empty for a thread that has ended.
    pub fn thread_name(&mut self, tid: u32) -> Arc<str> {
        if self.thread_names.len() > MAX_THREADS {
            self.thread_names.clear();
        }
        let read = || self.process.thread_name(tid).unwrap_or_default().into();
        Arc::clone(self.thread_names.entry(tid).or_insert_with(read))
    }
}
