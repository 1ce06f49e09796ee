//! Recordings: everything that a trace yields, in a file that needs no binary to be read.
//!
//! `docs/recordings.md` has the format.

mod calls;
mod input;
mod reader;
#[cfg(test)]
mod tests;
mod writer;

pub use input::Input;
pub use reader::Recording;
pub use writer::Recorder;

const MAGIC: [u8; 8] = *b"TRACEREC";
const VERSION: u32 = 1;
/// No chunk is longer, so a damaged length cannot take much memory.
const MAX_CHUNK: usize = 64 << 20;

/// The kinds of chunk.
const SETUP: u32 = 1;
const UPDATE: u32 = 2;
const CALLS: u32 = 3;
const PACKED_UPDATE: u32 = 4;

/// What stands before each chunk's contents: its kind, its length and a checksum.
fn chunk_header(kind: u32, contents: &[u8]) -> [u8; 12] {
    let [kind, length] = [kind, contents.len() as u32].map(u32::to_le_bytes);
    let mut checksum = crc32fast::Hasher::new();
    [&kind[..], &length, contents]
        .iter()
        .for_each(|bytes| checksum.update(bytes));
    bytemuck::cast([kind, length, checksum.finalize().to_le_bytes()])
}
