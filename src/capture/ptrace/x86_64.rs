//! A stopped thread's registers on x86-64.

use super::kernel::{self, CallStop};
use crate::events::RawRegisters;
use crate::syscalls::COMPAT;

/// The kernel's `AUDIT_ARCH` values.
pub const NATIVE: u32 = 0xc000_003e;
pub const COMPATIBLE: u32 = 0x4000_0003;
const SYSCALL_INSTRUCTION_LEN: u64 = 2;
const COMPAT_CODE_SEGMENT: u64 = 0x23;
/// `ERESTARTNOHAND`: the kernel repeats the call unless a signal handler runs.
const RESTART_UNLESS_HANDLED: i64 = -514;

pub fn call_number(stop: &CallStop) -> u32 {
    stop.number.min(u64::from(COMPAT) - 1) as u32 | if stop.architecture == NATIVE { 0 } else { COMPAT }
}

#[derive(Clone, Copy)]
pub struct Registers(libc::user_regs_struct);

impl Registers {
    pub fn of(tid: u32) -> Option<Self> {
        kernel::registers(tid).map(Self)
    }

    pub fn for_unwinding(&self) -> RawRegisters {
        let r = &self.0;
        let values = [
            r.rax, r.rdx, r.rcx, r.rbx, r.rsi, r.rdi, r.rbp, r.rsp, r.r8, r.r9, r.r10, r.r11, r.r12, r.r13, r.r14,
            r.r15, r.rip,
        ];
        RawRegisters { values, known: (1 << values.len()) - 1 }
    }

    pub fn stack_pointer(&self) -> u64 {
        self.0.rsp
    }

    /// C libraries put it just above a thread's stack.
    pub fn thread_pointer(&self) -> u64 {
        self.0.fs_base
    }

    /// The call that is about to fail with EINTR, and the first four arguments of a native one.
    pub fn interrupted_call(&self) -> Option<(u32, [u64; 4])> {
        let r = &self.0;
        let number = u16::try_from(r.orig_rax).ok().filter(|_| r.rax as i64 == -i64::from(libc::EINTR))?;
        Some((u32::from(number) | if r.cs == COMPAT_CODE_SEGMENT { COMPAT } else { 0 }, [r.rdi, r.rsi, r.rdx, r.r10]))
    }

    pub fn restart_interrupted_call(mut self, tid: u32) {
        self.0.rax = RESTART_UNLESS_HANDLED as u64;
        kernel::set_registers(tid, &self.0);
    }

    /// At a call's entry. It then fails with ENOSYS.
    pub fn skip_call(mut self, tid: u32) {
        self.0.orig_rax = u64::MAX;
        kernel::set_registers(tid, &self.0);
    }

    /// At a call's entry.
    pub fn replace_call(mut self, tid: u32, number: i64, arguments: [u64; 3]) {
        let r = &mut self.0;
        (r.orig_rax, [r.rdi, r.rsi, r.rdx], r.r10, r.r8) = (number as u64, arguments, 0, 0);
        kernel::set_registers(tid, r);
    }

    /// At a call's return: goes back to just before the call whose entry had these registers.
    pub fn repeat_call(mut self, tid: u32) {
        (self.0.rax, self.0.rip) = (self.0.orig_rax, self.0.rip - SYSCALL_INSTRUCTION_LEN);
        kernel::set_registers(tid, &self.0);
    }
}
