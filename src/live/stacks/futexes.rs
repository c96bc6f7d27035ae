//! Tells from a waiter's stack what its futex stands for.

use crate::capture::snapshot::{Awaited, Futex, Holder, SeenThread};
use crate::profile::{Catalog, Wait};

/// A part of a function's name, and what a thread inside such a function waits for. A stack's innermost match decides.
const KINDS: [(&str, &str); 10] = [
    ("pthread_mutex_", "mutex"),
    ("mtx_lock", "mutex"),
    ("pthread_rwlock_", "rwlock"),
    ("pthread_cond_", "condition variable"),
    ("pthread_barrier_", "barrier"),
    ("sem_wait", "semaphore"),
    ("sem_timedwait", "semaphore"),
    ("sem_clockwait", "semaphore"),
    ("pthread_join", JOIN),
    ("pthread_clockjoin", JOIN),
];
const JOIN: &str = "the end of a thread";
/// The C library's own frames lie this near the system call. Further out, such a name says nothing of this wait.
const DEEPEST_FRAME: usize = 4;

fn kind(futex: &Futex, wait: &Wait, catalog: &Catalog) -> &'static str {
    let symbols = catalog.frames_of(wait.stack).take(DEEPEST_FRAME).flat_map(|id| catalog[id].symbols.iter().rev());
    let mut kinds = symbols.filter_map(|symbol| KINDS.iter().find(|(part, _)| symbol.function.contains(part)));
    match kinds.next() {
        Some(&(_, kind)) => kind,
        // In a stripped C library, the function that joins has no name.
        None if futex.as_join != Holder::Unknown => JOIN,
        None => "futex",
    }
}

pub fn is_join(thread: &SeenThread, wait: &Wait, catalog: &Catalog) -> bool {
    matches!(&thread.awaited, Awaited::Futex(futex) if kind(futex, wait, catalog) == JOIN)
}

pub fn describe(futex: &Futex, wait: &Wait, catalog: &Catalog) -> (String, Holder) {
    let kind = kind(futex, wait, catalog);
    let holder = match kind {
        JOIN => return (JOIN.into(), futex.as_join),
        "mutex" => futex.as_mutex,
        "rwlock" => futex.as_rwlock,
        _ => Holder::Unknown,
    };
    match &*catalog[wait.object] {
        "" => (format!("{kind} {:#x}", futex.address), holder),
        name => (format!("{kind} {name}"), holder),
    }
}
