//! Go programs, with and without symbols.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::{Folder, find, image_of_file, only, start};
use crate::resolve::go_name::GoName;

pub fn build(source: &str, flags: &[&str]) -> Result<Folder> {
    let folder = Folder::new()?;
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("../testkit/fixtures/resolve");
    let mut go = Command::new("go");
    go.arg("build").args(flags).arg("-o").arg(folder.program());
    testkit::run(go.arg(fixtures.join(source)))?.success()?;
    Ok(folder)
}

#[test]
fn go_functions_are_found_as_a_person_types_them() -> Result<()> {
    for flags in [
        &[][..],
        &["-ldflags=-s -w"],
        &["-ldflags=-s -w", "-buildmode=pie"],
        &["-ldflags=-s -w -linkmode=external", "-buildmode=pie"],
    ] {
        let folder = build("methods.go", flags)?;
        let (target, image) = start(folder.program())?;
        let at = |name| target.greeting().get(name).unwrap();
        for (pattern, expected) in [
            ("main.handle", "function"),
            ("(*Server).handle", "method"),
            ("Server.handle", "method"),
            ("program:main.(*Server).handle", "method"),
            ("Server.h*", "method"),
            (&format!("{:#x}", at("method") + 2), "method"),
        ] {
            let function = only(&image, pattern);
            assert_eq!(
                function.entries[0].address,
                at(expected),
                "{pattern} {flags:?}"
            );
            assert!(function.is_go && function.size > 0 && function.object.is_go());
        }
        assert_eq!(find(&image, "handle").len(), 2);
        assert_eq!(only(&image, "Server.cold").name, "main.(*Server).cold");
        assert_eq!(only(&image, "Map").symbol, only(&image, "Map[...]").symbol);
        assert_eq!(image.nearest(&"main.hanlde".parse()?)[0], "main.handle");
        // The first has a wrapper for calls from assembly, and the second one for calls from Go.
        for name in ["runtime.newproc", "runtime.asmcgocall", "runtime.execute"] {
            let address = only(&image, name).entries[0].address;
            assert_eq!(image.definitions(name), [address], "{name} {flags:?}");
            assert_eq!(image.name_at(address), Some(name));
        }
    }
    Ok(())
}

#[test]
fn the_c_code_of_a_go_program_is_not_go() -> Result<()> {
    let folder = build("cgo.go", &[])?;
    let image = image_of_file(&folder.program())?;
    assert!(!only(&image, "triple").is_go);
    assert!(only(&image, "main.main").is_go);
    Ok(())
}

#[test]
fn go_names_match_whole_components() {
    const SERVE: &str = "net/http.(*conn).serve";
    const GENERIC: &str = "main.(*List[go.shape.int]).Push";
    for (pattern, symbol, expected) in [
        (SERVE, SERVE, true),
        ("http.(*conn).serve", SERVE, true),
        ("http.*", SERVE, true),
        ("ttp.conn.serve", SERVE, false),
        ("(*nn).serve", SERVE, false),
        ("serve", "net/http.(*conn).serve.func1", false),
        ("Map", "type:.eq.internal/runtime/maps.Map", false),
        ("main.*", "type..hash.main.Key", false),
        ("type..hash.*", "type..hash.main.Key", true),
        ("List.Push", GENERIC, true),
        ("(*List[...]).Push", GENERIC, true),
        ("List[go.shape.int].Push", GENERIC, true),
        ("List[go.shape.string].Push", GENERIC, false),
        ("yaml.v3.Marshal", "gopkg.in/yaml%2ev3.Marshal", true),
    ] {
        let name = GoName::parse(pattern);
        let verdict = symbol.contains(name.needle()) && name.matches(symbol);
        assert_eq!(verdict, expected, "{pattern} against {symbol}");
    }
}
