//! Targets with known answers, and the means to trace them, for tracer's tests and benchmarks.
//!
//! A [`Fixture`] is built from source, runs as a [`Target`], and is watched by a [`Tracer`], which
//! ends in a [`Report`]. Every wait has a time limit, and every child dies with its handle.

mod ceph;
mod fixture;
mod postgres;
mod process;
mod redis;
mod report;
mod target;
mod tracer;

pub use ceph::CephLab;
pub use fixture::{Fixture, Workshop};
pub use postgres::Postgres;
pub use process::{Outcome, run, wait_until};
pub use redis::Redis;
pub use report::{Breakdown, Calls, Function, LostTo, Metric, Report, Running};
pub use rustix::process::Signal;
pub use target::{Facts, Target};
pub use tracer::Tracer;
