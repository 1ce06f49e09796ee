//! Per-call distributions of time and hardware counters from a running process.
//!
//! The modules are the path of the data, and each depends only on those before it:
//! [`target`], [`resolve`], [`plan`], [`metric`], [`attach`], [`unwind`], [`collect`],
//! [`record`], [`report`].
//! [`trace`] drives them for a live process, [`doctor`] tries them on this machine, and
//! [`cli`] is the command line.

pub mod attach;
pub mod cli;
pub mod collect;
pub mod doctor;
pub mod metric;
pub mod plan;
pub mod record;
pub mod report;
pub mod resolve;
pub mod target;
mod timing;
pub mod trace;
pub mod unwind;
