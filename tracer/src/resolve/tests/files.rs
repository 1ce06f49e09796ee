//! Files by themselves: sound, unsuitable and damaged.

use std::fs;

use anyhow::Result;
use object::LittleEndian as LE;
use object::read::elf::SectionHeader;
use testkit::{Fixture, Target};

use super::{Folder, find, go, image_of, image_of_file, only};
use crate::plan::{Planner, Policy};
use crate::resolve::{Function, Pattern};

#[test]
fn an_unsuitable_file_is_refused_with_its_cause() -> Result<()> {
    let patch =
        |at, byte| format!(r"printf '\{byte:o}' | dd of=program bs=1 seek={at} conv=notrunc");
    for (script, cause) in [
        ("truncate -s 0 program", "empty"),
        ("truncate -s 30 program", "truncated"),
        ("truncate -s 5000 program", "truncated"),
        ("truncate -s -8 program", "truncated"),
        ("truncate -s 17G program", "larger than"),
        (&patch(4, 1), "32-bit"),
        (&patch(5, 2), "big-endian"),
        (&patch(16, 1), "object file"),
        (&patch(18, 243), "another architecture"),
        ("objcopy --only-keep-debug program", "debug file"),
        ("echo text >program", "not an ELF file"),
        ("echo '#!/bin/sh' >program", "script"),
        ("rm program", "check the path"),
        ("rm program; mkdir program", "directory"),
        ("rm program; mkfifo program", "pipe"),
    ] {
        let folder = Folder::with(Fixture::new("counted.c"))?;
        folder.run(script)?;
        let message = format!("{:#}", image_of_file(&folder.program()).unwrap_err());
        assert!(
            message.contains(cause) && message.contains("; "),
            "{script}: {message}"
        );
    }
    Ok(())
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_32_bit_process_is_refused_as_such() -> Result<()> {
    let fixture = Fixture::new("resolve/narrow.S").flags(&["-m32", "-nostdlib", "-static"]);
    let target = Target::start(fixture.build()?)?;
    let message = format!("{:#}", image_of(target.pid()).unwrap_err());
    assert!(message.contains("32-bit code"), "{message}");
    Ok(())
}

#[test]
fn many_patterns_find_together_what_each_finds_alone() -> Result<()> {
    let summary = |all: &[Function]| -> Vec<_> {
        let parts = |it: &Function| (it.symbol.clone(), it.entries.clone(), it.cold.clone());
        all.iter().map(parts).collect()
    };
    for fixture in [
        Fixture::new("resolve/names.cpp"),
        Fixture::new("resolve/linking.c").with("resolve/namesake.c"),
        Fixture::new("store.rs").flags(&["-Csymbol-mangling-version=v0"]),
    ] {
        let image = image_of_file(&fixture.build()?)?;
        let all = find(&image, "*");
        let texts = (all.iter().step_by(all.len() / 100 + 1)).flat_map(|it| [&it.name, &it.symbol]);
        let patterns: Vec<Pattern> = texts.filter_map(|it| it.parse().ok()).collect();
        assert!(patterns.len() > 20);
        for (pattern, found) in patterns
            .iter()
            .zip(image.find_all(&Vec::from_iter(&patterns)))
        {
            assert_eq!(summary(&found), summary(&image.find(pattern)), "{pattern}");
        }
        assert!(only(&image, "_start").size > 0);
    }
    Ok(())
}

/// Damages `folder`'s program in `rounds` ways, and returns how many functions still got a plan.
fn fuzz(folder: &Folder, pattern: &str, rounds: u64) -> Result<usize> {
    let original = fs::read(folder.program())?;
    let image = image_of_file(&folder.program())?;
    let elf = &image.loaded[0].object.elf;
    let sections = elf.sections();
    let headers = original.len() - sections.len() * 64;
    let mut regions = vec![(0, 64), (64, 800), (headers, original.len() - headers)];
    let ranges = sections.iter().filter_map(|it| it.file_range(LE));
    regions.extend(ranges.map(|(start, size)| (start as usize, size as usize)));
    regions.retain(|&(_, size)| size > 0);

    let factor = std::env::var("TRACER_FUZZ_FACTOR").map_or(Ok(1), |it| it.parse())?;
    let mut planned = 0;
    for seed in 0..rounds * factor {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut bytes = original.clone();
        for _ in 0..random.usize(1..24) {
            let (start, size) = regions[random.usize(..regions.len())];
            // Tables keep their counts and offsets at the front.
            let reach = if random.bool() { size.min(80) } else { size };
            let values = [0, 0x7f, 0x80, 0xff, random.u8(..), random.u8(..)];
            let value = random.choice(values).unwrap();
            let run = bytes[start + random.usize(..reach)..].iter_mut();
            run.take(random.usize(1..=8)).for_each(|it| *it = value);
        }
        fs::write(folder.path("damaged"), bytes)?;
        let Ok(image) = image_of_file(&folder.path("damaged")) else {
            continue;
        };
        let mut functions = find(&image, pattern);
        functions.extend(find(&image, &format!("{:#x}", random.u64(0x1000..0x1400))));
        functions.extend(find(&image, "split.c:12"));
        let policy = Policy {
            return_probes: random.bool(),
            shadow_stack: false,
        };
        let mut planner = Planner::new(&image, policy, &functions);
        for function in &functions {
            assert!(
                image.locate(function.entries[0].address).is_some(),
                "seed {seed}"
            );
            planned += usize::from(planner.plan(&function.entries).is_ok());
        }
    }
    Ok(planned)
}

#[test]
fn a_damaged_program_is_refused_or_planned() -> Result<()> {
    for (source, script) in [
        ("resolve/names.cpp", ""),
        ("resolve/split.c", ""),
        (
            "resolve/split.c",
            "objcopy --only-keep-debug program link
             objcopy --strip-all --add-gnu-debuglink=link program",
        ),
        (
            "resolve/split.c",
            "objcopy --only-keep-debug program mini; xz mini
             objcopy --strip-all --add-section .gnu_debugdata=mini.xz program",
        ),
    ] {
        let folder = Folder::with(Fixture::new(source))?;
        folder.run(script)?;
        assert!(fuzz(&folder, "*", 200)? > 0, "{source}: {script}");
    }
    Ok(())
}

#[test]
fn a_damaged_go_program_is_refused_or_planned() -> Result<()> {
    let folder = go::build("methods.go", &["-ldflags=-s -w"])?;
    assert!(fuzz(&folder, "main.*", 50)? > 0);
    Ok(())
}
