//! Hides our own stops from the program.

use super::host::{Registers, Restarts};
use crate::syscalls;

/// At a stop that we asked for: if it made a system call fail with EINTR, has that system call made again.
pub fn undo_interruption(tid: u32, registers: Registers, restarts: &mut Restarts) {
    if restarts.interrupted_syscall(&registers).is_some_and(|(syscall, [first, ..])| may_be_repeated(syscall, first)) {
        restarts.restart(tid, registers);
    }
}

/// 32-bit programs make these calls through `socketcall` and `ipc`, whose first argument says which is meant.
const SOCKETCALL_CONNECT: u16 = 3;
const IPC_SEMOP: u16 = 1;
const IPC_SEMTIMEDOP: u16 = 4;

/// Whether the system call is one that fails with EINTR on any stop, before it has done anything.
fn may_be_repeated(syscall: u32, first_argument: u64) -> bool {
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
    match &*syscalls::name(syscall) {
        "socketcall" => first_argument as u16 != SOCKETCALL_CONNECT,
        "ipc" => matches!(first_argument as u16, IPC_SEMOP | IPC_SEMTIMEDOP),
        name => starts.iter().any(|start| name.starts_with(start)),
    }
}
