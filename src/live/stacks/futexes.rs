//! Says what a thread's futex stands for, and picks the holder that goes with that.

use crate::capture::snapshot::{Futex, Holder};
use crate::profile::Wait;
use crate::query::{JvmStack, JvmWait, LockKind, Query, lock_of};

/// The C library's own frames lie this near the system call.
const DEEPEST_FUNCTION: usize = 6;

pub fn awaited_in_jvm(wait: &Wait, query: &Query) -> Option<JvmWait> {
    JvmStack::of(query.catalog, &query.functions, wait.stack)?.awaited()
}

/// What the thread waits for, and its holder. The kind is that of `report --by lock`.
pub fn describe(futex: &Futex, wait: &Wait, query: &Query) -> (LockKind, String, Holder) {
    let (kind, name) = lock_of(query, wait);
    if let Some(awaited) = awaited_in_jvm(wait, query) {
        let what = match awaited {
            JvmWait::Internal => "another thread of the JVM, or for work",
            JvmWait::Work => "work",
            _ if kind.is_lock() => &name,
            JvmWait::FullQueue => "room in a queue",
            JvmWait::EmptyQueue => "an item in a queue",
            JvmWait::Condition => "a condition",
            JvmWait::Join => "the end of a thread",
            JvmWait::Future => "a future",
            JvmWait::Barrier => "a latch or a barrier",
            JvmWait::Sleep => "timer",
            JvmWait::HeldUp => "the JVM",
            _ => "another thread to unpark it",
        };
        return (kind, what.into(), Holder::Unknown);
    }
    // Any other lock has something else in the place of the holder.
    let mut names = query.functions_of(wait.stack).take(DEEPEST_FUNCTION).map(|id| &query.functions[id].name);
    let is_of_pthreads =
        names.any(|name| ["pthread_", "mtx_"].iter().any(|it| name.trim_start_matches('_').starts_with(it)));
    let holder = match kind {
        LockKind::Join => return (kind, "the end of a thread".into(), futex.as_join),
        LockKind::Mutex if is_of_pthreads => futex.as_mutex,
        LockKind::Rwlock if is_of_pthreads => futex.as_rwlock,
        _ => Holder::Unknown,
    };
    let what = match kind {
        LockKind::Parked => "its runtime to wake it".into(),
        LockKind::Condition if name.is_empty() => kind.name().into(),
        // Its waiters sleep on words inside it.
        LockKind::Condition | LockKind::Barrier => format!("{} at {name}", kind.name()),
        _ => format!("{} {name}", kind.name()),
    };
    (kind, what, holder)
}
