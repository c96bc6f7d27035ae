//! The ptrace requests that only arm64 needs.

use crate::capture::ptrace::kernel;

/// The kernel's sets of registers, by the types of their ELF notes.
#[derive(Clone, Copy)]
pub enum RegisterSet {
    General = 1,
    ThreadPointer = 0x401,
    Syscall = 0x404,
}

/// Returns how many bytes were filled in.
pub fn read_register_set(tid: u32, set: RegisterSet, bytes: &mut [u8]) -> Option<usize> {
    let mut buffer = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
    // SAFETY: the kernel writes only inside `bytes`, and to the length in `buffer`.
    let result = unsafe { libc::ptrace(libc::PTRACE_GETREGSET, tid, set as usize, &raw mut buffer) };
    (result >= 0).then_some(buffer.iov_len)
}

pub fn write_register_set(tid: u32, set: RegisterSet, bytes: &[u8]) {
    let mut buffer = libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
    // SAFETY: the kernel only reads `bytes`, and writes only to the length in `buffer`.
    unsafe { libc::ptrace(libc::PTRACE_SETREGSET, tid, set as usize, &raw mut buffer) };
}

/// Eight bytes of code, even where that may only be executed. They are all ones if they cannot be read.
pub fn peek_code(tid: u32, address: u64) -> [u8; 8] {
    // SAFETY: the word is returned, so none of our memory is touched.
    unsafe { libc::ptrace(libc::PTRACE_PEEKTEXT, tid, address, 0usize) }.to_ne_bytes()
}

/// The result of a system call has replaced it in x0. The kernel keeps a copy, and shows that only for a stop whose
/// signal information says that it is at a system call. So the stop is described as such for one request.
pub fn first_argument_of_last_syscall(tid: u32) -> Option<u64> {
    // SAFETY: the kernel reads one `siginfo_t`.
    let describe = |stop: &libc::siginfo_t| unsafe {
        libc::ptrace(libc::PTRACE_SETSIGINFO, tid, 0usize, std::ptr::from_ref(stop));
    };
    let truth: libc::siginfo_t = kernel::fetch(libc::PTRACE_GETSIGINFO, tid)?;
    let mut at_syscall = truth;
    at_syscall.si_code = libc::SIGTRAP | libc::PTRACE_EVENT_SECCOMP << 8;
    describe(&at_syscall);
    let stop = kernel::syscall_stop(tid);
    describe(&truth);
    stop.filter(|stop| stop.step == libc::PTRACE_SYSCALL_INFO_SECCOMP).map(|stop| stop.arguments[0])
}
