//! Packs calls into chunks.
//!
//! Most of a call repeats from one to the next, so that part is written once in each chunk, as a
//! *context*, and later calls give its number.

use rustc_hash::FxHashMap;
use tracer_common::Outcome;

use crate::metric::{CPU_TIME, MAX_METRICS, Sample, WALL_TIME};

/// What calls share: the numbers of [`context_of`].
type Context = [u64; 13];

/// A CPU time is stored as its distance from the wall time, which is mostly nothing.
fn stored(sample: &Sample, metric: usize) -> u64 {
    match metric {
        CPU_TIME => zigzag(sample.values[WALL_TIME].wrapping_sub(sample.values[CPU_TIME])),
        _ => sample.values[metric],
    }
}

fn zigzag(difference: u64) -> u64 {
    difference << 1 ^ (difference as i64 >> 63) as u64
}

fn unzigzag(number: u64) -> u64 {
    number >> 1 ^ (number & 1).wrapping_neg()
}

/// The places of the bits that are set.
fn bits(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let bit = (mask != 0).then(|| mask.trailing_zeros() as usize)?;
        mask &= mask - 1;
        Some(bit)
    })
}

fn context_of(sample: &Sample) -> Context {
    let nonzero = bits(sample.valid)
        .filter(|&metric| stored(sample, metric) != 0)
        .map(|metric| 1 << metric);
    let name = u128::from_le_bytes(sample.thread_name);
    [
        nonzero.sum(),
        sample.valid.into(),
        sample.outcome.0.into(),
        sample.function.into(),
        sample.caller.into(),
        sample.pid.into(),
        sample.tid.into(),
        name as u64,
        (name >> 64) as u64,
        sample.cpu.into(),
        sample.period.into(),
        sample.parent.into(),
        sample.is_phase.into(),
    ]
}

/// A call with only its context filled in, and the metrics whose values follow.
fn template_of(context: Context, metrics: usize) -> Option<(Sample, u32)> {
    let [
        nonzero,
        valid,
        outcome,
        function,
        caller,
        pid,
        tid,
        name_low,
        name_high,
        cpu,
        period,
        parent,
        is_phase,
    ] = context;
    let is_sound = (nonzero | valid) >> metrics.min(MAX_METRICS) == 0
        && outcome <= Outcome::IN_FLIGHT.0.into();
    let sample = Sample {
        valid: valid as u32,
        outcome: Outcome(outcome as u8),
        function: function.try_into().ok()?,
        caller: caller.try_into().ok()?,
        pid: pid.try_into().ok()?,
        tid: tid.try_into().ok()?,
        thread_name: (u128::from(name_high) << 64 | u128::from(name_low)).to_le_bytes(),
        cpu: cpu.try_into().ok()?,
        period: period.try_into().ok()?,
        parent: parent.try_into().ok()?,
        is_phase: is_phase != 0,
        ..Sample::default()
    };
    is_sound.then_some((sample, nonzero as u32))
}

/// One chunk as it is written.
#[derive(Default)]
pub struct Packer {
    pub bytes: Vec<u8>,
    contexts: FxHashMap<Context, u64>,
    began: u64,
}

impl Packer {
    pub fn add(&mut self, sample: &Sample) {
        let (context, next) = (context_of(sample), self.contexts.len() as u64);
        let number = *self.contexts.entry(context).or_insert(next);
        self.put(number);
        if number == next {
            context.into_iter().for_each(|field| self.put(field));
        }
        let since_last = sample
            .began
            .wrapping_sub(std::mem::replace(&mut self.began, sample.began));
        self.put(zigzag(since_last));
        self.put(sample.overhead);
        bits(context[0] as u32).for_each(|metric| self.put(stored(sample, metric)));
    }

    #[inline]
    fn put(&mut self, number: u64) {
        self.bytes.extend(unsigned_varint::encode::u64(
            number,
            &mut unsigned_varint::encode::u64_buffer(),
        ));
    }
}

/// One chunk as it is read.
pub struct Unpacker<'a> {
    rest: &'a [u8],
    metrics: usize,
    templates: Vec<(Sample, u32)>,
    began: u64,
}

impl<'a> Unpacker<'a> {
    /// The most contexts in a chunk. A writer ends its chunks long before.
    const MAX_CONTEXTS: usize = 1 << 16;

    pub fn new(chunk: &'a [u8], metrics: usize) -> Self {
        Self {
            rest: chunk,
            metrics,
            templates: Vec::new(),
            began: 0,
        }
    }

    pub fn is_done(&self) -> bool {
        self.rest.is_empty()
    }

    /// The next call, or `None` if the bytes make no sense.
    #[inline]
    pub fn next(&mut self) -> Option<&Sample> {
        let rest = &mut self.rest;
        let mut take = || {
            let number;
            (number, *rest) = unsigned_varint::decode::u64(rest).ok()?;
            Some(number)
        };
        let number = take()? as usize;
        if number == self.templates.len() && number < Self::MAX_CONTEXTS {
            let mut context = Context::default();
            context
                .iter_mut()
                .try_for_each(|field| take().map(|it| *field = it))?;
            self.templates.push(template_of(context, self.metrics)?);
        }
        // The values that a context leaves out are never written, so they stay zero.
        let (sample, nonzero) = self.templates.get_mut(number)?;
        self.began = self.began.wrapping_add(unzigzag(take()?));
        (sample.began, sample.overhead, sample.values[CPU_TIME]) = (self.began, take()?, 0);
        for metric in bits(*nonzero) {
            sample.values[metric] = take()?;
        }
        if sample.value(CPU_TIME).is_some() {
            sample.values[CPU_TIME] =
                sample.values[WALL_TIME].wrapping_sub(unzigzag(sample.values[CPU_TIME]));
        }
        Some(sample)
    }
}
