//! Downloads debug files from debuginfod servers, and keeps them for the next run.

use std::collections::BTreeSet;
use std::fs::DirBuilder;
use std::io::{self, Read};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, Body};

use super::debug_file::check_build;
use super::elf::Elf;
use crate::target::open_file;

const MAX_SIZE: u64 = 4 << 30;
const MAX_REDIRECTS: u32 = 5;
const CHUNK: u64 = 1 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A server may have to unpack a large package before it answers.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(90);
const TOTAL_TIMEOUT: Duration = Duration::from_secs(30 * 60);
const PROGRESS_EVERY: Duration = Duration::from_secs(2);

/// Servers that did not answer. Waiting for them again for every library would take minutes.
static UNREACHABLE: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// The debug file of `stripped`, from the cache or from the first server that has it.
pub fn fetch(servers: &[String], stripped: &Elf, name: &str) -> Option<Elf> {
    let id = stripped.build_id_text()?;
    let path = cache_folder().map(|it| it.join(format!("{id}.debug")));
    let cached = (path.as_deref()).and_then(|it| Elf::map(&open_file(it).ok()?).ok());
    if let Some(debug) = cached.filter(|it| check_build(it, stripped).is_ok()) {
        return Some(debug);
    }
    servers.iter().find_map(|server| {
        let fetched = request(server, &id).and_then(|body| {
            let saved = body.map(|body| save(body, stripped, name, path.as_deref()));
            saved.transpose()
        });
        fetched.unwrap_or_else(|error| {
            log::warn!(
                "cannot download the debug file of {name} from {}: {error:#}; check \
                 DEBUGINFOD_URLS, or unset it",
                // What comes before an `@` is a password.
                server.rsplit('@').next().unwrap_or(server)
            );
            None
        })
    })
}

/// The file's content, or `None` if the server does not have it or has failed before.
fn request(server: &str, id: &str) -> Result<Option<Body>> {
    if UNREACHABLE.lock().is_ok_and(|it| it.contains(server)) {
        return Ok(None);
    }
    ensure!(
        cpu_suits_tls() || server.starts_with("http://"),
        "this CPU lacks the instructions that tracer's HTTPS needs"
    );
    let url = format!("{}/buildid/{id}/debuginfo", server.trim_end_matches('/'));
    match agent().get(url).call() {
        Ok(response) => Ok(Some(response.into_body())),
        Err(ureq::Error::StatusCode(404)) => Ok(None),
        Err(error @ ureq::Error::StatusCode(_)) => Err(error.into()),
        Err(error) => {
            if let Ok(mut unreachable) = UNREACHABLE.lock() {
                unreachable.insert(server.to_owned());
            }
            Err(error.into())
        }
    }
}

/// Only a whole file of the right build gets a name in the cache.
fn save(body: Body, stripped: &Elf, name: &str, path: Option<&Path>) -> Result<Elf> {
    let mut file = match path.and_then(Path::parent) {
        Some(folder) => NamedTempFile::new_in(folder),
        None => NamedTempFile::new(),
    }?;
    let length = body.content_length();
    let total = length.map_or(String::new(), |it| format!(" of {}", megabytes(it)));
    let mut reader = body.into_reader();
    let (mut done, mut next_line) = (0, Instant::now());
    loop {
        ensure!(
            done.max(length.unwrap_or(0)) <= MAX_SIZE,
            "it is larger than {} GiB",
            MAX_SIZE >> 30
        );
        if Instant::now() >= next_line {
            let done = megabytes(done);
            log::warn!("downloading the debug file of {name}: {done}{total} MB");
            next_line = Instant::now() + PROGRESS_EVERY;
        }
        match io::copy(&mut reader.by_ref().take(CHUNK), &mut file)? {
            0 => break,
            copied => done += copied,
        }
    }
    let debug = Elf::map(file.as_file())?;
    check_build(&debug, stripped)?;
    if let Some(path) = path {
        file.persist(path).context("cannot keep it in the cache")?;
    }
    Ok(debug)
}

fn megabytes(bytes: u64) -> String {
    format!("{:.1}", bytes as f64 / 1e6)
}

fn cache_folder() -> Option<PathBuf> {
    let given = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let base = (given.filter(|it| it.is_absolute()))
        .or_else(|| Some(std::env::home_dir()?.join(".cache")))?;
    let folder = base.join("tracer/debuginfod");
    let made = DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&folder);
    made.is_ok().then_some(folder)
}

fn agent() -> Agent {
    let roots = rustls_native_certs::load_native_certs().certs;
    let roots = roots.iter().map(|it| Certificate::from_der(it).to_owned());
    let tls = TlsConfig::builder()
        .unversioned_rustls_crypto_provider(Arc::new(rustls_graviola::default_provider()))
        .root_certs(RootCerts::from(roots))
        .build();
    Agent::config_builder()
        .tls_config(tls)
        .max_redirects(if cpu_suits_tls() { MAX_REDIRECTS } else { 0 })
        .user_agent(concat!("tracer/", env!("CARGO_PKG_VERSION")))
        .timeout_resolve(Some(CONNECT_TIMEOUT))
        .timeout_connect(Some(CONNECT_TIMEOUT))
        .timeout_per_read(Some(SILENCE_TIMEOUT))
        .timeout_global(Some(TOTAL_TIMEOUT))
        .build()
        .into()
}

/// On other CPUs the cryptography panics.
#[cfg(target_arch = "x86_64")]
fn cpu_suits_tls() -> bool {
    use std::arch::is_x86_feature_detected as has;
    has!("adx") && has!("aes") && has!("avx2") && has!("bmi1") && has!("pclmulqdq")
}

#[cfg(target_arch = "aarch64")]
fn cpu_suits_tls() -> bool {
    use std::arch::is_aarch64_feature_detected as has;
    has!("aes") && has!("pmull") && has!("sha2")
}
