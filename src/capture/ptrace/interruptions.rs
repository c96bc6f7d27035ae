//! Hides our own stops from the program.

use super::host::{Registers, Restarts};
use crate::syscalls;

/// At a stop that we asked for: if it made a system call fail with EINTR, has that system call made again.
pub fn undo_interruption(tid: u32, registers: Registers, restarts: &mut Restarts) {
    if restarts.interrupted_syscall(&registers).is_some_and(|(syscall, _)| may_be_repeated(syscall)) {
        restarts.restart(tid, registers);
    }
}

/// Whether the system call is one that fails with EINTR on any stop, before it has done anything.
fn may_be_repeated(syscall: u32) -> bool {
    let starts = [
        "epoll_",
        "rt_sigtimedwait",
        "sem",
        "io_getevents",
        "io_uring_enter",
        "accept",
        "recv",
        "send",
        "read",
        "write",
    ];
    starts.iter().any(|start| syscalls::name(syscall).starts_with(start))
}
