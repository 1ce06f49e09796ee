//! Closes links where no `SIGKILL` can interrupt the kernel.
//!
//! The kernel fails to restore an instruction for a task with a fatal signal pending, and does not
//! try again: the target would trap there for the rest of its life. Without `uprobe_multi` a
//! `close` waits long before that step, so a kill often finds one under way. A process that is
//! already dying takes no further signal, so the links go to one that dies holding them.

use std::{
    ffi::{c_int, c_void},
    io::{self, IoSlice, IoSliceMut},
    mem::{self, MaybeUninit},
    os::fd::{AsFd, AsRawFd, OwnedFd},
    ptr,
};

use rustix::{
    cmsg_space,
    net::{
        AddressFamily, RecvAncillaryBuffer, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
        SendFlags, SocketFlags, SocketType, recvmsg, sendmsg, socketpair,
    },
    process::{Signal, getpid, kill_process},
};

/// The kernel's `SCM_MAX_FD`.
const LINKS_IN_A_MESSAGE: usize = 253;
const MESSAGE_BYTES: usize = cmsg_space!(ScmRights(LINKS_IN_A_MESSAGE));

/// Links that are about to be closed. Dropping it closes them on the spot.
pub enum Parcel {
    /// In a socket's queue and in no table of descriptors, so that only their own closer gets them.
    Posted(OwnedFd),
    /// As they were, because no socket could take them.
    Loose(Vec<OwnedFd>),
}

impl Parcel {
    /// Never blocks.
    pub fn of(links: Vec<OwnedFd>) -> Self {
        post(&links).map_or(Self::Loose(links), Self::Posted)
    }

    /// Closes the links in a short-lived process, or else here. It blocks all signals for good, so
    /// call it on a thread of its own.
    pub fn close(self) {
        let mut socket = match self {
            Self::Posted(socket) => socket,
            Self::Loose(links) => return drop(links),
        };
        let mut stack = vec![0u128; 2048];
        let mut signals = MaybeUninit::uninit();
        // Without an exit signal, the child is hidden from every other `wait`.
        let flags = libc::CLONE_VM | libc::CLONE_FILES | libc::CLONE_VFORK;
        // SAFETY: the child runs no signal handler, and this thread sleeps until it has left
        // tracer's memory, which leaves `stack` and `socket` to it.
        let child = unsafe {
            libc::sigfillset(signals.as_mut_ptr());
            libc::pthread_sigmask(libc::SIG_BLOCK, signals.as_ptr(), ptr::null_mut());
            let top = stack.as_mut_ptr_range().end;
            libc::clone(die_holding, top.cast(), flags, (&raw mut socket).cast())
        };
        if child > 0 {
            // SAFETY: the status may be null.
            unsafe { libc::waitpid(child, ptr::null_mut(), libc::__WCLONE) };
        }
    }
}

/// A socket from which copies of the links can be received.
fn post(links: &[OwnedFd]) -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let (sender, receiver) = socketpair(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    for links in links.chunks(LINKS_IN_A_MESSAGE) {
        let links = Vec::from_iter(links.iter().map(AsFd::as_fd));
        let mut space = [MaybeUninit::uninit(); MESSAGE_BYTES];
        let mut message = SendAncillaryBuffer::new(&mut space);
        message.push(SendAncillaryMessage::ScmRights(&links));
        sendmsg(
            &sender,
            &[IoSlice::new(&[0])],
            &mut message,
            SendFlags::empty(),
        )?;
    }
    Ok(receiver)
}

/// Takes no lock, since a thread that was killed may hold it.
extern "C" fn die_holding(socket: *mut c_void) -> c_int {
    // SAFETY: `Parcel::close` lends its socket.
    let socket = unsafe { &*socket.cast::<OwnedFd>() };
    let (above, flags) = (socket.as_raw_fd() + 1, libc::CLOSE_RANGE_UNSHARE);
    // SAFETY: it acts on a copy of the table, which this process then has to itself.
    if unsafe { libc::syscall(libc::SYS_close_range, above, u32::MAX, flags) } == 0 {
        while receive(socket) {}
    }
    // Unlike `exit`, this leaves no moment in which another `SIGKILL` would stay pending.
    kill_process(getpid(), Signal::KILL).is_err().into()
}

/// Takes one message's links, if there is one, and leaves them open.
fn receive(socket: &OwnedFd) -> bool {
    let mut space = [MaybeUninit::uninit(); MESSAGE_BYTES];
    let mut message = mem::ManuallyDrop::new(RecvAncillaryBuffer::new(&mut space));
    let mut byte = [0];
    recvmsg(
        socket,
        &mut [IoSliceMut::new(&mut byte)],
        &mut message,
        RecvFlags::empty(),
    )
    .is_ok_and(|it| it.bytes > 0)
}

#[cfg(test)]
mod tests {
    use std::{io::Read, thread};

    use super::*;

    #[test]
    fn every_descriptor_of_several_messages_is_closed() -> io::Result<()> {
        let (mut reader, writer) = io::pipe()?;
        let copies = (0..2 * LINKS_IN_A_MESSAGE + 1).map(|_| writer.as_fd().try_clone_to_owned());
        let parcel = Parcel::of(copies.collect::<io::Result<_>>()?);
        assert!(matches!(parcel, Parcel::Posted(_)));
        drop(writer);
        thread::spawn(|| parcel.close()).join().unwrap();
        assert_eq!(reader.read(&mut [0])?, 0);
        Ok(())
    }
}
