//! Source lines and inlined functions, in each form that DWARF comes in.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use object::LittleEndian as LE;
use object::read::elf::SectionHeader;
use testkit::{Fixture, Target};

use super::{only, start};
use crate::resolve::dwarf::{Cache, Dwarf};
use crate::resolve::elf::Elf;
use crate::resolve::{Effort, Image, InlineFrame, SourceLine};

const CPP: &str = "resolve/merged.cpp";
const RUST: &str = "resolve/merged.rs";

fn cpp(flags: &[&str]) -> Fixture {
    let discarding = ["-ffunction-sections", "-Wl,--gc-sections"];
    Fixture::new(CPP).flags(&discarding).flags(flags)
}

/// The line of a fixture that ends in `comment`.
fn line_of(fixture: &str, comment: &str) -> SourceLine {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let path = workspace.join("testkit/fixtures").join(fixture);
    let text = fs::read_to_string(&path).unwrap();
    let index = text.lines().position(|it| it.ends_with(comment)).unwrap();
    SourceLine {
        file: path.display().to_string(),
        line: index as u64 + 1,
    }
}

fn frame(function: &str, fixture: &str, comment: &str) -> InlineFrame {
    InlineFrame {
        function: function.to_owned(),
        line: Some(line_of(fixture, comment)),
    }
}

fn inlined(image: &Image, pattern: &str, effort: Effort) -> Vec<String> {
    let found = image.inlined(&pattern.parse().unwrap(), effort).into_iter();
    found
        .map(|it| format!("{} in {}", it.name, it.callers.join(", ")))
        .collect()
}

fn addresses_of(image: &Image, file: &str, line: u64) -> Vec<u64> {
    let executable = &image.loaded[0];
    let addresses = executable.object.addresses_of_line(file, line).into_iter();
    addresses.map(|it| executable.to_process(it)).collect()
}

fn run(program: &str, folder: &Path, arguments: &[&str]) -> Result<()> {
    testkit::run(Command::new(program).current_dir(folder).args(arguments))?.success()?;
    Ok(())
}

/// What holds for every build of the C++ fixture.
fn check_cpp(target: &Target, image: &Image) -> Result<()> {
    let submit = target.greeting().get("submit")?;
    let opening = Some(line_of(CPP, "opens submit"));
    assert_eq!(
        image.source_lines(&[submit, 1, submit]),
        [opening.clone(), None, opening]
    );

    let code: Vec<_> = image.extent(submit).unwrap().range.collect();
    let stacks = image.inline_frames(&code);
    let nested = vec![
        frame("store::Config::get<bool>", CPP, "in get"),
        frame("store::is_enabled", CPP, "calls get"),
        frame("store::submit", CPP, "calls is_enabled"),
    ];
    assert!(stacks.contains(&nested), "{stacks:#?}");
    assert!(
        stacks
            .iter()
            .all(|it| it.last().unwrap().function == "store::submit")
    );

    let get_bool = "store::Config::get<bool> in store::submit";
    let get_long = "store::Config::get<long> in store::flush";
    let poke = "store::(anonymous namespace)::Hidden::poke in store::flush";
    for (pattern, expected) in [
        ("merged:Config::get<bool>", &[get_bool][..]),
        ("merged:get", &[get_bool, get_long]),
        ("merged:Config::*", &[get_bool, get_long]),
        ("merged:_ZNK5store6Config3getIlEET_v", &[get_long]),
        ("merged:store::Hidden::poke", &[poke]),
        ("merged:is_enabled", &["store::is_enabled in store::submit"]),
        ("merged:is_enable", &[]),
        ("merged:Config::poke", &[]),
        ("merged:submit", &[]),
        ("other:is_enabled", &[]),
    ] {
        for effort in [Effort::Quick, Effort::Thorough] {
            assert_eq!(inlined(image, pattern, effort), expected, "{pattern}");
        }
    }
    Ok(())
}

