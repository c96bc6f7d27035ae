//! Pairs the start of each goroutine's wait with its end. A goroutine that waits leaves its thread to others, so no
//! model of a thread's time shows this.

use crate::profile::{Interval, IntervalKind, StackId, ThreadId};
use crate::resolve::output::Output;
use rustc_hash::FxHashMap;

/// What the runtime's own goroutines wait for nearly all the time, beside reasons that end in `(idle)`. Each of them
/// would add the length of the whole run.
const HOUSEKEEPING: [&str; 4] = ["GC sweep wait", "GC scavenge wait", "finalizer wait", "cleanup wait"];
const UNKNOWN_REASON: &str = "unknown";

/// The waits that have not ended, by process and goroutine.
#[derive(Default)]
pub struct GoroutineWaits(FxHashMap<u32, FxHashMap<u64, Interval>>);

/// Where and why a goroutine begins to wait.
pub struct Park<'a> {
    /// The thread that it leaves.
    pub thread: ThreadId,
    pub stack: StackId,
    pub reason: &'a str,
}

fn until(wait: Interval, end: u64) -> Interval {
    Interval { duration: end.saturating_sub(wait.start), ..wait }
}

impl GoroutineWaits {
    /// If the goroutine has a wait already, the end of that was lost, and it is dropped.
    pub fn begin(&mut self, pid: u32, goroutine: u64, start: u64, park: Park, output: &mut Output) {
        let (Park { thread, stack, reason }, open) = (park, self.0.entry(pid).or_default());
        if reason.ends_with("(idle)") || HOUSEKEEPING.contains(&reason) {
            open.remove(&goroutine);
            return;
        }
        let object = output.text(if reason.is_empty() { UNKNOWN_REASON } else { reason });
        let kind = IntervalKind::GoroutineWait;
        open.insert(goroutine, Interval { kind, thread, start, duration: 0, stack, object });
    }

    pub fn end(&mut self, pid: u32, goroutine: u64, time: u64, output: &mut Output) {
        let wait = self.0.get_mut(&pid).and_then(|open| open.remove(&goroutine));
        output.rows.intervals.extend(wait.map(|wait| until(wait, time)));
    }

    /// The process has ended, or called `exec`.
    pub fn end_program(&mut self, pid: u32, time: u64, output: &mut Output) {
        if let Some(open) = self.0.remove(&pid) {
            output.rows.intervals.extend(open.into_values().map(|wait| until(wait, time)));
        }
    }

    pub fn end_all(&mut self, time: u64, output: &mut Output) {
        Vec::from_iter(self.0.keys().copied()).into_iter().for_each(|pid| self.end_program(pid, time, output));
    }
}
