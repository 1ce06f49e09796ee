//! One file for each benchmark.

pub mod accuracy;
pub mod budget;
pub mod bystander;
pub mod collector;
pub mod contention;
pub mod cost;
pub mod endurance;
pub mod flood;
pub mod profile;
pub mod real;
pub mod replay;
pub mod sampling;
pub mod startup;
