//! Tells the cache lines that threads fight over from those that they merely use.
//!
//! A *clash* is two samples in a row on one line, close in time, from different threads on
//! different CPUs, of which one writes. Threads that run side by side clash all the time. Threads
//! that take turns leave long runs of samples, and the step from one run to the next is no clash.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

/// The size of a cache line.
pub const LINE_BYTES: u64 = 64;
/// The most nanoseconds between the samples of a clash.
const CLOSE: u64 = 10_000_000;
/// A line's samples count for this long after a clash.
const AFTERMATH: u64 = 5 * CLOSE;
/// A thread with more samples in a row had the line to itself.
const LONGEST_RUN: u32 = 3;
const LEAST_CLASHES: u64 = 10;
/// Stray clashes add up over a long run, so a line also needs one in this many of all samples.
const RAREST: u64 = 2000;
const MAX_LINES: usize = 1024;
const MAX_USES: usize = 512;

/// What holds some memory. Processes that map the same object share its lines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Backing {
    /// The private memory of the process with this pid.
    Process(u32),
    /// A file or a piece of shared memory: its device and inode.
    Object((i32, i32), u64),
    /// The kernel's memory.
    Kernel,
}

/// One sampled access.
#[derive(Clone, Copy, Debug)]
pub struct Touch {
    /// What holds the memory.
    pub backing: Backing,
    /// Where in that.
    pub position: u64,
    /// In bytes.
    pub size: u8,
    /// Whether it wrote.
    pub is_write: bool,
    /// Its thread.
    pub tid: u32,
    /// Its CPU.
    pub cpu: u32,
    /// In nanoseconds.
    pub time: u64,
    /// The cycles that it took, if the hardware tells.
    pub latency: u64,
    /// Whether the hardware saw the line come from another core.
    pub is_transfer: bool,
}

impl Touch {
    /// One bit for each byte of its line that it uses.
    fn bytes(&self) -> u64 {
        u64::MAX >> (64 - self.size.clamp(1, 64)) << (self.position % LINE_BYTES)
    }

    fn clashes_with(&self, other: &Self) -> bool {
        self.tid != other.tid && self.cpu != other.cpu && (self.is_write || other.is_write)
    }
}

/// The samples of one thread at one offset of a line, from one `origin` in the code.
#[derive(Debug)]
pub struct Use<O> {
    /// The first of them.
    pub first: Touch,
    /// Whatever the caller keeps of the code.
    pub origin: O,
    /// How many.
    pub samples: u64,
}

/// A line that has seen a clash.
#[derive(Debug)]
pub struct Fight<O> {
    /// Its samples around clashes.
    pub samples: u64,
    /// All its clashes.
    pub clashes: u64,
    /// Those on bytes that several threads use.
    pub true_clashes: u64,
    /// The samples that got the line from another core.
    pub transfers: u64,
    /// Who uses it, as far as there is room.
    pub uses: Vec<Use<O>>,
    /// The samples that have a latency, and its sum.
    timed_samples: u64,
    total_latency: u64,
    shared_bytes: u64,
    latest_clash: u64,
}

impl<O: PartialEq> Fight<O> {
    fn new() -> Self {
        Self {
            samples: 0,
            clashes: 0,
            true_clashes: 0,
            transfers: 0,
            uses: Vec::new(),
            timed_samples: 0,
            total_latency: 0,
            shared_bytes: 0,
            latest_clash: 0,
        }
    }

    /// In cycles, if the hardware tells.
    pub fn mean_latency(&self) -> Option<u64> {
        self.total_latency.checked_div(self.timed_samples)
    }

    fn clash(&mut self, touches: [&Touch; 2]) {
        self.shared_bytes |= touches[0].bytes() & touches[1].bytes();
        self.clashes += 1;
        self.true_clashes +=
            u64::from(touches.iter().all(|it| it.bytes() & self.shared_bytes != 0));
        self.latest_clash = touches[1].time;
    }

    fn count(&mut self, touch: &Touch, origin: O) {
        self.samples += 1;
        self.timed_samples += u64::from(touch.latency > 0);
        self.total_latency = self.total_latency.saturating_add(touch.latency);
        self.transfers += u64::from(touch.is_transfer);
        let key = |it: &Touch| (it.position, it.size, it.is_write, it.tid);
        let is_same = |it: &Use<O>| key(&it.first) == key(touch) && it.origin == origin;
        match self.uses.iter().position(is_same) {
            Some(at) => self.uses[at].samples += 1,
            None if self.uses.len() == MAX_USES => {}
            None => self.uses.push(Use {
                first: *touch,
                origin,
                samples: 1,
            }),
        }
    }
}

/// The lines of one trace, in bounded memory.
#[derive(Debug)]
pub struct Sharing<O> {
    /// Each line's latest sample, and the length of the run that it ends.
    recent: FxHashMap<(Backing, u64), (Touch, u32)>,
    fights: FxHashMap<(Backing, u64), Fight<O>>,
    swept: u64,
}

