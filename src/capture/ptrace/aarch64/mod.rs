//! A stopped thread's registers on arm64.
//!
//! At the two stops of a system call the kernel uses x7 for itself, and puts it back afterwards, whatever we write.

mod requests;
mod restarts;

pub use restarts::Restarts;

use super::kernel::SyscallStop;
use crate::arch;
use crate::arch::aarch64::registers::{COUNT, INSTRUCTION_POINTER, STACK_POINTER, SYSCALL_NUMBER};
use crate::arch::aarch64::syscalls::{INSTRUCTION_LEN, NATIVE};
use crate::capture::HOST;
use crate::capture::host::syscall_id;
use requests::{RegisterSet, read_register_set, write_register_set};

pub const RED_ZONE: u64 = arch::aarch64::registers::RED_ZONE;

/// The general set has the registers in DWARF's order, and then the flags.
const WORDS: usize = COUNT as usize + 1;

/// Places in the general set of a 32-bit thread.
mod arm {
    pub const SYSCALL_NUMBER: usize = 7;
    pub const STACK_POINTER: usize = 13;
    pub const INSTRUCTION_POINTER: usize = 15;
    pub const FLAGS: usize = 16;
    /// Among the flags: it runs Thumb code.
    pub const THUMB: u64 = 0x20;
    pub const WORDS: usize = 18;
}

pub fn syscall_number(stop: &SyscallStop) -> u32 {
    syscall_id(stop.number, stop.architecture == NATIVE.audit_architecture)
}

#[derive(Clone, Copy)]
pub struct Registers {
    tid: u32,
    /// Otherwise it is a 32-bit Arm thread, whose words are widened here.
    is_native: bool,
    words: [u64; WORDS],
}

impl Registers {
    pub fn of(tid: u32) -> Option<Self> {
        let mut bytes = [0; 8 * WORDS];
        let is_native = read_register_set(tid, RegisterSet::General, &mut bytes)? == bytes.len();
        let words = std::array::from_fn(|index| match is_native {
            true => u64::from_ne_bytes(bytes.as_chunks().0[index]),
            false => u32::from_ne_bytes(bytes.as_chunks().0[index]).into(),
        });
        Some(Self { tid, is_native, words })
    }

    fn write(&self, tid: u32) {
        let bytes = match self.is_native {
            true => Vec::from_iter(self.words.iter().flat_map(|word| word.to_ne_bytes())),
            false => Vec::from_iter(self.words[..arm::WORDS].iter().flat_map(|&word| (word as u32).to_ne_bytes())),
        };
        write_register_set(tid, RegisterSet::General, &bytes);
    }

    fn ip_place(&self) -> usize {
        if self.is_native { INSTRUCTION_POINTER.into() } else { arm::INSTRUCTION_POINTER }
    }

    fn ip(&self) -> u64 {
        self.words[self.ip_place()]
    }

    pub fn for_unwinding(&self) -> arch::Registers {
        if self.is_native {
            return arch::Registers::from_values(HOST, &self.words[..COUNT.into()]);
        }
        let mut registers = arch::Registers::unknown(HOST);
        registers.set_sp(self.stack_pointer());
        registers.set_ip(self.ip());
        registers
    }

    pub fn stack_pointer(&self) -> u64 {
        self.words[if self.is_native { STACK_POINTER.into() } else { arm::STACK_POINTER }]
    }

    /// C libraries put it a little above a thread's stack. The thread must still be stopped.
    pub fn thread_pointer(&self) -> u64 {
        let mut bytes = [0; 8];
        read_register_set(self.tid, RegisterSet::ThreadPointer, &mut bytes);
        u64::from_ne_bytes(bytes)
    }

    /// At a system call's entry. It then fails with ENOSYS.
    pub fn skip_syscall(mut self, tid: u32) {
        self.words[0] = -libc::ENOSYS as u64;
        self.write(tid);
        choose_syscall(tid, -1);
    }

    /// At the entry of a native system call.
    pub fn replace_syscall(mut self, tid: u32, number: i64, [first, second, third]: [u64; 3]) {
        self.words[..5].copy_from_slice(&[first, second, third, 0, 0]);
        self.words[usize::from(SYSCALL_NUMBER)] = number as u64;
        self.write(tid);
        choose_syscall(tid, number as i32);
    }

    /// At the return of a native system call: goes back to just before the one whose entry had these registers.
    pub fn repeat_syscall(mut self, tid: u32) {
        self.words[self.ip_place()] -= INSTRUCTION_LEN;
        self.write(tid);
    }
}

/// The kernel has read the number from its register by the time of the stop.
fn choose_syscall(tid: u32, number: i32) {
    write_register_set(tid, RegisterSet::Syscall, &number.to_ne_bytes());
}
