//! Black-box tests that trace real processes with known answers, and therefore need root.
//!
//! The targets are in `testkit/fixtures`. Each checks its own results, so every test here also
//! shows that tracing left the target unharmed.

mod budget;
mod ceph;
mod commands;
mod containers;
mod contention;
mod control_flow;
mod counters;
mod debug_files;
mod doctor;
mod endings;
mod events;
mod fibers;
mod inside;
mod manual;
mod metrics;
mod names;
mod neighbours;
mod processes;
mod profiles;
mod recordings;
mod recursion;
mod run;
mod servers;
mod spellings;
mod stress;
mod support;
mod tails;
mod threads;
mod unwinding;
mod watching;
