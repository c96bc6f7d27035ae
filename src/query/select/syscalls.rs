//! Which system calls a trace or its summary keeps.

use crate::profile::{Marker, Syscall};
use crate::syscalls::Invocation;

/// Which system calls to keep. The default keeps them all.
#[derive(Clone, Default)]
pub struct SyscallFilter {
    /// The numbers of the system calls to keep, in rising order.
    pub only: Option<Vec<u32>>,
    /// In nanoseconds.
    pub longer_than: Option<u64>,
    pub failures_only: bool,
}

impl SyscallFilter {
    /// Whether a row passes. An overflow total passes if any of the system calls in it might.
    pub fn keeps(&self, row: &Syscall) -> bool {
        self.only.as_ref().is_none_or(|only| only.binary_search(&row.number).is_ok())
            && self.longer_than.is_none_or(|least| row.duration > least)
            && (!self.failures_only || row.errors > 0)
    }
}

impl Syscall {
    /// Whether this is an overflow total: the sum of system calls that found the buffer full, which says nothing of any
    /// one of them.
    pub fn is_total(&self) -> bool {
        self.calls > 1 || (self.result.is_none() && self.stack == Marker::Dropped.stack())
    }

    /// Whether the arguments were dropped because the buffer was full, so that their zeroes mean nothing.
    pub fn lacks_arguments(&self) -> bool {
        self.stack == Marker::Dropped.stack() && self.arguments == [0; 6]
    }

    /// The system call in the form that [`crate::syscalls`] turns into text.
    pub fn invocation(&self) -> Invocation<'_> {
        Invocation { number: self.number, arguments: &self.arguments, data: &self.data, result: self.result }
    }
}
