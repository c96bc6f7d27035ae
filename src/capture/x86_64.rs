//! What only a recorder that runs on x86-64 needs.

use crate::arch::x86_64::registers::{FRAME_POINTER, RBX, SYSCALL_ARGUMENTS};
use crate::arch::x86_64::syscalls::{self, COMPAT, NATIVE};
use crate::arch::{Processor, Registers, x86_64};

/// The processor that wallprof itself runs on.
pub const HOST: &Processor = &x86_64::PROCESSOR;

/// The registers in the runtime library's `struct caller`. The return address follows them.
pub const CALLER_REGISTERS: [u8; 6] = [15, 14, 13, 12, RBX, FRAME_POINTER];

pub const FIRST_SYSCALL_ARGUMENT: u8 = SYSCALL_ARGUMENTS[0];

/// The most bytes by which a `pthread_t` lies below the thread pointer.
pub const THREAD_BLOCK_BELOW_POINTER: u64 = 0;

/// The system call through which the kernel's trampoline returns from a probed function.
pub const URETPROBE: Option<u32> = Some(syscalls::URETPROBE);
/// The system calls that the kernel's trampolines make for uprobes.
pub const PROBE_SYSCALLS: [u32; 2] = [syscalls::URETPROBE, syscalls::UPROBE];

/// The system call and the registers that a line of /proc/TID/syscall reveals. The arguments are worth having because
/// `vfork` keeps its return address in one of their registers.
pub fn blocked_in(number: i64, arguments: &[u64], sp: u64, ip: u64) -> (Option<u32>, Registers) {
    let is_compat = sp.max(ip) < HOST.compat_address_limit;
    let mut registers = Registers::unknown(HOST);
    registers.set_sp(sp);
    registers.set_ip(ip);
    let numbers = if is_compat { x86_64::registers::COMPAT_SYSCALL_ARGUMENTS } else { SYSCALL_ARGUMENTS };
    numbers.into_iter().zip(arguments).for_each(|(number, &value)| registers.set(number, value));
    let abi = if is_compat { &COMPAT } else { &NATIVE };
    (u16::try_from(number).ok().map(|number| abi.id(number.into())), registers)
}

/// How the kernel's entry to a system call is named, and how other names for the same function can begin.
pub const SYSCALL_PREFIX: &str = "__x64_sys_";
pub const SYSCALL_ALIAS_PREFIXES: [&str; 2] = ["__ia32_sys_", "__do_sys_"];
