//! Reads a recording up to its last whole chunk.

use std::{
    fs::File,
    io::{self, BufReader, Read},
    ops::Range,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use flate2::read::DeflateDecoder;

use super::{
    CALLS, MAGIC, MAX_CHUNK, PACKED_UPDATE, SETUP, UPDATE, VERSION, calls::Unpacker, chunk_header,
};
use crate::{
    collect::{Ending, Setup, Sink, Summary, Update},
    metric::{BUILT_IN, MAX_METRICS, Sample},
};

/// A recording whose start has been read.
pub struct Recording<R = BufReader<File>> {
    /// What was known before the first call.
    pub setup: Setup,
    path: PathBuf,
    input: R,
    chunk: Vec<u8>,
}

pub(super) fn open_file(path: &Path) -> Result<File> {
    let file = File::open(path).with_context(|| format!("cannot open {}", path.display()));
    file.map_err(|error| match error.downcast_ref().map(io::Error::kind) {
        Some(io::ErrorKind::PermissionDenied) => {
            error.context("only its owner can read a recording; use sudo, or chown it")
        }
        _ => error,
    })
}

impl Recording {
    /// Fails unless the file begins as a recording that this release can read.
    pub fn open(path: &Path) -> Result<Self> {
        Self::start(path, BufReader::new(open_file(path)?))
    }
}

impl<R: Read> Recording<R> {
    pub(super) fn start(path: &Path, input: R) -> Result<Self> {
        let mut recording = Self {
            setup: Setup::default(),
            path: path.into(),
            input,
            chunk: Vec::new(),
        };
        let name = path.display();
        recording.read(12)?;
        let Some(Ok(version)) = recording
            .chunk
            .strip_prefix(&MAGIC)
            .map(<[u8; 4]>::try_from)
        else {
            bail!("{name} is not a recording; make one with `tracer attach --record FILE`");
        };
        let version = u32::from_le_bytes(version);
        ensure!(
            version == VERSION,
            "{name} has format version {version}, and this tracer reads {VERSION}; upgrade tracer"
        );
        let setup = (recording.next_chunk()? == Some(SETUP))
            .then(|| serde_json::from_slice::<Setup>(&recording.chunk).ok());
        let setup = setup
            .flatten()
            .filter(|it| (BUILT_IN.len()..=MAX_METRICS).contains(&it.metrics.len()));
        recording.setup = setup.with_context(|| {
            format!("{name} is cut short or damaged at its start, and holds no calls")
        })?;
        Ok(recording)
    }

    /// Reads up to `length` bytes into `chunk`.
    fn read(&mut self, length: usize) -> Result<()> {
        self.chunk.clear();
        let read = self
            .input
            .by_ref()
            .take(length as u64)
            .read_to_end(&mut self.chunk);
        read.map(drop)
            .with_context(|| format!("cannot read {}", self.path.display()))
    }

    /// The kind of the next chunk, which is then in `chunk`, if it is whole.
    fn next_chunk(&mut self) -> Result<Option<u32>> {
        self.read(12)?;
        let Ok(header) = <[u8; 12]>::try_from(&self.chunk[..]) else {
            return Ok(None);
        };
        let [kind, length, _] = bytemuck::cast::<_, [[u8; 4]; 3]>(header).map(u32::from_le_bytes);
        self.read((length as usize).min(MAX_CHUNK))?;
        Ok((chunk_header(kind, &self.chunk) == header).then_some(kind))
    }

    /// Whether it is of a search for contention. Such a one has only plain updates, so the reading
    /// stops at the first calls or stacks.
    pub fn is_of_contention(mut self) -> Result<bool> {
        while self.next_chunk()? == Some(UPDATE) {
            if let Ok(Update::Contention(_)) = serde_json::from_slice(&self.chunk) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// From the beginning of its first call to that of its last.
    pub fn busy_span(self) -> Result<Range<u64>> {
        struct Span(u64, u64);
        impl Sink for Span {
            fn setup(&mut self, _: &Setup) -> Result<()> {
                Ok(())
            }

            fn sample(&mut self, sample: &Sample) -> Result<()> {
                (self.0, self.1) = (self.0.min(sample.began), self.1.max(sample.began));
                Ok(())
            }

            fn update(&mut self, _: &Update) -> Result<()> {
                Ok(())
            }
        }
        let mut span = Span(u64::MAX, 0);
        self.replay(&mut span)?;
        Ok(span.0.min(span.1)..span.1.saturating_add(1))
    }

    /// Gives `sink` what the trace yielded. If the end is missing, a last summary says so.
    pub fn replay(mut self, sink: &mut impl Sink) -> Result<()> {
        sink.setup(&self.setup)?;
        let (mut summary, mut latest) = (Summary::default(), 0);
        let damaged = |path: &Path| {
            format!(
                "{} holds a chunk that tracer did not write; record it again",
                path.display()
            )
        };
        while let Some(kind) = self.next_chunk()? {
            if kind == PACKED_UPDATE {
                let packed = std::mem::take(&mut self.chunk);
                let mut json = DeflateDecoder::new(&packed[..]).take(MAX_CHUNK as u64);
                json.read_to_end(&mut self.chunk)
                    .with_context(|| damaged(&self.path))?;
            }
            if matches!(kind, UPDATE | PACKED_UPDATE) {
                let update =
                    serde_json::from_slice(&self.chunk).with_context(|| damaged(&self.path))?;
                sink.update(&update)?;
                if let Update::Summary(newer) = update {
                    summary = newer;
                }
                continue;
            }
            ensure!(kind == CALLS, damaged(&self.path));
            let mut calls = Unpacker::new(&self.chunk, self.setup.metrics.len());
            while !calls.is_done() {
                let sample = calls.next().with_context(|| damaged(&self.path))?;
                latest = sample.began.max(latest);
                sink.sample(sample)?;
            }
        }
        if summary.ending != Ending::Running {
            return Ok(());
        }
        sink.update(&Update::Note(format!(
            "{} is cut short or damaged. These figures are of its whole part.",
            self.path.display()
        )))?;
        sink.update(&Update::Summary(Summary {
            duration: summary.duration.max(latest),
            ending: Ending::Cut,
            ..summary
        }))
    }
}
