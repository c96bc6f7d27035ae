//! The memory of this machine's processes, for the readers of virtual machines.

use crate::capture::{procfs, system};
use crate::runtimes::vm::LiveMemory;
use std::io::{ErrorKind, Result};

pub struct ProcessMemory;

/// Reads through any thread that is left. `None` if there is none.
fn read(pid: u32, parts: &[(u64, usize)], buffer: &mut [u8]) -> Option<Result<usize>> {
    // A main thread that has ended has no memory, though its process lives.
    let others = std::iter::once_with(|| procfs::thread_ids(pid)).flatten();
    let mut results = [pid].into_iter().chain(others).map(|tid| system::read_memory_parts(tid, parts, buffer));
    results.find(|result| !result.as_ref().is_err_and(|error| error.raw_os_error() == Some(libc::ESRCH)))
}

impl LiveMemory for ProcessMemory {
    fn read_parts(&self, pid: u32, parts: &[(u64, usize)], buffer: &mut [u8]) -> usize {
        read(pid, parts, buffer).and_then(Result::ok).unwrap_or(0)
    }

    fn has_ended(&self, pid: u32) -> bool {
        read(pid, &[(0, 1)], &mut [0]).is_none()
    }

    fn is_forbidden(&self, pid: u32) -> bool {
        // The kernel checks the right before the address.
        let result = system::read_memory_parts(pid, &[(0, 1)], &mut [0]);
        result.is_err_and(|error| [ErrorKind::PermissionDenied, ErrorKind::Unsupported].contains(&error.kind()))
    }

    fn now(&self) -> u64 {
        system::now()
    }
}
