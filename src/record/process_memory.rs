//! The memory of this machine's processes, for the readers of virtual machines.

use crate::capture::{procfs, system};
use crate::runtimes::vm::LiveMemory;
use std::io::ErrorKind;

pub struct ProcessMemory;

impl LiveMemory for ProcessMemory {
    fn read_parts(&self, pid: u32, parts: &[(u64, usize)], buffer: &mut [u8]) -> usize {
        let mut read_through = |tid| system::read_memory_parts(tid, parts, buffer);
        match read_through(pid) {
            // A main thread that has ended has no memory, though its process lives.
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {
                procfs::thread_ids(pid).into_iter().find_map(|tid| read_through(tid).ok()).unwrap_or(0)
            }
            result => result.unwrap_or(0),
        }
    }

    fn is_forbidden(&self, pid: u32, address: u64) -> bool {
        let result = system::read_memory_parts(pid, &[(address, 1)], &mut [0]);
        result.is_err_and(|error| [ErrorKind::PermissionDenied, ErrorKind::Unsupported].contains(&error.kind()))
    }

    fn now(&self) -> u64 {
        system::now()
    }
}
