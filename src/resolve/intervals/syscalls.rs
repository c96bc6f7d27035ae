//! Rows for system calls: those that have ended, and those that threads are still blocked in.

use super::schedule::Schedule;
use crate::events::{Event, RawSyscall};
use crate::profile::{StackId, Syscall, SyscallRows, ThreadId};
use crate::syscalls::errno_of;
use rustc_hash::FxHashMap;
use std::ops::Range;

/// A system call that is younger than this many nanoseconds will likely end before anyone misses it.
const PATIENCE: u64 = 30_000_000;

/// The row of a system call that has ended.
#[inline]
pub fn syscall_row<'a>(
    syscall: &RawSyscall<'a>,
    during: Range<u64>,
    thread: ThreadId,
    stack: StackId,
    schedule: &Schedule,
) -> Syscall<&'a [u8]> {
    Syscall {
        start: during.start,
        thread,
        stack,
        number: syscall.number,
        duration: during.end.saturating_sub(during.start),
        result: syscall.result,
        calls: 1,
        errors: syscall.result.is_some_and(|result| errno_of(result).is_some()).into(),
        // A probe counts the switches itself. With ptrace, they are counted from perf's switch records.
        switches: syscall.switches.max(schedule.switches_in_syscall),
        arguments: syscall.arguments,
        data: syscall.data,
    }
}

struct Pending {
    pid: u32,
    start: u64,
    /// `None` once it has been announced.
    row: Option<Syscall>,
}

/// The system calls that threads are blocked in, by tid. A reader who watches live wants to see them before they end.
#[derive(Default)]
pub struct PendingSyscalls(FxHashMap<u32, Pending>);

impl PendingSyscalls {
    /// Whether the system call that the thread began at `start` is known already.
    pub fn has(&self, tid: u32, start: u64) -> bool {
        self.0.get(&tid).is_some_and(|pending| pending.start == start)
    }

    /// The row counts zero calls, so that the system call is counted only once, when it ends.
    pub fn begin(&mut self, event: &Event, syscall: &RawSyscall, start: u64, thread: ThreadId, stack: StackId) {
        let (number, arguments, data) = (syscall.number, syscall.arguments, syscall.data.into());
        let row: Syscall = Syscall { start, thread, stack, number, arguments, data, calls: 0, ..Syscall::default() };
        self.0.insert(event.tid, Pending { pid: event.pid, start, row: Some(row) });
    }

    #[inline]
    pub fn end(&mut self, tid: u32) {
        if !self.0.is_empty() {
            self.0.remove(&tid);
        }
    }

    /// Forgets all of a process at `exec`, whose caller may return under another tid.
    pub fn end_process(&mut self, pid: u32) {
        self.0.retain(|_, pending| pending.pid != pid);
    }

    /// Adds a row, once, for each system call that has been blocked for long enough.
    pub fn announce(&mut self, time: u64, rows: &mut SyscallRows) {
        let overdue = self.0.values_mut().filter(|pending| time.saturating_sub(pending.start) >= PATIENCE);
        let mut due: Vec<_> = overdue.filter_map(|pending| pending.row.take()).collect();
        due.sort_by_key(|row| row.start);
        rows.extend(due.into_iter().map(|row| Syscall { duration: time - row.start, ..row }));
    }
}
