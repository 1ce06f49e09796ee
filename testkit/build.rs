//! Records where rustc is, because tests that run under sudo do not have it on their `PATH`.

use std::{env, process::Command};

fn main() {
    let rustc = env::var_os("RUSTC").expect("cargo sets RUSTC");
    // `RUSTC` may be rustup's proxy, which finds no toolchain in another user's home.
    let output = Command::new(rustc)
        .args(["--print", "sysroot"])
        .output()
        .expect("rustc runs");
    let sysroot = String::from_utf8_lossy(&output.stdout);
    println!(
        "cargo::rustc-env=TESTKIT_RUSTC={}/bin/rustc",
        sysroot.trim()
    );
    println!("cargo::rerun-if-changed=build.rs");
}
