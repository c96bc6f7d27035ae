//! The capabilities of this process, as the bits that capabilities(7) gives them.

use super::procfs::Status;

pub const IPC_LOCK: u64 = 1 << 14;
pub const SYS_ADMIN: u64 = 1 << 21;
const PERFMON: u64 = 1 << 38;
const BPF: u64 = 1 << 39;

/// The effective set. `None` if /proc does not tell.
pub fn held() -> Option<u64> {
    u64::from_str_radix(Status::own()?.field("CapEff")?, 16).ok()
}

pub fn allow_probes(held: u64) -> bool {
    held & SYS_ADMIN != 0 || held & (BPF | PERFMON) == BPF | PERFMON
}
