//! What the eBPF source needs to know on x86-64.

use super::kernel_types::KernelTypes;

pub static OBJECT: &[u8] = aya::include_bytes_aligned!("probes/x86_64.o");
pub const OLDEST_KERNEL: &str = "5.17";

/// The system calls that replace the program, and have no name to show it.
pub const NAMELESS_EXECS: [u32; 0] = [];

/// The programs that see page faults, each with its tracepoint.
pub const FAULT_TRACEPOINTS: &[(&str, &str)] =
    &[("wallprof_kernel_fault", "page_fault_kernel"), ("wallprof_user_fault", "page_fault_user")];

/// The bits of a return address that are no signature.
pub fn address_mask() -> u64 {
    u64::MAX
}

/// The values of the constants that only this processor's probes have.
pub fn constants() -> [(&'static str, u64); 0] {
    []
}

/// Whether a probe may read through a cast pointer that turns out to be null.
pub fn casts_are_safe(_kernel: &KernelTypes) -> bool {
    true
}
