//! Finds processes by their name, their cgroup or their parent.

use std::{collections::BTreeSet, fs, os::unix::ffi::OsStrExt, path::Path};

use anyhow::{Context, Result, ensure};
use procfs::{FromRead, process::Stat};

const CGROUPS: &str = "/sys/fs/cgroup";
/// The kernel keeps this many bytes of a command's name.
const NAME_BYTES: usize = 15;

/// The pid of every process.
pub fn all() -> BTreeSet<u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect()
}

/// The pid of a process's parent.
pub fn parent_of(pid: u32) -> Option<u32> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = Stat::from_read(String::from_utf8_lossy(&stat).as_bytes()).ok()?;
    stat.ppid.try_into().ok()
}

/// Leaves out tracer itself, kernel threads, and processes that have ended meanwhile.
fn traceable(pids: impl IntoIterator<Item = u32>) -> Vec<u32> {
    let runs_a_program = |pid: &u32| {
        let gone = |error: std::io::Error| error.kind() == std::io::ErrorKind::NotFound;
        !fs::read_link(format!("/proc/{pid}/exe")).is_err_and(gone)
    };
    pids.into_iter()
        .filter(|&pid| pid != std::process::id())
        .filter(runs_a_program)
        .collect()
}

/// The processes whose command or executable has this name.
pub fn by_name(name: &str) -> Result<Vec<u32>> {
    let name = name
        .trim()
        .rsplit('/')
        .next()
        .unwrap_or_default()
        .as_bytes();
    let has_name = |pid: &u32| {
        let command = fs::read(format!("/proc/{pid}/comm")).unwrap_or_default();
        let executable = fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
        command.strip_suffix(b"\n") == Some(&name[..name.len().min(NAME_BYTES)])
            || executable
                .file_name()
                .is_some_and(|it| it.as_bytes() == name)
    };
    let pids = traceable(all().into_iter().filter(has_name));
    ensure!(
        !pids.is_empty(),
        "no process is called `{}`; `ps -e` lists the names",
        name.escape_ascii()
    );
    Ok(pids)
}

/// The processes in a cgroup and below it. The path is a folder, or as `/proc/PID/cgroup` gives it.
pub fn by_cgroup(path: &Path) -> Result<Vec<u32>> {
    let below_root = Path::new(CGROUPS).join(path.strip_prefix("/").unwrap_or(path));
    let top = [path, &below_root]
        .into_iter()
        .find(|it| it.join("cgroup.procs").exists());
    let top = top.with_context(|| {
        format!(
            "{} is no cgroup; `cat /proc/PID/cgroup` shows a process's",
            path.display()
        )
    })?;
    let (mut folders, mut pids) = (vec![top.to_owned()], Vec::new());
    while let Some(folder) = folders.pop() {
        let members = fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
        pids.extend(members.lines().filter_map(|line| line.parse::<u32>().ok()));
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        folders.extend(
            entries
                .filter(|it| it.file_type().is_ok_and(|it| it.is_dir()))
                .map(|it| it.path()),
        );
    }
    let pids = traceable(pids);
    ensure!(
        !pids.is_empty(),
        "the cgroup {} holds no process; start its service first",
        path.display()
    );
    Ok(pids)
}