#[test]
fn every_form_of_dwarf_gives_the_same_answers() -> Result<()> {
    for flags in [
        &["-gdwarf-5"][..],
        &["-gdwarf-4"],
        &["-gdwarf64"],
        &["-no-pie", "-gz=zlib"],
        &["-Wl,--compress-debug-sections=zlib-gnu"],
        &["-Wl,--compress-debug-sections=zstd"],
        &["-flto"],
    ] {
        println!("with {flags:?}");
        let (target, image) = start(cpp(flags).build()?)?;
        check_cpp(&target, &image)?;
    }
    Ok(())
}

#[test]
fn names_that_dwz_moved_to_a_supplement_are_found() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (folder, built) = (folder.path(), cpp(&[]).build()?);
    for copy in ["merged", "twin"] {
        run("cp", folder, &[built.to_str().unwrap(), copy])?;
    }
    let shared = folder.join("shared");
    run(
        "dwz",
        folder,
        &["-m", shared.to_str().unwrap(), "merged", "twin"],
    )?;
    let (target, image) = start(folder.join("merged"))?;
    check_cpp(&target, &image)?;

    fs::remove_file(shared)?;
    let (_target, image) = start(folder.join("merged"))?;
    assert!(inlined(&image, "merged:is_enabled", Effort::Thorough).is_empty());
    Ok(())
}

#[test]
fn a_separate_debug_file_is_read() -> Result<()> {
    // Debian's debug files for the C library, which is stripped, are compressed too.
    let (_target, image) = start(cpp(&["-g0"]).build()?)?;
    let malloc = only(&image, "libc:malloc").entries[0].address;
    let line = image
        .source_lines(&[malloc])
        .remove(0)
        .expect("install libc6-dbg");
    assert!(line.file.ends_with("malloc/malloc.c"), "{line}");
    assert_eq!(
        image.inline_frames(&[malloc])[0].last().unwrap().function,
        "malloc"
    );
    assert_eq!(
        inlined(&image, "checked_request2size", Effort::Thorough).len(),
        1
    );
    assert!(inlined(&image, "checked_request2size", Effort::Quick).is_empty());
    Ok(())
}

#[test]
fn without_dwarf_there_are_no_answers() -> Result<()> {
    let (target, image) = start(cpp(&["-g0"]).build()?)?;
    let submit = target.greeting().get("submit")?;
    image.prefetch_dwarf();
    assert_eq!(image.source_lines(&[submit]), [None]);
    assert_eq!(image.inline_frames(&[submit]), [[]]);
    assert!(inlined(&image, "merged:get", Effort::Thorough).is_empty());
    Ok(())
}

#[test]
fn a_line_leads_to_its_code() -> Result<()> {
    let (target, image) = start(cpp(&[]).build()?)?;
    let submit = target.greeting().get("submit")?;
    let SourceLine { file, line } = line_of(CPP, "opens submit");
    for file in [&file, "merged.cpp", "./resolve/merged.cpp"] {
        assert_eq!(addresses_of(&image, file, line), [submit], "{file}");
        assert_eq!(addresses_of(&image, file, line - 1), [submit], "{file}");
    }
    for file in ["erged.cpp", "solve/merged.cpp", "/merged.cpp", ""] {
        assert!(addresses_of(&image, file, line).is_empty(), "{file}");
    }
    assert!(addresses_of(&image, &file, 1000).is_empty());

    let functions = |comment| {
        let addresses = addresses_of(&image, &file, line_of(CPP, comment).line);
        let stacks = image.inline_frames(&addresses).into_iter();
        let mut names: Vec<_> = stacks.map(|mut it| it.pop().unwrap().function).collect();
        names.sort();
        names.dedup();
        names
    };
    assert_eq!(functions("before the call"), ["store::submit"]);
    assert_eq!(functions("in get"), ["store::flush", "store::submit"]);
    Ok(())
}

