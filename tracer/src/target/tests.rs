//! Opening processes, and what is refused.

use std::io::read_to_string;
use std::process::{Command, Stdio};

use anyhow::Result;
use rustix::fs::{CWD, FileType, Mode, mknodat};
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

use super::Process;

fn refusal(pid: u32) -> String {
    Process::open(pid).unwrap_err().to_string()
}

#[test]
fn memory_is_read_where_it_is_mapped() -> Result<()> {
    static WORD: u64 = 0x0123_4567_89ab_cdef;
    let process = Process::open(std::process::id())?;
    assert_eq!(process.read_u64(&raw const WORD as u64), Some(WORD));
    assert_eq!(process.read_u64(0), None);
    assert_eq!(process.read_u64(u64::MAX), None);
    Ok(())
}

#[test]
fn a_pid_that_cannot_exist_is_refused() {
    for pid in [0, i32::MAX as u32, u32::MAX] {
        assert!(refusal(pid).starts_with("no process has pid"), "{pid}");
    }
}

#[test]
fn a_thread_id_is_refused_with_its_process() {
    let thread = std::thread::spawn(|| refusal(rustix::thread::gettid().as_raw_pid() as u32));
    let advice = format!("--pid {}", std::process::id());
    assert!(thread.join().unwrap().ends_with(&advice));
}

#[test]
fn an_exit_is_noticed_and_a_zombie_refused() -> Result<()> {
    let mut child = Command::new("cat").stdin(Stdio::piped()).spawn()?;
    let process = Process::open(child.id())?;
    assert!(!process.has_exited());

    drop(child.stdin.take());
    let without_reaping = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
    waitid(WaitId::Pid(Pid::from_child(&child)), without_reaping)?;
    assert!(process.has_exited());
    assert!(refusal(child.id()).contains("(cat) is a zombie"));
    child.wait()?;
    Ok(())
}

#[test]
fn only_regular_files_are_opened() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (file, fifo) = (folder.path().join("file"), folder.path().join("fifo"));
    std::fs::write(&file, "text")?;
    mknodat(CWD, &fifo, FileType::Fifo, Mode::RWXU, 0)?;

    let process = Process::open(std::process::id())?;
    assert_eq!(read_to_string(process.open_in_root(&file)?)?, "text");
    for path in [&fifo, folder.path()] {
        let error = process.open_in_root(path).unwrap_err();
        assert_eq!(error.to_string(), "not a regular file");
    }
    Ok(())
}
