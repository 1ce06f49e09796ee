//! The ring in which the kernel leaves a perf event's records.

use std::{
    io,
    mem::offset_of,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::atomic::{AtomicU64, Ordering},
};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::perf_event_mmap_page as Page;

const HEADER_BYTES: usize = 8;
/// The least that holds a record of any size.
const LEAST_BYTES: usize = 128 << 10;

/// An event with its ring.
pub struct Ring {
    event: OwnedFd,
    /// A page with the two positions, and then the records.
    memory: MmapRaw,
    bytes: usize,
    /// Holds a record that wraps around the end.
    joined: Vec<u8>,
}

impl Ring {
    /// `bytes` is a power of two. The ring is smaller if that much memory may not be locked.
    pub fn map(event: OwnedFd, bytes: usize) -> io::Result<Self> {
        // SAFETY: no pointers.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        match MmapOptions::new().len(page + bytes).map_raw(&event) {
            Err(_) if bytes > LEAST_BYTES => Self::map(event, bytes / 2),
            memory => Ok(Self {
                memory: memory?,
                event,
                bytes,
                joined: Vec::new(),
            }),
        }
    }

    fn position(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: the offset is that of an aligned word in the first page, which lives as long as `self`.
        unsafe { AtomicU64::from_ptr(self.memory.as_mut_ptr().add(offset).cast()) }
    }

    /// The bytes from a position on, as far as the ring's end allows.
    ///
    /// # Safety
    ///
    /// They must lie between the tail and the head, where the kernel does not write.
    unsafe fn piece(&self, position: u64, length: usize) -> &[u8] {
        let start = position as usize % self.bytes;
        // SAFETY: the piece ends within the mapping, and the caller vouches that it stays as it is.
        unsafe {
            let records = self.memory.as_ptr().add(self.memory.len() - self.bytes);
            std::slice::from_raw_parts(records.add(start), length.min(self.bytes - start))
        }
    }

    /// Calls `each` with the kind, the `misc` bits and the body of every record so far.
    pub fn drain(&mut self, mut each: impl FnMut(u32, u16, &[u8])) {
        let mut joined = std::mem::take(&mut self.joined);
        let tail = self.position(offset_of!(Page, data_tail));
        let head = (self.position(offset_of!(Page, data_head))).load(Ordering::Acquire);
        let mut at = tail.load(Ordering::Relaxed);
        while at < head {
            // SAFETY: a record begins here. Records are whole words, so its header does not wrap.
            let header = unsafe { self.piece(at, HEADER_BYTES) };
            let [misc, size]: [u16; 2] = bytemuck::pod_read_unaligned(&header[4..]);
            let size = usize::from(size).max(HEADER_BYTES);
            // SAFETY: the head moves only past whole records.
            let mut record = unsafe { self.piece(at, size) };
            if record.len() < size {
                record.clone_into(&mut joined);
                // SAFETY: this is the rest of the same record.
                joined.extend(unsafe { self.piece(0, size - record.len()) });
                record = &joined;
            }
            let kind = bytemuck::pod_read_unaligned(&header[..4]);
            each(kind, misc, &record[HEADER_BYTES..]);
            at += size as u64;
            tail.store(at, Ordering::Release);
        }
        self.joined = joined;
    }
}

impl AsFd for Ring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.event.as_fd()
    }
}
