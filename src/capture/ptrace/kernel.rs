//! Safe forms of ptrace, and of the other system calls that a tracer needs.
//!
//! A tracee can be killed at any moment. Requests then fail, and its death is the next thing that `wait` reports.

use crate::capture::system::check;
use std::io;
use std::os::fd::RawFd;
use std::time::Duration;

/// The signal that asks the tracer to leave.
pub const LEAVE: i32 = libc::SIGUSR1;
pub const SYSCALL_STOP: i32 = libc::SIGTRAP | 0x80;

/// Makes a ptrace request. It is only for requests that take no pointer.
pub fn request(what: libc::c_uint, tid: u32, data: i32) -> io::Result<()> {
    // SAFETY: none of these requests touches our memory.
    check(unsafe { libc::ptrace(what, tid, 0usize, data as usize) }).map(drop)
}

/// Makes a ptrace request that fills in a `T`, which must be made of integers.
pub(super) fn fetch<T>(what: libc::c_uint, tid: u32) -> Option<T> {
    let mut value = std::mem::MaybeUninit::<T>::zeroed();
    // SAFETY: the kernel writes one `T` at most, and any bytes are a valid `T`.
    unsafe { (libc::ptrace(what, tid, size_of::<T>(), value.as_mut_ptr()) >= 0).then(|| value.assume_init()) }
}

/// With `is_filtered`, tracees die with the tracer, since their system calls would fail without it.
fn options(is_filtered: bool) -> i32 {
    let tasks = libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACEVFORK | libc::PTRACE_O_TRACECLONE;
    let filter = if is_filtered { libc::PTRACE_O_TRACESECCOMP | libc::PTRACE_O_EXITKILL } else { 0 };
    libc::PTRACE_O_TRACESYSGOOD | libc::PTRACE_O_TRACEEXEC | libc::PTRACE_O_TRACEEXIT | tasks | filter
}

pub fn seize(tid: u32) -> io::Result<()> {
    request(libc::PTRACE_SEIZE, tid, options(false))
}

pub fn seize_without_forks(tid: u32) -> io::Result<()> {
    request(libc::PTRACE_SEIZE, tid, libc::PTRACE_O_TRACECLONE | libc::PTRACE_O_TRACEEXEC)
}

pub fn expect_filter(tid: u32) {
    let _ = request(libc::PTRACE_SETOPTIONS, tid, options(true));
}

pub fn interrupt(tid: u32) {
    let _ = request(libc::PTRACE_INTERRUPT, tid, 0);
}

/// Leaves the thread stopped as it would be without us, until SIGCONT.
pub fn listen(tid: u32) {
    let _ = request(libc::PTRACE_LISTEN, tid, 0);
}

pub fn resume(tid: u32, stop_at_syscalls: bool, signal: i32) {
    let _ = request(if stop_at_syscalls { libc::PTRACE_SYSCALL } else { libc::PTRACE_CONT }, tid, signal);
}

pub fn detach(tid: u32, signal: i32) {
    let _ = request(libc::PTRACE_DETACH, tid, signal);
}

/// The detail of the event at which the thread has stopped: a child's id, its own former id, or an exit status.
pub fn event_message(tid: u32) -> Option<u64> {
    fetch(libc::PTRACE_GETEVENTMSG, tid)
}

pub fn signal_code(tid: u32) -> Option<i32> {
    fetch::<libc::siginfo_t>(libc::PTRACE_GETSIGINFO, tid).map(|info| info.si_code)
}

/// The kernel's `ptrace_syscall_info`.
#[repr(C)]
pub struct SyscallStop {
    pub step: u8,
    pub architecture: u32,
    place: [u64; 2],
    /// At the return, this is the result.
    pub number: u64,
    pub arguments: [u64; 6],
    pub filter_data: u32,
}

pub fn syscall_stop(tid: u32) -> Option<SyscallStop> {
    fetch(libc::PTRACE_GET_SYSCALL_INFO, tid)
}

pub fn write_memory(tid: u32, address: u64, bytes: &[u8]) -> bool {
    let ours = libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
    let theirs = libc::iovec { iov_base: address as *mut libc::c_void, iov_len: bytes.len() };
    // SAFETY: the kernel only reads `bytes`, and checks the other address itself.
    unsafe { libc::process_vm_writev(tid as i32, &ours, 1, &theirs, 1, 0) == bytes.len() as isize }
}

/// A thread that has stopped or ended, and its wait status. An error means that no tracee is left.
pub fn next_stop() -> io::Result<Option<(u32, i32)>> {
    let mut status = 0;
    // SAFETY: the pointer is to a live integer.
    let tid = check(unsafe { libc::waitpid(-1, &mut status, libc::__WALL | libc::WNOHANG) })?;
    Ok((tid > 0).then_some((tid as u32, status)))
}

/// Sleeps until a tracee stops or the time is up. Returns whether we were asked to leave.
pub fn sleep(timeout: Duration) -> bool {
    let timeout = libc::timespec { tv_sec: timeout.as_secs() as i64, tv_nsec: timeout.subsec_nanos().into() };
    // SAFETY: zeroes are a valid, empty `sigset_t`, and the pointers are to live values.
    unsafe {
        let mut wanted = std::mem::zeroed();
        libc::sigaddset(&mut wanted, libc::SIGCHLD);
        libc::sigaddset(&mut wanted, LEAVE);
        libc::sigtimedwait(&wanted, std::ptr::null_mut(), &timeout) == LEAVE
    }
}

/// Makes both ends non-blocking and the pipe large. Returns its size.
pub fn prepare_pipe(ends: [RawFd; 2]) -> usize {
    // SAFETY: no memory is involved.
    unsafe {
        ends.into_iter().for_each(|end| _ = libc::fcntl(end, libc::F_SETFL, libc::O_NONBLOCK));
        libc::fcntl(ends[0], libc::F_SETPIPE_SZ, 1 << 20);
        libc::fcntl(ends[0], libc::F_GETPIPE_SZ).max(0) as usize
    }
}

pub fn wait_writable(descriptor: RawFd) {
    // SAFETY: the pointer is to one live `pollfd`.
    unsafe { libc::poll(&mut libc::pollfd { fd: descriptor, events: libc::POLLOUT, revents: 0 }, 1, 100) };
}

/// Runs `work` in a child that keeps only those descriptors, and that no terminal or signal to our group reaches.
pub fn spawn(keep: &[RawFd], work: impl FnOnce()) -> io::Result<u32> {
    // SAFETY: the C library keeps its allocator usable across `fork`, and `work` takes no other lock. The child never
    // returns, so the owners of the descriptors that it closes are never used or dropped.
    unsafe {
        let pid = check(libc::fork())?;
        if pid == 0 {
            let mut all = std::mem::zeroed();
            libc::sigfillset(&mut all);
            libc::sigprocmask(libc::SIG_SETMASK, &all, std::ptr::null_mut());
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            libc::setsid();
            libc::chdir(c"/".as_ptr());
            libc::prctl(libc::PR_SET_NAME, c"wallprof-tracer".as_ptr());
            let entries = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
            let open: Vec<RawFd> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
            open.into_iter().filter(|descriptor| !keep.contains(descriptor)).for_each(|other| _ = libc::close(other));
            libc::_exit(std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).is_err().into());
        }
        Ok(pid as u32)
    }
}
