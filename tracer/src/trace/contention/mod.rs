//! Samples the target's memory accesses, and finds the cache lines that its threads fight over.

mod findings;
mod space;

use std::{collections::HashMap, os::fd::BorrowedFd, sync::Arc};

use anyhow::Result;

use self::space::{Mapped, Space, is_in_kernel};
use super::{absence, catalog::Names};
use crate::{
    attach::{Kernel, Pace, Sampler, Sampling, Snapshot},
    collect::{Backing, Census, Contention, Sharing, Touch, Update},
    metric::{DataSource, Event, Machine, MemoryEvents},
    plan::Stall,
    resolve::Image,
};

/// Enough for the nearest callers.
const STACK_BYTES: u32 = 4 << 10;
const CALLERS: usize = 4;

/// How to look for contention.
#[derive(Clone, Debug)]
pub struct Search {
    /// If any are wanted, only the samples inside their calls count.
    pub names: Names,
    /// Samples in a second, on each CPU.
    pub rate: u32,
    /// The fewest cycles of a load that hardware samples. Without it, the clock is used.
    pub least_latency: Option<u16>,
}

impl Search {
    fn sampling(&self, event: Event, pace: Pace) -> Sampling {
        let mut sampling = Sampling::of_stacks(event, pace);
        // A wanted function may be anywhere on the stack.
        if self.names.wanted.is_empty() {
            sampling.stack_bytes = STACK_BYTES;
        }
        sampling
    }
}

fn open_clock(kernel: &Kernel, search: &Search) -> Result<Vec<Sampler>> {
    let pace = Pace::Period(1_000_000_000 / u64::from(search.rate));
    let sampling = search.sampling(Event::clock(), pace);
    Ok(vec![Sampler::of_processes(kernel, sampling)?])
}

fn open_hardware(kernel: &Kernel, search: &Search, memory: &MemoryEvents) -> Result<Vec<Sampler>> {
    let open = |event: &Event| {
        let sampling = Sampling {
            precision: memory.precision,
            accesses: true,
            ..search.sampling(event.clone(), Pace::Frequency(search.rate.into()))
        };
        Sampler::of_processes(kernel, sampling)
    };
    memory.events.iter().map(open).collect()
}

/// The code behind an access, by its addresses.
struct Origin {
    pid: u32,
    image: Arc<Image>,
    /// The instruction, and then its callers.
    frames: Vec<u64>,
    address: u64,
    physical_address: u64,
    mapping: Option<Mapped>,
    thread_name: Arc<str>,
}

impl PartialEq for Origin {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.image, &other.image) && self.frames == other.frames
    }
}

/// A search in progress.
pub struct Watcher {
    samplers: Vec<Sampler>,
    hardware: Option<&'static str>,
    /// Why the machine's memory sampling is not in use, if it has any.
    refusal: Option<String>,
    names: Names,
    /// Whether each wanted name has matched in any process.
    matched: Vec<bool>,
    latest_image: Option<Arc<Image>>,
    /// By pid.
    spaces: HashMap<u32, Space>,
    census: Census,
    sharing: Sharing<Origin>,
}

impl Watcher {
    /// Opens the best events that the machine has.
    pub fn open(kernel: &Kernel, search: &Search) -> Result<Self> {
        let by_clock = || open_clock(kernel, search);
        let memory = search
            .least_latency
            .and_then(|it| Machine::this().memory_events(it));
        let (samplers, hardware, refusal) = match memory {
            None => (by_clock()?, None, None),
            Some(memory) => match open_hardware(kernel, search, &memory) {
                Ok(samplers) => (samplers, Some(memory.name), None),
                Err(why) => {
                    let note = format!("The clock stood in for memory sampling: {why:#}.");
                    (by_clock()?, None, Some(note))
                }
            },
        };
        Ok(Self {
            samplers,
            hardware,
            refusal,
            names: search.names.clone(),
            matched: vec![false; search.names.wanted.len()],
            latest_image: None,
            spaces: HashMap::new(),
            census: Census::default(),
            sharing: Sharing::default(),
        })
    }

