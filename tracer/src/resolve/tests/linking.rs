//! Clones, aliases, segments and the work of the dynamic loader.

use std::fs;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::Result;
use rustix::process::{Pid, WaitOptions, waitpid};
use testkit::{Fixture, Target};

use super::{find, image_of, only, start};
use crate::resolve::elf::Elf;
use crate::resolve::{EntryKind, Image, Objects, Slot};

const LINKINGS: [&[&str]; 4] = [
    &["-Wl,-z,lazy"],
    &["-Wl,-z,now", "-fno-plt"],
    &["-no-pie", "-Wl,--hash-style=sysv"],
    &["-static"],
];

fn fixture(flags: &[&str]) -> Fixture {
    let sources = Fixture::new("resolve/linking.c").with("resolve/namesake.c");
    sources.flags(flags)
}

/// The executable's slot for an imported function.
fn slot_for(image: &Image, name: &str) -> Slot {
    let executable = &image.loaded[0];
    (executable.object.got().slots.keys())
        .filter_map(|&slot| image.slot(executable.to_process(slot)))
        .find(|slot| slot.name.as_deref() == Some(name))
        .unwrap()
}

#[test]
fn a_function_has_all_its_entries_under_any_alias() -> Result<()> {
    for flags in LINKINGS {
        let (target, image) = start(fixture(flags).build()?)?;
        let at = |name| target.greeting().get(name).unwrap();
        for name in ["work", "labour"] {
            let function = only(&image, &format!("linking:{name}"));
            let entries: Vec<_> = function
                .entries
                .iter()
                .map(|it| (it.kind, it.address))
                .collect();
            let expected = [
                (EntryKind::Main, at("work")),
                (EntryKind::Clone, at("clone")),
                (EntryKind::Part, at("part")),
            ];
            assert_eq!(entries, expected, "{flags:?}");
            assert_eq!(function.cold, [at("cold")]);
            assert_eq!(function.name, name);
        }
        assert_eq!(only(&image, "orphan").entries[0].kind, EntryKind::Clone);
        assert_eq!(only(&image, "main").symbol, "main");

        let helpers = find(&image, "linking:helper");
        assert_eq!(helpers.len(), 2);
        for helper in helpers {
            let has_cold = helper.entries[0].address == at("helper");
            assert_eq!(
                helper.cold,
                Vec::from_iter(has_cold.then(|| at("helper_cold")))
            );
        }
    }
    Ok(())
}

#[test]
fn addresses_lead_to_the_right_bytes() -> Result<()> {
    for flags in LINKINGS {
        let (target, image) = start(fixture(flags).build()?)?;
        let at = |name| target.greeting().get(name).unwrap();
        let mut running = [0; 16];
        image
            .process
            .as_ref()
            .unwrap()
            .read(at("work"), &mut running)?;
        let (object, offset) = image.locate(at("work")).unwrap();
        assert!(fs::read(object.probe_path())?[offset as usize..].starts_with(&running));
        assert!(image.code(at("work")).unwrap().starts_with(&running));
        assert!(
            image
                .constant(at("greeting"))
                .unwrap()
                .starts_with(b"constant\0")
        );
        assert!(image.constant(at("hook")).is_none() && image.code(at("hook")).is_none());
        assert_eq!(image.slot(at("hook")), None);
        assert_eq!(image.name_at(at("work")), Some("work"));
        assert_eq!(image.name_at(at("work") + 1), None);
        assert_eq!(
            image.extent(at("work") + 1).unwrap().range.start,
            at("work")
        );

        let bare = image.definitions("bare")[0];
        assert_eq!(image.extent(bare + 2).unwrap().range, bare..bare + 3);
        assert!(
            image.uses("getppid") && !image.uses("swapcontext"),
            "{flags:?}"
        );
    }
    Ok(())
}

#[test]
fn an_ifunc_is_the_implementation_in_use() -> Result<()> {
    let (target, image) = start(fixture(LINKINGS[0]).build()?)?;
    let in_use = target.greeting().get("strlen")?;
    assert_eq!(only(&image, "libc:strlen").entries[0].address, in_use);
    assert_eq!(slot_for(&image, "strlen").target, Some(in_use));
    only(&image, "libc:memcpy");
    Ok(())
}

