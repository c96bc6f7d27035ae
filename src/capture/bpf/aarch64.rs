//! What the eBPF source needs to know on arm64.

use super::kernel_types::KernelTypes;
use super::layout::{FIRST_SYSCALL, SYSCALL_COMPAT};
use crate::capture::system;

pub static OBJECT: &[u8] = aya::include_bytes_aligned!("probes/aarch64.o");
/// Its compiler of eBPF got the atomic exchanges later than that of x86-64.
pub const OLDEST_KERNEL: &str = "5.18";

/// The system calls that replace the program, and have no name to show it: those of 32-bit Arm programs.
pub const NAMELESS_EXECS: [u32; 2] = [FIRST_SYSCALL + SYSCALL_COMPAT + 11, FIRST_SYSCALL + SYSCALL_COMPAT + 387];

/// There are none, so `fault_hooks` stands in.
pub const FAULT_TRACEPOINTS: &[(&str, &str)] = &[];

/// The bits of a return address that are no signature. They depend on how the kernel was built.
pub fn address_mask() -> u64 {
    // The highest address that is not the kernel's.
    let mut address = (1 << 55) - 1;
    // SAFETY: this is `xpaclri`, which only clears the signature in x30. A processor without signatures skips it.
    unsafe { std::arch::asm!("hint #7", inout("x30") address, options(pure, nomem, nostack, preserves_flags)) };
    address
}

/// The values of the constants that only this processor's probes have.
pub fn constants() -> [(&'static str, u64); 2] {
    [("page_shift", system::page_size().ilog2().into()), ("address_mask", address_mask())]
}

/// Whether a probe may read through a cast pointer that turns out to be null. Until the verifier learnt to rule out
/// user addresses, that was handled as the task's own page fault, which can sleep inside the scheduler.
pub fn casts_are_safe(kernel: &KernelTypes) -> bool {
    kernel.function("bpf_arch_uaddress_limit").is_some()
}