    pub fn start(&self) {
        self.samplers.iter().for_each(Sampler::start);
    }

    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.samplers.iter().flat_map(Sampler::descriptors)
    }

    /// Takes note of what a process has loaded by now, unless it has gone.
    pub fn replace_image(&mut self, pid: u32, image: Option<Arc<Image>>) {
        self.spaces.remove(&pid);
        let Some(image) = image else { return };
        let found = self.find(&image);
        self.spaces
            .extend(Space::new(pid, image, found).map(|it| (pid, it)));
    }

    /// The entries of the wanted functions in `image`.
    pub fn find(&mut self, image: &Arc<Image>) -> Vec<u64> {
        let found = self.names.find(image);
        for (matched, functions) in self.matched.iter_mut().zip(&found) {
            *matched |= !functions.is_empty();
        }
        self.latest_image = Some(Arc::clone(image));
        let entries = found.iter().flatten().flat_map(|it| &it.entries);
        entries.map(|it| it.address).collect()
    }

    /// Fails if a name has matched nothing so far.
    pub fn require_matches(&self) -> Result<()> {
        let unmatched = self
            .names
            .wanted
            .iter()
            .zip(&self.matched)
            .find(|(_, it)| !**it);
        match unmatched.zip(self.latest_image.as_ref()) {
            Some(((pattern, _), image)) => Err(absence::explain(image, pattern)),
            None => Ok(()),
        }
    }

    /// Empties the rings.
    pub fn drain(&mut self) {
        let (is_by_clock, is_narrowed) = (self.hardware.is_none(), !self.matched.is_empty());
        let (census, mut touches) = (&mut self.census, Vec::new());
        let mut take = |snapshot: &Snapshot| {
            let Some(space) = self.spaces.get_mut(&snapshot.pid) else {
                census.total += u64::from(!is_narrowed);
                census.dropped += u64::from(!is_narrowed);
                return;
            };
            let stack = is_narrowed.then(|| space.stack(snapshot));
            if stack.as_ref().is_some_and(|it| !space.has_wanted_frame(it)) {
                return;
            }
            census.total += 1;
            let access = if is_by_clock {
                by_clock(space, snapshot, census)
            } else {
                by_hardware(space, snapshot, census)
            };
            let Some(access) = access else { return };
            census.located += 1;
            let mut frames = stack.unwrap_or_else(|| space.stack(snapshot));
            // The kernel's code has the thread's own as its caller.
            match frames.first_mut() {
                Some(innermost) if !snapshot.in_kernel => *innermost = access.instruction,
                _ => frames.insert(0, access.instruction),
            }
            frames.truncate(CALLERS + 1);
            touches.push(locate(space, snapshot, &access, frames));
        };
        self.samplers.iter_mut().for_each(|it| it.drain(&mut take));
        touches.sort_by_key(|(touch, _)| touch.time);
        for (touch, origin) in touches {
            self.sharing.add(touch, origin);
        }
    }

    /// Stops sampling, and names what was found.
    pub fn finish(&mut self) -> Result<Vec<Update>> {
        self.samplers.iter().for_each(Sampler::stop);
        self.drain();
        self.require_matches()?;
        let found = Contention {
            hardware: self.hardware.map(Into::into),
            samples: Census {
                lost: self.samplers.iter().map(|it| it.lost).sum(),
                ..self.census.clone()
            },
            lines: findings::name(
                &self.sharing.worst(self.census.total),
                self.hardware.is_some(),
            ),
        };
        let note = self.refusal.take().map(Update::Note);
        Ok(note
            .into_iter()
            .chain([Update::Contention(found)])
            .collect())
    }
}

/// The access that a sample stands for.
struct Blamed {
    instruction: u64,
    address: u64,
    size: u8,
    is_write: bool,
}

fn by_clock(space: &mut Space, snapshot: &Snapshot, census: &mut Census) -> Option<Blamed> {
    if snapshot.in_kernel {
        census.in_kernel += 1;
        return None;
    }
    let next = snapshot.registers.address();
    match space
        .listing(next)
        .map_or(Stall::Unknown, |it| it.stall(next))
    {
        Stall::On(instruction, operand) => Some(Blamed {
            instruction,
            address: operand.address(&snapshot.registers.0),
            size: operand.size,
            is_write: operand.is_write,
        }),
        Stall::Elsewhere => None,
        Stall::Unknown => {
            census.dropped += 1;
            None
        }
    }
}

fn by_hardware(space: &mut Space, snapshot: &Snapshot, census: &mut Census) -> Option<Blamed> {
    let (source, instruction) = (DataSource(snapshot.access.source), snapshot.instruction);
    if !source.is_access() || snapshot.access.address == 0 {
        census.dropped += u64::from(source.is_access());
        return None;
    }
    // The hardware does not tell the size, and one byte is all that is certain.
    let operand = space
        .listing(instruction)
        .and_then(|it| it.operand(instruction));
    Some(Blamed {
        instruction,
        address: snapshot.access.address,
        size: operand.map_or(1, |it| it.size),
        is_write: source.is_write() || operand.is_some_and(|it| it.is_write),
    })
}

fn locate(
    space: &mut Space,
    snapshot: &Snapshot,
    access: &Blamed,
    frames: Vec<u64>,
) -> (Touch, Origin) {
    let address = access.address;
    let mapping = space.mapped(address, snapshot.time);
    let (backing, position) = match mapping {
        _ if is_in_kernel(address) => (Backing::Kernel, address),
        Some(Mapped {
            object: Some(object),
            offset,
            ..
        }) => (object, offset),
        _ => (Backing::Process(snapshot.pid), address),
    };
    let touch = Touch {
        backing,
        position,
        size: access.size,
        is_write: access.is_write,
        tid: snapshot.tid,
        cpu: snapshot.cpu,
        time: snapshot.time,
        latency: snapshot.access.latency,
        is_transfer: DataSource(snapshot.access.source).is_transfer(),
    };
    let origin = Origin {
        pid: snapshot.pid,
        image: Arc::clone(&space.image),
        frames,
        address,
        physical_address: snapshot.access.physical_address,
        mapping,
        thread_name: space.thread_name(snapshot.tid),
    };
    (touch, origin)
}
