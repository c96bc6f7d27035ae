//! Gives the holder of a monitor to the parts of a wait that timed out.
//!
//! Up to JDK 23, one waiter of each monitor wakes to look again after 1 ms, 8 ms and so on up to a second. Its wait is
//! then a run of rows, of which only the last is ended by the holder. So the rows of a run are kept out of the batches
//! until it ends.

use crate::profile::{StackId, ThreadId, Wait, WaitReason, Waker};
use rustc_hash::FxHashMap;

/// In nanoseconds. A thread that ran for longer between two rows has had the monitor.
const LONGEST_LOOK: u64 = 2_000_000;
/// A run whose last row ended so long ago is over.
const LONGEST_TIME_OUT: u64 = 2_000_000_000;
/// A thread in a deadlock waits for ever, and its rows must reach the file.
const LONGEST_HELD: u64 = 30_000_000_000;

struct Run {
    stack: StackId,
    start: u64,
    end: u64,
}

#[derive(Default)]
pub struct TimeOuts(FxHashMap<ThreadId, Run>);

impl TimeOuts {
    /// Takes the last of `waits`, which is new.
    pub fn follow(&mut self, waits: &mut [Wait], is_for_monitor: bool) {
        let Some((wait, earlier)) = waits.split_last_mut() else { return };
        let run = self.0.remove(&wait.thread).filter(|run| wait.start.saturating_sub(run.end) <= LONGEST_LOOK);
        let run = run.filter(|run| wait.blocked == 0 || wait.stack == run.stack);
        let end = wait.start.saturating_add(wait.blocked).saturating_add(wait.runqueue);
        match (wait.waker, run) {
            (Waker::Timer, run) if is_for_monitor => {
                wait.waker = Waker::Unknown;
                self.0.insert(
                    wait.thread,
                    Run { stack: wait.stack, start: run.map_or(wait.start, |run| run.start), end },
                );
            }
            (Waker::Thread(..), Some(run)) if is_for_monitor => {
                for part in earlier.iter_mut().rev().filter(|part| part.thread == wait.thread) {
                    if part.reason == WaitReason::Lock {
                        part.waker = wait.waker;
                    }
                    if part.start <= run.start {
                        break;
                    }
                }
            }
            (_, Some(run)) if wait.blocked == 0 => _ = self.0.insert(wait.thread, Run { end, ..run }),
            _ => {}
        }
    }

    /// Takes out the rows of the runs that may go on after `now`.
    pub fn hold_back(&mut self, waits: &mut Vec<Wait>, now: u64) -> Vec<Wait> {
        let age = |time: u64| now.saturating_sub(time);
        self.0.retain(|_, run| age(run.end) < LONGEST_TIME_OUT && age(run.start) < LONGEST_HELD);
        if self.0.is_empty() {
            return Vec::new();
        }
        waits.extract_if(.., |wait| self.0.get(&wait.thread).is_some_and(|run| wait.start >= run.start)).collect()
    }

    /// Gives up on the open runs, so that the next batch has every row.
    pub fn let_go(&mut self) {
        self.0.clear();
    }
}
