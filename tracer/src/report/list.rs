//! The functions that can be traced, as `tracer list` prints them.

use std::io::{self, Write};

use serde::Serialize;

use super::{
    names::{fit, printable},
    units::{count, time},
};
use crate::{collect::FunctionInfo, resolve::SourceLine};

/// One function.
#[derive(Debug, Serialize)]
pub struct Listed {
    /// Which.
    #[serde(flatten)]
    pub info: FunctionInfo,
    /// The bytes of its main entry's code.
    pub size: u64,
    /// Where it begins.
    pub source: Option<SourceLine>,
    /// What a traced call costs on a typical virtual machine. Absent if it is refused.
    pub typical_cost_ns: Option<u32>,
}

/// One line for each function, with the name last and whole, for `grep`.
pub fn write(out: &mut dyn Write, functions: &[Listed]) -> io::Result<()> {
    writeln!(
        out,
        "{:>8} {:>8}  {:<18} {:<26} NAME",
        "COST", "BYTES", "OBJECT", "SOURCE"
    )?;
    for Listed {
        info,
        size,
        source,
        typical_cost_ns,
    } in functions
    {
        let cost = typical_cost_ns.map_or("refused".into(), |it| time(it.into()));
        let source = source.as_ref().map_or("-".into(), ToString::to_string);
        let source = fit(source.rsplit('/').next().unwrap_or_default(), 26);
        let (object, name, signature) = (
            fit(&info.object, 18),
            printable(&info.name),
            printable(&info.signature),
        );
        let reason = info
            .refused
            .as_ref()
            .map_or(String::new(), |why| format!("  ({})", printable(why)));
        writeln!(
            out,
            "{cost:>8} {:>8}  {object:<18} {source:<26} {name}{signature}{reason}",
            count(*size)
        )?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_in_a_refusal_stays_text() {
        let info = FunctionInfo {
            refused: Some("it jumps to a\x1b[2J\n".into()),
            ..FunctionInfo::default()
        };
        let listed = Listed {
            info,
            size: 1,
            source: None,
            typical_cost_ns: None,
        };
        let mut out = Vec::new();
        write(&mut out, &[listed]).unwrap();
        assert!(out.ends_with(b"(it jumps to a\\u{1b}[2J\\n)\n"));
    }
}
