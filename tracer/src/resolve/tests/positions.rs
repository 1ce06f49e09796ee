//! Functions by address and by source line.

use anyhow::Result;
use testkit::Fixture;

use super::{Folder, find, image_of_file, only, start};

#[test]
fn an_address_in_stripped_code_gives_the_function_around_it() -> Result<()> {
    for flag in ["-pie", "-no-pie", "-static"] {
        let folder = Folder::with(Fixture::new("resolve/split.c").flags(&[flag]))?;
        folder.run("cp program whole; strip program")?;
        let whole = image_of_file(&folder.path("whole"))?;
        let known = only(&whole, "checked");
        let (entry, cold) = (known.entries[0].address, known.cold[0]);
        assert_eq!(only(&whole, &format!("{cold:#x}")).entries, known.entries);

        let (target, image) = start(folder.program())?;
        let running = target.greeting().get("checked")?;
        for pattern in [
            format!("{entry:#x}"),
            format!("program:{:#x}", entry + 5),
            format!("{:#x}", running + 5),
        ] {
            let function = only(&image, &pattern);
            assert_eq!(function.entries[0].address, running, "{pattern} {flag}");
            assert_eq!(
                (function.name, function.size),
                (format!("{entry:#x}"), known.size)
            );
        }
        let plt = known.object.elf.section_addresses(".plt").unwrap().start;
        let first = only(&whole, "_start").entries[0].address;
        for refused in [cold, plt + 16, first, 1] {
            assert!(
                find(&image, &format!("{refused:#x}")).is_empty(),
                "{refused:#x} {flag}"
            );
        }
    }
    Ok(())
}

#[test]
fn a_line_gives_the_function_that_holds_it() -> Result<()> {
    let (target, image) = start(Fixture::new("resolve/split.c").build()?)?;
    let line = target.greeting().get("line")?;
    for file in ["split.c", "resolve/split.c", "split:split.c"] {
        assert_eq!(only(&image, &format!("{file}:{line}")).name, "checked");
    }
    assert!(find(&image, &format!("split:plit.c:{line}")).is_empty());
    Ok(())
}
