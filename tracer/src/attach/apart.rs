//! Closes links where a `SIGKILL` for tracer cannot reach.
//!
//! The kernel fails to restore an instruction for a task with a fatal signal pending, and does not
//! try again: the target would trap there for the rest of its life. Without `uprobe_multi` a
//! `close` waits long before that step, so a kill often finds one under way.

use std::{
    ffi::{c_int, c_void},
    mem::MaybeUninit,
    os::fd::OwnedFd,
    ptr,
};

/// Closes `links` in a short-lived process that shares tracer's memory and descriptors, or else
/// here. It blocks all signals for good, so call it on a thread of its own.
pub fn close_apart(mut links: Vec<OwnedFd>) {
    let mut stack = vec![0u128; 1024];
    let mut signals = MaybeUninit::uninit();
    // Without an exit signal, the child is hidden from every other `wait`.
    let flags = libc::CLONE_VM | libc::CLONE_FILES | libc::CLONE_VFORK;
    // SAFETY: the child runs no signal handler, and this thread sleeps until it has ended, which
    // leaves `stack` and `links` to it.
    let child = unsafe {
        libc::sigfillset(signals.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_BLOCK, signals.as_ptr(), ptr::null_mut());
        let top = stack.as_mut_ptr_range().end;
        libc::clone(close_all, top.cast(), flags, (&raw mut links).cast())
    };
    if child > 0 {
        // SAFETY: the status may be null.
        unsafe { libc::waitpid(child, ptr::null_mut(), libc::__WCLONE) };
    }
}

/// Takes no lock, since a thread that was killed may hold it.
extern "C" fn close_all(links: *mut c_void) -> c_int {
    // SAFETY: `close_apart` lends its vector.
    let links = unsafe { &mut *links.cast::<Vec<OwnedFd>>() };
    while let Some(link) = links.pop() {
        drop(link);
    }
    0
}
