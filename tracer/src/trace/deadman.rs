//! Kernel timers that act if the supervisor stops running while probes are on.
//!
//! Nothing in a stopped process can take probes off, but the kernel can wake it or end it.

use std::{io, time::Duration};

/// After this long, tracer is killed. That takes its probes off, even if it is frozen or hung.
const KILL_AFTER: Duration = Duration::from_secs(60);

struct Timer(libc::timer_t);

impl Timer {
    fn sending(signal: i32) -> io::Result<Self> {
        // SAFETY: the structure is plain data, and the call writes only the id.
        unsafe {
            let mut event: libc::sigevent = std::mem::zeroed();
            (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_SIGNAL, signal);
            let mut id = std::ptr::null_mut();
            match libc::timer_create(libc::CLOCK_MONOTONIC, &raw mut event, &raw mut id) {
                0 => Ok(Self(id)),
                _ => Err(io::Error::last_os_error()),
            }
        }
    }

    /// Fires every `interval` from now on; zero stops it.
    fn set(&self, interval: Duration) {
        let time = libc::timespec {
            tv_sec: interval.as_secs() as _,
            tv_nsec: interval.subsec_nanos().into(),
        };
        let setting = libc::itimerspec {
            it_interval: time,
            it_value: time,
        };
        // SAFETY: the timer exists until `self` is dropped.
        unsafe { libc::timer_settime(self.0, 0, &raw const setting, std::ptr::null_mut()) };
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        // SAFETY: the timer exists, and is not used again.
        unsafe { libc::timer_delete(self.0) };
    }
}

/// Sends this process `SIGCONT`, and later `SIGKILL`, unless it is reset in time.
pub struct Deadman {
    wake: Timer,
    kill: Timer,
    wake_after: Duration,
}

impl Deadman {
    pub fn new(wake_after: Duration) -> io::Result<Self> {
        Ok(Self {
            wake: Timer::sending(libc::SIGCONT)?,
            kill: Timer::sending(libc::SIGKILL)?,
            wake_after,
        })
    }

    pub fn reset(&self) {
        self.wake.set(self.wake_after);
        self.kill.set(KILL_AFTER);
    }

    /// For as long as no probe is on.
    pub fn disarm(&self) {
        self.wake.set(Duration::ZERO);
        self.kill.set(Duration::ZERO);
    }
}
