//! `tracer doctor`.

use anyhow::Result;

use super::{arguments::Output, output::Destination};
use crate::doctor::Diagnosis;

pub fn doctor(output: &Output) -> Result<u8> {
    let mut destination = Destination::open(output, &[])?;
    let diagnosis = Diagnosis::make()?;
    destination.write(&diagnosis, |out, it| it.write(out))?;
    Ok((!diagnosis.can_trace).into())
}
