//! The memory of this machine's processes, for the readers of virtual machines.

use crate::capture::{procfs, system};
use crate::runtimes::vm::LiveMemory;
use std::io::{ErrorKind, Result};

pub struct ProcessMemory;

impl LiveMemory for ProcessMemory {
    fn read_parts(&self, pid: u32, parts: &[(u64, usize)], buffer: &mut [u8]) -> usize {
        let read_through = |tid| system::read_memory_parts(tid, parts, buffer);
        // A main thread that has ended has no memory, though its process lives.
        let others = std::iter::once_with(|| procfs::thread_ids(pid)).flatten();
        let has_ended =
            |result: &Result<usize>| result.as_ref().is_err_and(|it| it.raw_os_error() == Some(libc::ESRCH));
        [pid]
            .into_iter()
            .chain(others)
            .map(read_through)
            .find(|result| !has_ended(result))
            .and_then(Result::ok)
            .unwrap_or(0)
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
