//! The first signal ends the trace, and a second one the program, even while it is stuck writing.

fn action_for(signal: i32) -> libc::sigaction {
    // SAFETY: the structure is plain data, and without a new action the call only writes it.
    unsafe {
        let mut action = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut action);
        action
    }
}

/// The signals that end a trace. A hang-up does not under `nohup`.
pub fn ending_signals() -> Vec<i32> {
    let hangup = (action_for(libc::SIGHUP).sa_sigaction != libc::SIG_IGN).then_some(libc::SIGHUP);
    [libc::SIGINT, libc::SIGTERM]
        .into_iter()
        .chain(hangup)
        .collect()
}

/// Makes the kernel drop a signal's handler as it runs it. A terminal that closes can send two
/// hang-ups, so that one keeps its handler.
pub fn catch_only_once(signal: i32) {
    let mut action = action_for(signal);
    action.sa_flags |= if signal == libc::SIGHUP {
        0
    } else {
        libc::SA_RESETHAND
    };
    // SAFETY: the handler is the one that is already installed.
    unsafe { libc::sigaction(signal, &raw const action, std::ptr::null_mut()) };
}

/// Gives the signals their default actions again, which tokio never does.
pub fn restore_signals() {
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGTSTP] {
        // SAFETY: the default action runs no code of ours.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
}

/// Stops the process, and returns when it goes on. A signal to the whole process would let this
/// thread run on until another had taken it.
pub fn stop_here() {
    // SAFETY: the signal runs no handler.
    unsafe { libc::raise(libc::SIGSTOP) };
}
