//! Keeps the probes' cost within `--max-overhead`.
//!
//! A hit that BPF ignores still pays for its trap, so the only way to spend less is to take probes
//! off. The kernel side charges every hit and raises an alarm; this side then moves the functions
//! to blame into windows, and back once they have cooled.

mod arrears;
mod blame;
mod governor;
mod ledger;
mod patience;
mod stragglers;

pub use governor::Governor;
