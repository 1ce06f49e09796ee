//! Builds the programs and libraries in `fixtures/`, once for each content and set of flags.

use std::{
    env, fs,
    hash::{DefaultHasher, Hash, Hasher},
    os::unix::fs::{MetadataExt, chown},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};

use crate::run;

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures");
const CACHE: &str = env!("OUT_DIR");

/// A recipe for an executable or a shared library.
#[derive(Clone, Debug)]
pub struct Fixture {
    sources: Vec<PathBuf>,
    flags: Vec<String>,
    shared: bool,
    protects_branches: bool,
}

/// Where fixtures are built, and for which machine.
#[derive(Debug)]
pub struct Workshop {
    /// As Rust spells it.
    pub architecture: &'static str,
    /// Holds what has been built. A machine without compilers names a copy in `TESTKIT_FIXTURES`.
    pub folder: PathBuf,
    /// A folder with the other machine's libraries.
    pub libraries: Option<PathBuf>,
}

impl Fixture {
    /// Starts from `source`, a path inside `fixtures/` or an absolute one.
    ///
    /// Its extension picks the compiler (`.rs`, `.go`, `.cpp`, or else C and assembly) and its stem names
    /// the result. The build is optimised and has debug information.
    pub fn new(source: impl AsRef<Path>) -> Self {
        let empty = Self {
            sources: Vec::new(),
            flags: Vec::new(),
            shared: false,
            protects_branches: false,
        };
        empty.with(source)
    }

    /// Adds another source file, or a built library to link against.
    pub fn with(mut self, source: impl AsRef<Path>) -> Self {
        self.sources.push(Path::new(SOURCES).join(source));
        self
    }

    /// Adds compiler flags, which override the defaults.
    pub fn flags(mut self, flags: &[&str]) -> Self {
        self.flags.extend(flags.iter().map(|&flag| flag.to_owned()));
        self
    }

    /// Builds `libSTEM.so` instead of an executable.
    pub fn shared(mut self) -> Self {
        self.shared = true;
        self
    }

    /// Marks where indirect branches may land, and on aarch64 signs return addresses.
    pub fn protect_branches(mut self) -> Self {
        self.protects_branches = true;
        self
    }

    /// The `fixtures/` folder.
    pub fn sources() -> &'static Path {
        Path::new(SOURCES)
    }

    /// Returns the path of the built file, which is shared with other callers: copy it to change it.
    pub fn build(&self) -> Result<PathBuf> {
        let workshop = Workshop {
            architecture: env::consts::ARCH,
            folder: env::var_os("TESTKIT_FIXTURES").map_or(CACHE.into(), PathBuf::from),
            libraries: None,
        };
        workshop.build(self)
    }

    fn file_name(&self) -> Result<String> {
        let stem = self.sources[0]
            .file_stem()
            .context("the source has no name")?
            .display();
        Ok(if self.shared {
            format!("lib{stem}.so")
        } else {
            stem.to_string()
        })
    }

    /// Hashes the recipe, its sources, and the headers that any source may include.
    fn digest(&self, architecture: &str) -> Result<u64> {
        let mut included = Vec::new();
        for entry in fs::read_dir(Path::new(SOURCES).join("include"))? {
            included.push(entry?.path());
        }
        included.sort();

        let mut hasher = DefaultHasher::new();
        format!("{:?}", self.compiler(architecture, Path::new(""))).hash(&mut hasher);
        for file in self.sources.iter().chain(&included) {
            fs::read(file)
                .with_context(|| format!("cannot read {}", file.display()))?
                .hash(&mut hasher);
        }
        Ok(hasher.finish())
    }

    fn compiler(&self, architecture: &str, output: &Path) -> Command {
        let extension = self.sources[0].extension().unwrap_or_default();
        let gnu = |tool| format!("{architecture}-linux-gnu-{tool}");
        let mut command;
        if extension == "go" {
            command = Command::new("go");
            command
                .env("CGO_ENABLED", "0")
                .env("GOCACHE", Path::new(CACHE).join("go"));
            command
                .args(["build", "-o"])
                .arg(output)
                .args(&self.flags)
                .args(&self.sources);
            return command;
        } else if extension == "rs" {
            command = Command::new(env!("TESTKIT_RUSTC"));
            command.args(["--edition=2024", "-Copt-level=2", "-g"]);
            command.arg(format!("--target={architecture}-unknown-linux-gnu"));
            command.arg(format!("-Clinker={}", gnu("gcc")));
            command.args(self.shared.then_some("--crate-type=cdylib"));
        } else {
            command = Command::new(gnu(if extension == "cpp" { "g++" } else { "gcc" }));
            command.args(["-O2", "-g", "-Wall", "-pthread", "-D_GNU_SOURCE"]);
            command.arg(format!("-I{SOURCES}/include"));
            command.args(self.protects_branches.then_some(match architecture {
                "aarch64" => "-mbranch-protection=standard",
                _ => "-fcf-protection",
            }));
            if self.shared {
                command.args(["-shared", "-fPIC"]);
            }
        }
        command
            .args(&self.sources)
            .args(&self.flags)
            .arg("-o")
            .arg(output);
        command
    }
}

impl Workshop {
    /// Builds `fixture` unless that has been done, and returns its path.
    pub fn build(&self, fixture: &Fixture) -> Result<PathBuf> {
        let name = fixture.file_name()?;
        let folder = self
            .folder
            .join(format!("{:016x}", fixture.digest(self.architecture)?));
        let built = folder.join(&name);
        if built.exists() {
            return Ok(built);
        }

        let staging = tempfile::tempdir_in(&self.folder)?;
        let mut compiler = fixture.compiler(self.architecture, &staging.path().join(&name));
        compiler.args(
            self.libraries
                .iter()
                .map(|it| format!("-L{}", it.display())),
        );
        run(&mut compiler)
            .with_context(|| {
                format!("{fixture:?} is not prebuilt, as a guest of test-vm needs it")
            })?
            .success()?;
        // What root builds must stay usable by, and removable for, the owner of the checkout.
        chown(
            staging.path(),
            Some(fs::metadata(&self.folder)?.uid()),
            None,
        )?;
        // The rename publishes a whole file or nothing, and fails if a parallel build won the race.
        match fs::rename(staging.path(), &folder) {
            Err(error) if !built.exists() => {
                Err(error).with_context(|| format!("cannot create {}", folder.display()))
            }
            _ => Ok(built),
        }
    }
}