#[test]
fn a_lazy_slot_is_predicted_as_the_loader_then_binds_it() -> Result<()> {
    let preload = Fixture::new("resolve/preload.c").shared().build()?;
    let mut command = Command::new(fixture(LINKINGS[0]).build()?);
    let mut target = Target::spawn(command.env("LD_PRELOAD", preload))?;
    let image = image_of(target.pid())?;
    let slots = || ["valloc", "getppid"].map(|name| slot_for(&image, name).target);

    let predicted = slots();
    target.work("")?;
    assert_eq!(predicted, slots());
    let owners = predicted.map(|it| image.locate(it.unwrap()).unwrap().0.name());
    assert_eq!(owners, ["libpreload.so", "libc.so.6"]);
    assert_eq!(find(&image, "valloc")[0].object.name(), "libpreload.so");

    let interposer = |name| image.interposer(&only(&image, name)).map(|it| it.name());
    assert_eq!(interposer("libc:valloc"), Some("libpreload.so"));
    assert_eq!(interposer("libpreload:valloc"), None);

    let executable = &image.loaded[0];
    let plt = executable.object.elf.section_addresses(".plt").unwrap();
    assert!(image.is_plt(executable.to_process(plt.start)));
    assert!(!image.is_plt(target.greeting().get("work")?));
    Ok(())
}

#[test]
fn a_process_stopped_at_exec_has_its_executable_and_loader() -> Result<()> {
    let mut command = Command::new(fixture(LINKINGS[0]).build()?);
    // SAFETY: the closure makes one system call and touches no memory.
    unsafe {
        command.pre_exec(|| match libc::ptrace(libc::PTRACE_TRACEME, 0, 0, 0) {
            0 => Ok(()),
            _ => Err(std::io::Error::last_os_error()),
        })
    };
    let mut child = command.spawn()?;
    waitpid(Some(Pid::from_child(&child)), WaitOptions::empty())?;
    let seen = image_of(child.id()).map(|image| (slot_for(&image, "getppid"), image));
    child.kill()?;
    child.wait()?;

    let (slot, image) = seen?;
    assert_eq!(slot.target, None);
    assert_eq!(image.objects().count(), 2);
    assert_eq!(image.objects().next().unwrap().name(), "linking");
    assert_eq!(image.definitions("_dl_debug_state").len(), 1);
    Ok(())
}

#[test]
fn a_replaced_executable_is_read_as_it_runs() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("program");
    // Another process makes the copy: a descriptor of ours could leak into a parallel test's fork
    // and make the exec fail with ETXTBSY.
    testkit::run(Command::new("cp").arg(fixture(&[]).build()?).arg(&path))?.success()?;
    let target = Target::start(&path)?;
    fs::remove_file(&path)?;
    fs::write(&path, "something else")?;

    let function = only(&image_of(target.pid())?, "program:work");
    assert_eq!(function.entries[0].address, target.greeting().get("work")?);
    Ok(())
}

#[test]
fn a_damaged_file_is_refused_or_read_within_its_bounds() -> Result<()> {
    let target = Target::start(fixture(&["-g0"]).build()?)?;
    let mut image = image_of(target.pid())?;
    let original = image.loaded[0].object.elf.bytes().to_vec();
    let work = target.greeting().get("work")?;
    let mut random = fastrand::Rng::with_seed(1);
    let mut found = 0;
    for _ in 0..300 {
        let mut bytes = original.clone();
        for _ in 0..60 {
            let at = random.usize(..bytes.len() - 8);
            bytes[at..at + random.usize(1..8)].fill(random.choice([0, 0x7f, 0xff]).unwrap());
        }
        let mut file = tempfile::tempfile()?;
        file.write_all(&bytes)?;
        if Elf::map(&file).is_err() {
            continue;
        }
        let mut objects = Objects::default();
        image.loaded[0].object = objects.get(file, "damaged".as_ref(), image.process.as_ref())?;
        found += find(&image, "damaged:*").len();
        let executable = &image.loaded[0];
        for &slot in executable.object.got().slots.keys() {
            image.slot(executable.to_process(slot));
        }
        assert!(image.code(work).is_none_or(|code| code.len() < bytes.len()));
        assert!(image.extent(work).is_none_or(|it| it.range.start <= work));
    }
    assert!(found > 0);
    Ok(())
}