#[test]
fn c_functions_are_found_in_their_callers() -> Result<()> {
    let (_target, image) = start(Fixture::new("inlined.c").build()?)?;
    for (pattern, expected) in [
        ("always_merged", "always_merged in first_caller"),
        ("sometimes_merged", "sometimes_merged in second_caller"),
    ] {
        assert_eq!(inlined(&image, pattern, Effort::Quick), [expected]);
    }
    Ok(())
}

#[test]
fn rust_functions_are_found_in_their_callers() -> Result<()> {
    let (target, image) = start(Fixture::new(RUST).build()?)?;
    let found = inlined(&image, "merged:Pool::grow", Effort::Thorough);
    assert_eq!(found, ["merged::Pool::grow in merged::refill"]);
    let expected = [
        frame("merged::Pool::grow", RUST, "in grow"),
        frame("merged::refill", RUST, "calls grow"),
    ];
    assert_eq!(
        image.inline_frames(&[target.greeting().get("refill")?]),
        [expected]
    );
    Ok(())
}

/// Where the file holds each debug section.
fn debug_sections(elf: &Elf) -> Vec<(usize, usize)> {
    let sections = elf.sections();
    let is_debug = |it: &&_| {
        sections
            .section_name(LE, it)
            .unwrap()
            .starts_with(b".debug_")
    };
    let ranges = sections
        .iter()
        .filter(is_debug)
        .filter_map(|it| it.file_range(LE));
    ranges
        .map(|(start, size)| (start as usize, size as usize))
        .collect()
}

/// How many answers the DWARF in `bytes` gives to one question of each kind.
fn answers(bytes: &[u8]) -> Result<usize> {
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, bytes)?;
    let (elf, cache) = (Elf::map(file.as_file())?, Cache::default());
    let code: Vec<_> = elf.section_addresses(".text").unwrap().collect();
    let Some(dwarf) = Dwarf::of(&elf, &cache) else {
        return Ok(0);
    };
    Ok(dwarf.lines(&code).iter().flatten().count()
        + dwarf.stacks(&code).iter().flatten().count()
        + dwarf.addresses_of_line("merged.cpp", 11).len()
        + dwarf.copies(&"*".parse()?).len())
}

#[test]
fn a_section_that_claims_a_false_size_is_ignored() -> Result<()> {
    let elf = Elf::map(&fs::File::open(cpp(&["-no-pie", "-gz=zlib"]).build()?)?)?;
    assert!(answers(elf.bytes())? > 0);
    for size in [0, 9, 1 << 20, 1 << 40, u64::MAX] {
        let mut bytes = elf.bytes().to_vec();
        for (start, _) in debug_sections(&elf) {
            bytes[start + 8..start + 16].copy_from_slice(&size.to_le_bytes());
        }
        assert_eq!(answers(&bytes)?, 0, "{size}");
    }
    Ok(())
}

#[test]
fn damaged_dwarf_is_read_as_far_as_it_goes() -> Result<()> {
    let mut random = fastrand::Rng::with_seed(1);
    for flag in [
        "-gdwarf-5",
        "-gdwarf-4",
        "-gdwarf64",
        "-flto",
        "-Wl,--compress-debug-sections=zstd",
    ] {
        let elf = Elf::map(&fs::File::open(cpp(&[flag]).build()?)?)?;
        let sections = debug_sections(&elf);
        let intact = answers(elf.bytes())?;
        let mut partial = 0;
        for _ in 0..200 {
            let mut bytes = elf.bytes().to_vec();
            for _ in 0..random.usize(1..8) {
                let (start, size) = sections[random.usize(..sections.len())];
                let rest = &mut bytes[start..start + size][random.usize(..size)..];
                match random.bool() {
                    true => rest[0] = random.u8(..),
                    false => rest
                        .iter_mut()
                        .take(random.usize(1..10))
                        .for_each(|it| *it = 0xff),
                }
            }
            partial += usize::from((1..intact).contains(&answers(&bytes)?));
        }
        assert!(partial > 0, "{flag}");
    }
    Ok(())
}
