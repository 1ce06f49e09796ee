//! C++ names, as a person types them.

use anyhow::Result;
use testkit::{Fixture, Target};

use super::{find, only, start};
use crate::resolve::{EntryKind, Image};

fn names() -> Result<(Target, Image)> {
    start(Fixture::new("resolve/names.cpp").build()?)
}

#[test]
fn patterns_match_whole_components() -> Result<()> {
    let (_target, image) = names()?;
    let by_number = "Pool::allocate(int)";
    let by_text = "Pool::allocate(char const*) const";
    for (pattern, expected) in [
        ("allocate", &[by_text, by_number][..]),
        (" store :: Pool::allocate ", &[by_text, by_number]),
        ("store::v2_1::Pool::allocate(int)", &[by_number]),
        ("allocate(const char *)", &[by_text]),
        ("allocate(int) const", &[]),
        ("ool::allocate", &[]),
        ("store::allocate", &[]),
        ("_ZN5store4v2_14Pool8allocateEi", &[by_number]),
        ("Pool::*alloc*", &[by_text, by_number, "Pool::deallocate()"]),
        ("label", &["Pool::label[abi:cxx11]()"]),
        ("label[abi:cxx11](void)", &["Pool::label[abi:cxx11]()"]),
        ("Pool::Pool", &["Pool::Pool()"]),
        ("~Pool", &["Pool::~Pool()", "Pool::~Pool()"]),
        ("Pool::operator()", &["Pool::operator()(int)"]),
        ("operator*", &["Pool::operator*()"]),
        ("operator <", &["Pool::operator<(Pool const&)"]),
        ("operator new", &["Pool::operator new(unsigned long)"]),
        ("operator new []", &["Pool::operator new[](unsigned long)"]),
        ("Cursor<true>::copy", &["Cursor<true>::copy()"]),
        ("copy", &["Cursor<false>::copy()", "Cursor<true>::copy()"]),
        ("outer", &["outer()"]),
    ] {
        let found: Vec<_> = find(&image, &format!("names:{pattern}"))
            .iter()
            .map(|it| format!("{}{}", it.name, it.signature).replace("store::v2_1::", ""))
            .collect();
        assert_eq!(found, expected, "{pattern}");
    }
    Ok(())
}

#[test]
fn a_thunk_is_an_entry_of_its_function() -> Result<()> {
    let (_target, image) = names()?;
    for pattern in [
        "Both::submit",
        "_ZN4Both6submitEv",
        "_ZThn8_N4Both6submitEv",
    ] {
        let entries = only(&image, pattern).entries;
        let kinds: Vec<_> = entries.iter().map(|entry| entry.kind).collect();
        assert_eq!(kinds, [EntryKind::Main, EntryKind::Thunk], "{pattern}");
    }
    Ok(())
}

#[test]
fn only_a_function_that_catches_has_landing_pads() -> Result<()> {
    let (target, image) = names()?;
    for (name, expected) in [("guarded", true), ("outer", false)] {
        let address = target.greeting().get(name)?;
        let extent = image.extent(address + 1).unwrap();
        assert_eq!(extent.range.start, address);
        assert_eq!(extent.has_landing_pads, expected, "{name}");
    }
    Ok(())
}

#[test]
fn mistakes_get_suggestions() -> Result<()> {
    let (_target, image) = names()?;
    for (mistake, meant) in [
        ("names:sumbit", "Both::submit"),
        ("names:GUARDED", "guarded"),
        ("names:dealloc", "store::v2_1::Pool::deallocate"),
        ("Bath::submit", "Both::submit"),
    ] {
        assert!(find(&image, mistake).is_empty());
        assert_eq!(image.nearest(&mistake.parse()?)[0], meant);
    }
    assert!(image.nearest(&"qqqqzzzzqqqq".parse()?).is_empty());
    Ok(())
}
