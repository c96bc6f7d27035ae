//! What the tallies hold: the keys that keep rows apart, and the sums under each key.

use super::window::Window;
use crate::profile::{IntervalKind, LockHint, MetricId, StackId, TextId, ThreadId, Wait, WaitReason, Waker};
use crate::query::Entry;
use rustc_hash::FxHashMap;
use std::hash::Hash;

/// The sums of all rows that share a key.
pub type Tally<Key, Sums> = FxHashMap<Key, Sums>;
/// The thread and the stack that a cost is booked to.
pub type ThreadStack = (ThreadId, StackId);

/// What keeps samples apart. `cpu` is unknown unless the tally is by CPU.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct SampleKey {
    pub thread: ThreadId,
    pub stack: StackId,
    pub metric: MetricId,
    pub cpu: u32,
}

#[derive(Clone, Copy, Default)]
pub struct SampleSums {
    pub weight: u64,
    pub samples: u64,
}

/// All that a wait says but its times. Waits that agree in this are summed.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct WaitKey {
    pub thread: ThreadId,
    pub stack: StackId,
    pub reason: WaitReason,
    pub object: TextId,
    pub lock: LockHint,
    pub waker: Waker,
    pub syscall: Option<u32>,
}

impl WaitKey {
    pub fn of(&Wait { thread, stack, reason, object, lock, waker, syscall, .. }: &Wait) -> Self {
        Self { thread, stack, reason, object, lock, waker, syscall }
    }
}

#[derive(Clone, Copy, Default)]
pub struct WaitSums {
    pub blocked: u64,
    pub runqueue: u64,
    pub switches: u64,
}

/// How many system calls were made, how many of them failed, and the time that they took.
#[derive(Clone, Copy, Default)]
pub struct SyscallSums {
    pub calls: u64,
    pub errors: u64,
    pub time: u64,
}

/// All that an interval says but its times.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct IntervalKey {
    pub kind: IntervalKind,
    pub thread: ThreadId,
    pub stack: StackId,
    pub object: TextId,
}

#[derive(Clone, Copy, Default)]
pub struct IntervalSums {
    pub count: u64,
    pub time: u64,
}

/// The critical path.
#[derive(Default)]
pub struct Path {
    pub steps: Vec<PathStep>,
    /// For each thread on it, from its first moment there to its last.
    pub visits: Tally<ThreadId, Window>,
}

/// The time that the path spent in one state at one stack.
#[derive(Clone, Copy)]
pub struct PathStep {
    pub entry: Entry,
    /// The kind of wait, if this is blocked time.
    pub wait: Option<WaitKey>,
}
