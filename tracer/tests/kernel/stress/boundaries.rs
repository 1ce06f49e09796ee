//! Holds the planner's sites against objdump's idea of where instructions begin.

use std::{
    collections::HashSet,
    io::{BufRead, BufReader},
    process::{Command, Stdio},
    sync::Arc,
};

use anyhow::{Result, ensure};
use object::{
    LittleEndian as LE,
    elf::FileHeader64,
    read::elf::{FileHeader, ProgramHeader},
};
use tracer::{
    plan::{Planner, Policy},
    resolve::{Function, Image, Object},
};

/// The file offset of each instruction.
fn instructions(object: &Object) -> Result<HashSet<u64>> {
    let path = std::fs::canonicalize(object.probe_path())?;
    let bytes = std::fs::read(&path)?;
    let segments = FileHeader64::<LE>::parse(&*bytes)?.program_headers(LE, &*bytes)?;
    let code = segments.iter().find(|it| {
        it.p_type(LE) == object::elf::PT_LOAD && it.p_flags(LE) & object::elf::PF_X != 0
    });
    let shift = code.map_or(0, |it| it.p_vaddr(LE) - it.p_offset(LE));
    let mut objdump = Command::new("objdump")
        .args(["-dz", "--no-show-raw-insn"])
        .arg(&path)
        .stdout(Stdio::piped())
        .spawn()?;
    let lines = BufReader::new(objdump.stdout.take().expect("it is piped")).lines();
    let address = |line: String| u64::from_str_radix(line.split_once(":\t")?.0.trim(), 16).ok();
    let offsets = lines
        .map_while(Result::ok)
        .filter_map(address)
        .map(|it| it - shift)
        .collect();
    ensure!(
        objdump.wait()?.success(),
        "objdump failed on {}",
        path.display()
    );
    Ok(offsets)
}

/// Plans each function with and without return probes, and returns the number of sites checked.
pub fn check(image: &Image, object: &Arc<Object>, functions: &[Function]) -> Result<usize> {
    let instructions = instructions(object)?;
    let mut sites = HashSet::new();
    for return_probes in [false, true] {
        let mut planner = Planner::new(
            image,
            Policy {
                return_probes,
                shadow_stack: false,
            },
            functions,
        );
        for function in functions {
            for probe in planner.plan(&function.entries).unwrap_or_default().probes {
                let (owner, offset) = image.locate(probe.at.address).expect("a site is in code");
                if owner.id() == object.id() {
                    ensure!(
                        instructions.contains(&offset),
                        "{}+{offset:#x}, for {}, is inside an instruction",
                        object.name(),
                        function.symbol
                    );
                    sites.insert(offset);
                }
            }
        }
    }
    Ok(sites.len())
}
