//! What a thread is waiting for when it blocks in a system call.

use super::names::name;

/// What a system call waits for, as far as its name tells.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Blocking {
    /// For the file or socket in its first argument.
    Descriptor {
        writes: bool,
    },
    Lock,
    /// For a lock on the file in its first argument.
    FileLock,
    /// For a socket whose descriptor is not among the arguments.
    Socket,
    Timer,
    Child,
    Poll,
    Signal,
    Disk,
    /// The system call has no wait of its own, so it met a lock or work inside the kernel.
    Other,
}

pub fn blocking(number: u32) -> Blocking {
    match name(number).trim_end_matches("_time64") {
        "read" | "readv" | "pread64" | "preadv" | "preadv2" | "recvfrom" | "recvmsg" | "recvmmsg" | "accept"
        | "accept4" | "connect" | "getdents" | "getdents64" | "ioctl" | "readahead" | "splice" | "tee"
        | "copy_file_range" => Blocking::Descriptor { writes: false },
        "write" | "writev" | "pwrite64" | "pwritev" | "pwritev2" | "sendto" | "sendmsg" | "sendmmsg" | "sendfile"
        | "sendfile64" | "vmsplice" | "fsync" | "fdatasync" | "syncfs" | "sync_file_range" | "ftruncate"
        | "fallocate" => Blocking::Descriptor { writes: true },
        "futex" | "futex_wait" | "futex_waitv" | "semop" | "semtimedop" => Blocking::Lock,
        "socketcall" => Blocking::Socket,
        "flock" | "fcntl" | "fcntl64" => Blocking::FileLock,
        "nanosleep" | "clock_nanosleep" => Blocking::Timer,
        "wait4" | "waitid" | "waitpid" | "vfork" => Blocking::Child,
        "poll" | "ppoll" | "select" | "_newselect" | "pselect6" | "epoll_wait" | "epoll_pwait" | "epoll_pwait2"
        | "io_uring_enter" | "msgrcv" | "mq_timedreceive" => Blocking::Poll,
        "pause" | "rt_sigsuspend" | "sigsuspend" | "rt_sigtimedwait" => Blocking::Signal,
        "sync" | "msync" | "io_getevents" | "io_pgetevents" => Blocking::Disk,
        _ => Blocking::Other,
    }
}
