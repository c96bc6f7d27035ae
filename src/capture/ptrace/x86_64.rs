//! A stopped thread's registers on x86-64.

use super::kernel::{self, SyscallStop};
use crate::arch;
use crate::arch::x86_64::syscalls::{COMPAT, COMPAT_CODE_SEGMENT, INSTRUCTION_LEN, NATIVE};
use crate::capture::HOST;

pub const RED_ZONE: u64 = arch::x86_64::registers::RED_ZONE;
/// `ERESTARTNOHAND`: the kernel repeats the system call unless a signal handler runs.
const RESTART_UNLESS_HANDLED: i64 = -514;

pub fn syscall_number(stop: &SyscallStop) -> u32 {
    let abi = if stop.architecture == NATIVE.audit_architecture { &NATIVE } else { &COMPAT };
    abi.id(stop.number)
}

#[derive(Clone, Copy)]
pub struct Registers(libc::user_regs_struct);

impl Registers {
    pub fn of(tid: u32) -> Option<Self> {
        kernel::fetch(libc::PTRACE_GETREGS, tid).map(Self)
    }

    pub fn for_unwinding(&self) -> arch::Registers {
        let r = &self.0;
        let values = [
            r.rax, r.rdx, r.rcx, r.rbx, r.rsi, r.rdi, r.rbp, r.rsp, r.r8, r.r9, r.r10, r.r11, r.r12, r.r13, r.r14,
            r.r15, r.rip,
        ];
        arch::Registers::from_values(HOST, &values)
    }

    pub fn stack_pointer(&self) -> u64 {
        self.0.rsp
    }

    /// C libraries put it just above a thread's stack. 32-bit programs keep it in the other segment.
    pub fn thread_pointer(&self) -> u64 {
        if self.0.cs == COMPAT_CODE_SEGMENT { self.0.gs_base } else { self.0.fs_base }
    }

    /// At a system call's entry. It then fails with ENOSYS.
    pub fn skip_syscall(mut self, tid: u32) {
        self.0.orig_rax = u64::MAX;
        set_registers(tid, &self.0);
    }

    /// At a system call's entry.
    pub fn replace_syscall(mut self, tid: u32, number: i64, arguments: [u64; 3]) {
        let r = &mut self.0;
        (r.orig_rax, [r.rdi, r.rsi, r.rdx], r.r10, r.r8) = (number as u64, arguments, 0, 0);
        set_registers(tid, r);
    }

    /// At a system call's return: goes back to just before the one whose entry had these registers.
    pub fn repeat_syscall(mut self, tid: u32) {
        (self.0.rax, self.0.rip) = (self.0.orig_rax, self.0.rip - INSTRUCTION_LEN);
        set_registers(tid, &self.0);
    }
}

fn set_registers(tid: u32, registers: &libc::user_regs_struct) {
    // SAFETY: the kernel reads one `user_regs_struct`.
    unsafe { libc::ptrace(libc::PTRACE_SETREGS, tid, 0usize, std::ptr::from_ref(registers)) };
}

/// Has a system call made again that our stop made fail with EINTR. The kernel decides that after the stop, and sees to
/// signals itself, so there is nothing to remember.
#[derive(Default)]
pub struct Restarts {}

impl Restarts {
    pub fn for_one_stop() -> Self {
        Self {}
    }

    /// The system call that is about to fail with EINTR, and its first four arguments.
    pub fn interrupted_syscall(&self, Registers(r): &Registers) -> Option<(u32, [u64; 4])> {
        let number = u16::try_from(r.orig_rax).ok().filter(|_| r.rax as i64 == -i64::from(libc::EINTR))?;
        Some(match r.cs {
            COMPAT_CODE_SEGMENT => (COMPAT.id(number.into()), [r.rbx, r.rcx, r.rdx, r.rsi]),
            _ => (NATIVE.id(number.into()), [r.rdi, r.rsi, r.rdx, r.r10]),
        })
    }

    pub fn restart(&mut self, tid: u32, mut failed: Registers) {
        failed.0.rax = RESTART_UNLESS_HANDLED as u64;
        set_registers(tid, &failed.0);
    }

    pub fn note_signal(&mut self, _tid: u32, _registers: Registers, _is_ignored: impl FnOnce() -> bool) {}

    pub fn note_entry(&mut self, _registers: &Registers) {}
}
