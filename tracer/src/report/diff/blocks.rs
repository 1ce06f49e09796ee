//! Collects a trace whole, and in blocks of time.

use anyhow::Result;

use crate::{
    collect::{Collector, Setup, Sink, Update, View},
    metric::Sample,
    report::Report,
};

const BLOCKS: u64 = 10;

/// One side of a comparison.
pub struct Blocks {
    /// All of it.
    pub whole: Collector,
    blocks: Vec<Collector>,
    start: u64,
    length: u64,
}

/// Its figures.
pub(super) struct Reports {
    pub whole: Report,
    pub blocks: Vec<Report>,
}

impl Blocks {
    /// For a trace whose calls begin between these two times.
    pub fn new(view: &View, busy: std::ops::Range<u64>) -> Self {
        let span = view.clip(busy);
        let (start, length) = (span.start, (span.end - span.start) / BLOCKS + 1);
        let block = |index| {
            Collector::new(View {
                span: Some(view.clip(start + index * length..start + (index + 1) * length)),
                ..view.clone()
            })
        };
        Self {
            whole: Collector::new(view.clone()),
            blocks: (0..BLOCKS).map(block).collect(),
            start,
            length,
        }
    }

    pub(super) fn reports(&self) -> Reports {
        Reports {
            whole: Report::of([&self.whole]),
            blocks: self.blocks.iter().map(|it| Report::of([it])).collect(),
        }
    }

    fn each(&mut self) -> impl Iterator<Item = &mut Collector> {
        self.blocks.iter_mut().chain([&mut self.whole])
    }
}

impl Sink for Blocks {
    fn setup(&mut self, setup: &Setup) -> Result<()> {
        self.each().try_for_each(|collector| collector.setup(setup))
    }

    #[inline]
    fn sample(&mut self, sample: &Sample) -> Result<()> {
        let block = sample.began.saturating_sub(self.start) / self.length;
        self.blocks
            .get_mut(block as usize)
            .map_or(Ok(()), |block| block.sample(sample))?;
        self.whole.sample(sample)
    }

    fn update(&mut self, update: &Update) -> Result<()> {
        if let Update::Profile(_) = update {
            return self.whole.update(update);
        }
        self.each()
            .try_for_each(|collector| collector.update(update))
    }
}
