//! Writes a recording, a whole chunk at a time.

use std::io::{self, Write};

use anyhow::Result;
use flate2::{Compression, write::DeflateEncoder};

use super::{CALLS, MAGIC, PACKED_UPDATE, SETUP, UPDATE, VERSION, calls::Packer, chunk_header};
use crate::{
    collect::{Setup, Sink, Update},
    metric::Sample,
};

/// Calls are written once they fill this many bytes, or an update comes, as one does each second.
const CHUNK_BYTES: usize = 256 << 10;

/// Appends what a trace yields to a file.
pub struct Recorder<W> {
    out: W,
    calls: Packer,
}

impl<W: Write> Recorder<W> {
    /// Writes nothing yet.
    pub fn new(out: W) -> Self {
        Self {
            out,
            calls: Packer::default(),
        }
    }

    fn chunk(&mut self, kind: u32, contents: &[u8]) -> io::Result<()> {
        self.out
            .write_all(&[&chunk_header(kind, contents), contents].concat())
    }

    fn write_calls(&mut self) -> io::Result<()> {
        let calls = std::mem::take(&mut self.calls).bytes;
        if calls.is_empty() {
            Ok(())
        } else {
            self.chunk(CALLS, &calls)
        }
    }
}

impl<W: Write> Sink for Recorder<W> {
    fn setup(&mut self, setup: &Setup) -> Result<()> {
        self.out
            .write_all(&[&MAGIC[..], &VERSION.to_le_bytes()].concat())?;
        Ok(self.chunk(SETUP, &serde_json::to_vec(setup)?)?)
    }

    #[inline]
    fn sample(&mut self, sample: &Sample) -> Result<()> {
        self.calls.add(sample);
        if self.calls.bytes.len() >= CHUNK_BYTES {
            self.write_calls()?;
        }
        Ok(())
    }

    fn update(&mut self, update: &Update) -> Result<()> {
        self.write_calls()?;
        let json = serde_json::to_vec(update)?;
        if !matches!(update, Update::Profile(_)) {
            return Ok(self.chunk(UPDATE, &json)?);
        }
        let mut packed = DeflateEncoder::new(Vec::new(), Compression::new(2));
        packed.write_all(&json)?;
        Ok(self.chunk(PACKED_UPDATE, &packed.finish()?)?)
    }
}
