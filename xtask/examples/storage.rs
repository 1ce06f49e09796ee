//! A toy object store for `cargo xtask demo` to trace. It works until its standard input closes.
//!
//! Both of its functions have two humps that a mean would hide. `allocate` finds a hole for a
//! small write early, but searches most of the disk for a large one. `queue_transactions` usually
//! just computes, but now and then sleeps on a flush, which parts its wall time from its CPU time.

use std::hash::{DefaultHasher, Hasher};
use std::hint::black_box;
use std::ops::Range;
use std::time::Duration;
use std::{io, thread};

const SHARDS: u64 = 3;
const BLOCK_BYTES: usize = 4096;
const DISK_BLOCKS: usize = 65_536;
const LARGE_WRITE_BLOCKS: usize = 16;
const WRITES_PER_FLUSH: usize = 12;
const FLUSH_TIME: Duration = Duration::from_micros(700);
const CLIENT_PAUSE: Duration = Duration::from_millis(2);

/// First-fit allocation of blocks.
struct Allocator {
    free: Vec<bool>,
}

impl Allocator {
    /// An old disk: full at the start, then riddled with single holes, and empty only at the end.
    fn aged() -> Self {
        let is_free = |block| match block {
            0..6_000 => false,
            6_000..64_000 => block % 64 == 0,
            _ => true,
        };
        Self {
            free: (0..DISK_BLOCKS).map(is_free).collect(),
        }
    }

    #[inline(never)]
    fn allocate(&mut self, blocks: usize) -> Option<Range<usize>> {
        let mut run = 0;
        let last = self.free.iter().position(|&free| {
            run = if free { run + 1 } else { 0 };
            run == blocks
        })?;
        let extent = last + 1 - blocks..last + 1;
        self.free[extent.clone()].fill(false);
        Some(extent)
    }

    fn release(&mut self, extent: Range<usize>) {
        self.free[extent].fill(true);
    }
}

/// One shard, whose writes stay in a journal until it is flushed.
struct Store {
    allocator: Allocator,
    journal: Vec<Range<usize>>,
    checksum: DefaultHasher,
}

impl Store {
    #[inline(never)]
    fn queue_transactions(&mut self, data: &[u8]) {
        self.checksum.write(data);
        self.journal
            .extend(self.allocator.allocate(data.len() / BLOCK_BYTES));
        if self.journal.len() == WRITES_PER_FLUSH {
            thread::sleep(FLUSH_TIME);
            for extent in self.journal.drain(..) {
                self.allocator.release(extent);
            }
        }
    }
}

/// Writes for ever. One write in five is large.
fn serve(shard: u64) {
    let mut store = Store {
        allocator: Allocator::aged(),
        journal: Vec::new(),
        checksum: DefaultHasher::new(),
    };
    let data = vec![shard as u8; LARGE_WRITE_BLOCKS * BLOCK_BYTES];
    loop {
        let is_large = store.checksum.finish().is_multiple_of(5);
        let bytes = if is_large { data.len() } else { BLOCK_BYTES };
        store.queue_transactions(black_box(&data[..bytes]));
        thread::sleep(CLIENT_PAUSE);
    }
}

fn main() -> io::Result<()> {
    for shard in 0..SHARDS {
        thread::spawn(move || serve(shard));
    }
    println!("ready");
    io::copy(&mut io::stdin(), &mut io::sink()).map(drop)
}