impl<O> Default for Sharing<O> {
    fn default() -> Self {
        Self {
            recent: FxHashMap::default(),
            fights: FxHashMap::default(),
            swept: 0,
        }
    }
}

impl<O: PartialEq> Sharing<O> {
    /// Takes the samples in order of time.
    pub fn add(&mut self, touch: Touch, origin: O) {
        if touch.time > self.swept + AFTERMATH {
            self.swept = touch.time;
            self.recent
                .retain(|_, (it, _)| it.time + CLOSE >= touch.time);
        }
        let line = (touch.backing, touch.position / LINE_BYTES);
        let previous = self.recent.get(&line).copied();
        let previous = previous.filter(|(it, _)| it.time.abs_diff(touch.time) <= CLOSE);
        let own_run = previous
            .filter(|(it, _)| it.tid == touch.tid)
            .map_or(0, |(_, run)| run);
        self.recent.insert(line, (touch, own_run.saturating_add(1)));
        if let Some((other, ..=LONGEST_RUN)) = previous
            && other.clashes_with(&touch)
        {
            self.make_room();
            self.fights
                .entry(line)
                .or_insert_with(Fight::new)
                .clash([&other, &touch]);
        }
        if let Some(fight) = self.fights.get_mut(&line)
            && fight.latest_clash + AFTERMATH >= touch.time
        {
            fight.count(&touch, origin);
        }
    }

    /// Forgets the half of a full table that has clashed least.
    fn make_room(&mut self) {
        if self.fights.len() >= MAX_LINES {
            let mut all = Vec::from_iter(self.fights.drain());
            all.sort_unstable_by_key(|(_, it)| Reverse((it.clashes, it.latest_clash)));
            self.fights.extend(all.into_iter().take(MAX_LINES / 2));
        }
    }

    /// The lines that matter in a trace of so many `samples`, the worst first.
    pub fn worst(&self, samples: u64) -> Vec<&Fight<O>> {
        let matters = |it: &Fight<O>| it.clashes >= LEAST_CLASHES.max(samples / RAREST);
        let mut lines = Vec::from_iter(self.fights.iter().filter(|(_, it)| matters(it)));
        lines.sort_unstable_by_key(|(line, it)| (Reverse((it.total_latency, it.samples)), **line));
        lines.into_iter().map(|(_, fight)| fight).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two samples to the millisecond, each made from its number: thread, position, whether it writes.
    fn watch(samples: u64, make: impl Fn(u64) -> (u64, u64, bool)) -> Sharing<()> {
        let mut sharing = Sharing::default();
        for number in 0..samples {
            let (thread, position, is_write) = make(number);
            let touch = Touch {
                backing: Backing::Process(1),
                position,
                size: 8,
                is_write,
                tid: thread as u32,
                cpu: thread as u32 % 2,
                time: number * 500_000,
                latency: 0,
                is_transfer: false,
            };
            sharing.add(touch, ());
        }
        sharing
    }

    fn clashes(samples: u64, make: impl Fn(u64) -> (u64, u64, bool)) -> Vec<(u64, u64)> {
        let sharing = watch(samples, make);
        Vec::from_iter(
            sharing
                .worst(samples)
                .iter()
                .map(|it| (it.clashes, it.true_clashes)),
        )
    }

    #[test]
    fn overlap_tells_true_sharing_from_false() {
        assert_eq!(clashes(100, |n| (n % 2, n % 2 * 8, true)), [(99, 0)]);
        assert_eq!(clashes(100, |n| (n % 2, n % 2 * 4, n % 2 == 0)), [(99, 99)]);
    }

    #[test]
    fn mere_use_is_no_contention() {
        assert_eq!(
            clashes(999, |n| (n % 2, n % 2 * 64, true)),
            [],
            "a line each"
        );
        assert_eq!(clashes(999, |n| (n % 2, 0, false)), [], "only read");
        assert_eq!(clashes(999, |_| (0, 0, true)), [], "one thread");
        assert_eq!(clashes(999, |n| (n % 2 * 2, 0, true)), [], "one CPU");
        assert_eq!(clashes(999, |n| (n / 5 % 2, 0, true)), [], "in turns");
        assert_eq!(clashes(6, |n| (n % 2, 0, true)), [], "a handful");
    }

    #[test]
    fn a_bad_line_outlasts_a_flood_of_others_in_bounded_memory() {
        let sharing = watch(40_000, |n| {
            (n % 2, if n % 8 < 2 { 0 } else { n / 2 * 64 }, true)
        });
        assert!(sharing.fights.len() <= MAX_LINES && sharing.recent.len() < 200);
        assert_eq!(
            Vec::from_iter(sharing.worst(40_000).iter().map(|it| it.clashes)),
            [9999]
        );
    }
}
