//! What only a recorder that runs on arm64 needs.

use crate::arch::aarch64::registers::{FRAME_POINTER, SYSCALL_ARGUMENTS};
use crate::arch::aarch64::syscalls::NATIVE;
use crate::arch::{Processor, Registers, aarch64, of_unknown_abi};

/// The processor that wallprof itself runs on.
pub const HOST: &Processor = &aarch64::PROCESSOR;

/// The registers in the runtime library's `struct caller`. The return address follows them.
pub const CALLER_REGISTERS: [u8; 11] = [19, 20, 21, 22, 23, 24, 25, 26, 27, 28, FRAME_POINTER];

pub const FIRST_SYSCALL_ARGUMENT: u8 = SYSCALL_ARGUMENTS[0];

/// The most bytes by which a `pthread_t` lies below the thread pointer. C libraries keep their control block there,
/// whose size changes between versions.
pub const THREAD_BLOCK_BELOW_POINTER: u64 = 3072;

/// Uprobes only ever trap here, and make no system call.
pub const URETPROBE: Option<u32> = None;
pub const PROBE_SYSCALLS: [u32; 0] = [];

/// The id of a system call. Those of 32-bit Arm programs have other numbers, and so get no name.
pub fn syscall_id(number: u64, is_native: bool) -> u32 {
    if is_native { NATIVE.id(number) } else { of_unknown_abi(NATIVE.id(number)) }
}

/// The system call and the registers that a line of /proc/TID/syscall reveals.
pub fn blocked_in(number: i64, arguments: &[u64], sp: u64, ip: u64) -> (Option<u32>, Registers) {
    let is_native = sp.max(ip) >= HOST.compat_address_limit;
    let mut registers = Registers::unknown(HOST);
    registers.set_sp(sp);
    registers.set_ip(ip);
    if is_native {
        SYSCALL_ARGUMENTS.into_iter().zip(arguments).for_each(|(number, &value)| registers.set(number, value));
    }
    (u16::try_from(number).ok().map(|number| syscall_id(number.into(), is_native)), registers)
}

/// How the kernel's entry to a system call is named, and how other names for the same function can begin.
pub const SYSCALL_PREFIX: &str = "__arm64_sys_";
pub const SYSCALL_ALIAS_PREFIXES: [&str; 2] = ["__arm64_compat_sys_", "__do_sys_"];
