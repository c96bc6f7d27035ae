//! The calls that threads are blocked in, for a reader who watches live.

use super::{Host, Resolver};
use crate::events::{Call, Event};
use crate::profile::Syscall;
use rustc_hash::FxHashMap;

/// A call that is younger than this will likely end before anyone misses it.
const PATIENCE: u64 = 30_000_000;

struct Pending {
    pid: u32,
    start: u64,
    /// `None` once it has been announced.
    row: Option<Syscall>,
}

/// By thread id.
#[derive(Default)]
pub struct PendingCalls(FxHashMap<u32, Pending>);

impl PendingCalls {
    #[inline]
    pub fn end(&mut self, tid: u32) {
        if !self.0.is_empty() {
            self.0.remove(&tid);
        }
    }

    /// At `exec`, whose caller may return under another thread id.
    pub fn end_process(&mut self, pid: u32) {
        self.0.retain(|_, pending| pending.pid != pid);
    }

    pub fn announce(&mut self, now: u64, rows: &mut Vec<Syscall>) {
        let overdue = self.0.values_mut().filter(|pending| now.saturating_sub(pending.start) >= PATIENCE);
        let mut due: Vec<_> = overdue.filter_map(|pending| pending.row.take()).collect();
        due.sort_by_key(|row| row.start);
        rows.extend(due.into_iter().map(|row| Syscall { duration: now - row.start, ..row }));
    }
}

impl<H: Host> Resolver<H> {
    pub(super) fn blocks_in(&mut self, event: &Event, call: &Call) {
        let start = self.since_origin(call.start);
        if self.pending.0.get(&event.tid).is_some_and(|pending| pending.start == start) {
            return;
        }
        let (thread, process) = self.tasks.get(event.pid, event.tid, start);
        let stack = self.stacks.resolve(&call.stack, thread, process, &mut self.locations, &mut self.host);
        let (thread, number, arguments, data) = (thread.id, call.number, call.arguments, call.data.into());
        let row = Syscall { start, thread, stack, number, arguments, data, calls: 0, ..Syscall::default() };
        self.pending.0.insert(event.tid, Pending { pid: event.pid, start, row: Some(row) });
    }
}
