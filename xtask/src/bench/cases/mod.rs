//! One file for each benchmark.

pub mod accuracy;
pub mod collector;
pub mod cost;
pub mod flood;
