//! `tracer list`.

use anyhow::Result;

use super::{
    arguments::List,
    output::{Destination, Functions},
};
use crate::{
    report,
    trace::{self, Source},
};

pub fn list(arguments: List) -> Result<()> {
    let mut destination = Destination::open(&arguments.output, arguments.binary.as_slice())?;
    let source = arguments
        .binary
        .map_or(Source::Process(arguments.pid.unwrap_or(0)), Source::File);
    let functions = trace::list(&source, &arguments.lookup.of(vec![arguments.pattern]))?;
    destination.write(&Functions::of(functions), |out, all| {
        report::list::write(out, &all.functions)
    })
}
