//! What a wait could be, as far as its reason and its innermost functions tell.

use super::paths::Path;
use crate::profile::{Catalog, Language, WaitReason};
use crate::query::select::functions::Functions;
use crate::syscalls::{self, Blocking};

/// How many of the innermost functions may say that a wait is for a lock.
const NAMING_DEPTH: usize = 8;
/// The parts of Python's library that build queues and conditions from plain locks.
const PYTHON_QUEUES: [&str; 4] = ["/threading.py", "/queue.py", "/concurrent/futures/", "/multiprocessing/"];
const GO_RUNTIME: [&str; 4] = ["runtime.", "runtime/", "internal/runtime/", "os/signal."];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum WaitKind {
    /// For a mutex, a file lock or a lock of the program's own making. It is never idle.
    Lock,
    /// For the disk, a full buffer or the kernel. It is never idle.
    Delay,
    Sleep,
    /// For a new connection, which is never a reply.
    Accept,
    /// In a call that is made for awaiting work, such as `epoll_wait` or a wait on a condition variable.
    Event,
    /// For data, a semaphore or another task's end. That may be a request as well as a reply.
    Input,
    /// In Go's scheduler, which has no goroutine to run. It is always idle.
    Scheduler,
    /// In a loop of a JVM's that has nothing to do, or in a thread of its own. It is always idle.
    Standby,
    /// An event for which an inner loop waits. If it recurs, it is idle beside the outermost.
    Dispatch,
}

impl WaitKind {
    pub fn of(catalog: &Catalog, functions: &Functions, path: &Path, reason: WaitReason, syscall: Option<u32>) -> Self {
        let (name, blocking) = (syscall.map(syscalls::name).unwrap_or_default(), syscall.map(syscalls::blocking));
        let by_reason = match reason {
            WaitReason::Lock if blocking == Some(Blocking::FileLock) => Self::Lock,
            _ if blocking == Some(Blocking::Descriptor { writes: true }) => Self::Delay,
            WaitReason::Socket if name == "connect" => Self::Delay,
            WaitReason::Socket if name.starts_with("accept") => Self::Accept,
            WaitReason::Poll if name.starts_with("epoll") || name == "io_uring_enter" => Self::Event,
            WaitReason::Signal => Self::Event,
            WaitReason::Timer => Self::Sleep,
            WaitReason::Lock | WaitReason::Socket | WaitReason::PipeRead | WaitReason::Poll => Self::Input,
            WaitReason::Child | WaitReason::Device | WaitReason::Unknown => Self::Input,
            _ => Self::Delay,
        };
        if !by_reason.may_be_idle() {
            return by_reason;
        }
        let mut kind = by_reason;
        for function in path.functions.iter().rev().take(NAMING_DEPTH).map(|&id| &functions[id]) {
            let module = &catalog[function.module];
            if module.language.is_some_and(|it| it != Language::Java) && reason == WaitReason::Lock {
                let is_queue = PYTHON_QUEUES.iter().any(|part| module.path.contains(part));
                return if is_queue { Self::Event } else { Self::Lock };
            }
            if let Some(named) = by_name(&function.name) {
                kind = named;
                break;
            }
        }
        let names = || path.own().iter().map(|&id| &*functions[id].name).filter(|name| name.contains('.'));
        let is_of_go = |name: &str| GO_RUNTIME.iter().any(|package| name.starts_with(package));
        let is_scheduler = names().next().is_some() && names().all(is_of_go);
        if is_scheduler && kind.may_be_idle() { Self::Scheduler } else { kind }
    }

    /// `reason` is in the words of Go's runtime.
    pub fn of_goroutine(reason: &str) -> Self {
        match reason {
            _ if reason.contains("Mutex") || reason.contains("semacquire") => Self::Lock,
            _ if reason.starts_with("chan send") || reason.starts_with("GC") => Self::Delay,
            "sleep" => Self::Sleep,
            _ => Self::Input,
        }
    }

    /// Whether the call is made for awaiting work.
    pub fn is_for_work(self) -> bool {
        matches!(self, Self::Accept | Self::Event | Self::Standby | Self::Dispatch)
    }

    pub fn may_be_idle(self) -> bool {
        !matches!(self, Self::Lock | Self::Delay)
    }
}

/// Programs build locks from futexes, semaphores, sleeps and even `epoll_wait`, but they all call them locks.
fn by_name(function: &str) -> Option<WaitKind> {
    let words = words(function);
    let has = |wanted: &[&str]| words.iter().any(|word| wanted.contains(&&**word));
    let ends_in_verb = words.last().is_some_and(|last| last == "lock" || last == "wait");
    if has(&["mutex", "rwlock"]) || has(&["lock"]) && (ends_in_verb || has(&["acquire", "contended", "slow"])) {
        Some(WaitKind::Lock)
    } else if has(&["cond", "condvar", "condition"]) {
        let waits = words.iter().any(|word| word.ends_with("wait"));
        // Signalling takes the variable's inner lock.
        (waits || has(&["signal", "broadcast"])).then_some(if waits { WaitKind::Event } else { WaitKind::Delay })
    } else {
        None
    }
}

/// The words of a name in lower case, without the types in its brackets.
fn words(name: &str) -> Vec<String> {
    let (mut words, mut depth, mut is_in_word) = (Vec::<String>::new(), 0usize, false);
    for letter in name.chars() {
        match letter {
            '<' | '(' => depth += 1,
            '>' | ')' => depth = depth.saturating_sub(1),
            _ => {}
        }
        let counts = depth == 0 && letter.is_ascii_alphabetic();
        match words.last_mut() {
            Some(word) if counts && is_in_word && letter.is_ascii_lowercase() => word.push(letter),
            _ if counts => words.push(letter.to_ascii_lowercase().into()),
            _ => {}
        }
        is_in_word = counts;
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn locks_and_conditions_are_known_by_their_words() {
        for name in ["pthread_mutex_lock", "__lll_lock_wait", "LWLockAcquire", "runtime.lock2", "sync.(*Mutex).Lock"] {
            assert_eq!(by_name(name), Some(WaitKind::Lock), "{name}");
        }
        for name in ["pthread_cond_timedwait", "std::condition_variable::wait(std::unique_lock<std::mutex>&)"] {
            assert_eq!(by_name(name), Some(WaitKind::Event), "{name}");
        }
        for name in ["clock_nanosleep", "block_wait", "runtime.stoplockedm", "lock_wait_timeout_thread", "second"] {
            assert_eq!(by_name(name), None, "{name}");
        }
    }
}
