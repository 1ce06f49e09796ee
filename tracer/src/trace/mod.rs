//! Runs one trace: from names, through plans and probes, to samples.

mod absence;
mod budget;
mod catalog;
mod children;
mod contention;
mod deadman;
mod family;
mod fibers;
mod inside;
mod inventory;
mod launch;
mod outbox;
mod places;
mod probes;
mod profile;
mod reader;
mod request;
mod residents;
mod roster;
mod run;
mod settle;
mod signals;
mod supervisor;

pub use self::{
    catalog::{Layout, Names},
    contention::Search,
    inside::Inside,
    inventory::{Source, list},
    launch::LaunchError,
    profile::Profiling,
    request::{Request, Target},
    run::{Observer, plan, run},
    supervisor::Limits,
};
