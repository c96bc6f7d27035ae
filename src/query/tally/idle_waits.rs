//! The waits that are for work, in the form that a pass over rows needs.

use super::sums::{ThreadStack, WaitKey};
use crate::profile::{Interval, IntervalKind, StackId, ThreadId, Wait, WaitReason};
use rustc_hash::FxHashSet;

#[derive(Clone, Default)]
pub struct IdleWaits {
    waits: FxHashSet<(ThreadStack, WaitReason)>,
    /// The same without kernel frames, as system calls have their stacks.
    syscalls: FxHashSet<ThreadStack>,
    /// The stacks at which goroutines wait for work.
    pub goroutines: FxHashSet<StackId>,
}

impl IdleWaits {
    pub fn insert(&mut self, thread: ThreadId, stack: StackId, user_stack: StackId, reason: WaitReason) {
        self.waits.insert(((thread, stack), reason));
        self.syscalls.insert((thread, user_stack));
    }

    pub fn iter(&self) -> impl Iterator<Item = (ThreadStack, WaitReason)> {
        self.waits.iter().copied()
    }

    #[inline]
    pub fn has(&self, key: &WaitKey) -> bool {
        !self.waits.is_empty() && self.waits.contains(&((key.thread, key.stack), key.reason))
    }

    #[inline]
    pub fn has_syscall(&self, thread: ThreadId, stack: StackId) -> bool {
        !self.syscalls.is_empty() && self.syscalls.contains(&(thread, stack))
    }

    #[inline]
    pub fn has_interval(&self, row: &Interval) -> bool {
        row.kind == IntervalKind::GoroutineWait && self.goroutines.contains(&row.stack)
    }

    /// What is left of a wait without its idle time. The time on the run queue stays, since work has come by then.
    #[inline]
    pub fn rest_of(&self, wait: &Wait) -> Wait {
        match self.has(&WaitKey::of(wait)) {
            true => Wait { start: wait.start.saturating_add(wait.blocked), blocked: 0, ..*wait },
            false => *wait,
        }
    }
}
