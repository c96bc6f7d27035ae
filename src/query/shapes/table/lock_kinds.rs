//! Tells locks from the other things that threads wait for on a futex, and finds the program's own code around them.
//!
//! The kernel knows only addresses, so the kind comes from the library function that waits. Where that has no name,
//! the [`LockHint`] decides.

use crate::profile::{FutexName, LockHint, StackId, TextId, Wait, WaitReason};
use crate::query::select::{JvmStack, JvmWait};
use crate::query::tally::WaitKey;
use crate::query::{FunctionId, Query, program_name};
use regex::{Regex, RegexSet};
use rustc_hash::FxHashMap;
use std::sync::LazyLock;

/// What a wait with the reason "lock" is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum LockKind {
    Mutex,
    /// That of a Java object, which `synchronized` takes.
    Monitor,
    Rwlock,
    Semaphore,
    File,
    /// A futex that no known library waits on. It may be a lock or not.
    Futex,
    Condition,
    Join,
    Barrier,
    /// A runtime has put the thread to sleep until another has something for it.
    Parked,
    Future,
    /// Any wait of a thread of the JVM's own, or one in which the JVM holds a thread up.
    InJvm,
}

impl LockKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Mutex => "mutex",
            Self::Monitor => "monitor",
            Self::Rwlock => "rwlock",
            Self::Semaphore => "semaphore",
            Self::File => "file lock",
            Self::Futex => "futex",
            Self::Condition => "condition variable",
            Self::Join => "join",
            Self::Barrier => "barrier",
            Self::Parked => "parked thread",
            Self::Future => "future",
            Self::InJvm => "JVM-internal wait",
        }
    }

    pub fn is_lock(self) -> bool {
        self <= Self::Futex
    }

    /// Whether programs also use it to hand out work.
    pub fn may_signal(self) -> bool {
        matches!(self, Self::Semaphore | Self::Futex)
    }
}

const UNKNOWN_LOCK: &str = "[unknown]";

/// What tells one lock from another.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct LockName<'q> {
    pub name: String,
    pub kind: LockKind,
    /// The program, if the name is that of a variable. Two programs may each have a variable of one name, whereas every
    /// other name says whose the lock is.
    pub owner: Option<&'q str>,
}

/// The functions of glibc, musl, and the libraries of C++, Rust and Go.
const WAITERS: [(LockKind, &str); 7] = [
    (LockKind::Mutex, r"^_*(lll_lock|pthread_mutex_|mtx_)|^<?std::sys::.*::Mutex>?::"),
    (LockKind::Rwlock, r"^_*pthread_rwlock_|^<?std::sys::.*::RwLock>?::"),
    (LockKind::Semaphore, r"^_*(new_)?sem_(timed|clock)?wait|^std::counting_semaphore"),
    (LockKind::Condition, r"^_*(pthread_cond_|condvar_|cnd_)|^<?std::.*::Condvar>?::"),
    (LockKind::Join, r"^_*(pthread_\w*join|thrd_join)"),
    (LockKind::Barrier, r"^_*pthread_barrier_|^std::(latch|barrier)|^gomp_\w*barrier"),
    (LockKind::Parked, r"^runtime\.futex|Parker>?::|^std::thread::.*park|^std::__atomic_futex"),
];
/// Such a function is among this many innermost ones.
const WAITER_DEPTH: usize = 10;
/// How many of the program's own functions make a site.
const SITE_DEPTH: usize = 3;

static IS_WAITER: LazyLock<RegexSet> =
    LazyLock::new(|| RegexSet::new(WAITERS.map(|(_, pattern)| pattern)).expect("the patterns are fixed"));

/// What takes and releases locks for a program, and may be linked or inlined into it.
static IS_LIBRARY: LazyLock<Regex> = LazyLock::new(|| {
    let patterns = [
        r"(<|<[^:]* as )?(std|core|alloc|lock_api|parking_lot(_core)?)::.*",
        r"_*(gthread|glibcxx_rwlock|pthread|lll|futex|do_futex|new_sem|libc|condvar|syscall_c|timedwait|wake$).*",
        r"_*(sem_(post|(timed|clock)?wait)|semop|semtimedop|syscall|flock|lockf(64)?|fcntl(64)?|close)",
    ];
    Regex::new(&format!("^(?:{})$", patterns.join("|"))).expect("the patterns are fixed")
});

/// Remembers what it has found in each stack, since many threads and locks share a few.
pub struct LockStacks<'q> {
    query: &'q Query<'q>,
    kinds: FxHashMap<(StackId, LockHint), LockKind>,
    sites: FxHashMap<StackId, Vec<FunctionId>>,
}

impl<'q> LockStacks<'q> {
    pub fn new(query: &'q Query<'q>) -> Self {
        Self { query, kinds: FxHashMap::default(), sites: FxHashMap::default() }
    }

    pub fn kind(&mut self, key: &WaitKey) -> LockKind {
        match key.lock {
            LockHint::None if key.object != TextId::default() => LockKind::File,
            LockHint::SystemV => LockKind::Semaphore,
            hint => *self.kinds.entry((key.stack, hint)).or_insert_with(|| futex_kind(self.query, key.stack, hint)),
        }
    }

    /// The lock that a wait is for, if it is for one.
    pub fn lock(&mut self, key: &WaitKey) -> Option<LockName<'q>> {
        let kind = (key.reason == WaitReason::Lock).then(|| self.kind(key)).filter(|kind| kind.is_lock())?;
        let name = Some(self.name(key, kind)).filter(|name| !name.is_empty()).unwrap_or(UNKNOWN_LOCK.into());
        let is_variable = !matches!(kind, LockKind::File) && !name.contains(":[") && !name.starts_with(['/', '[']);
        let catalog = self.query.catalog;
        let owner = (is_variable && matches!(FutexName::parse(&name), FutexName::Within(..)))
            .then(|| program_name(&catalog[catalog[key.thread].process]));
        Some(LockName { name, kind, owner })
    }

    /// The name of the lock itself, whose futex may not be its first word.
    pub fn name(&self, key: &WaitKey, kind: LockKind) -> String {
        let (query, name) = (self.query, &*self.query.catalog[key.object]);
        if let Some(name) = java_lock_name(query, key.stack, kind) {
            return name;
        }
        let inner = || query.user_functions(key.stack).take(WAITER_DEPTH);
        let is_in = |part| inner().any(|id| query.functions[id].name.contains(part));
        let (futex, is_musl) = (FutexName::parse(name), inner().any(|id| is_musl(query, id)));
        let inside = match kind {
            LockKind::Mutex if is_musl && is_in("pthread_mutex_") => 4,
            // glibc's has futexes 8 and 12 bytes in, and is aligned to 8.
            LockKind::Rwlock if !is_musl && is_in("pthread_rwlock_") => 8 + futex.position() % 8,
            _ => return name.into(),
        };
        futex.back(inside).unwrap_or(futex).to_string()
    }

    /// The innermost few of the program's own functions, innermost first. It is empty if the process was exiting.
    pub fn site(&mut self, stack: StackId) -> Vec<FunctionId> {
        let query = self.query;
        let find = || {
            let name = |id: FunctionId| &*query.functions[id].name;
            if query.user_functions(stack).next().is_some_and(|id| name(id) == "_exit") {
                return Vec::new();
            }
            if let Some(site) = JvmStack::of(query.catalog, &query.functions, stack).and_then(|it| it.lock_site()) {
                return site.into_iter().take(SITE_DEPTH).collect();
            }
            let is_own = |&id: &FunctionId| !query.is_in_libc(id) && !IS_LIBRARY.is_match(name(id));
            query.user_functions(stack).filter(is_own).take(SITE_DEPTH).collect()
        };
        self.sites.entry(stack).or_insert_with(find).clone()
    }
}

/// What one wait with the reason "lock" is for, and the name of that.
pub fn lock_of(query: &Query, wait: &Wait) -> (LockKind, String) {
    let (mut stacks, key) = (LockStacks::new(query), WaitKey::of(wait));
    let kind = stacks.kind(&key);
    (kind, stacks.name(&key, kind))
}

/// Where musl is linked into the program, `__timedwait` gives it away. glibc's file has a version after its name.
fn is_musl(query: &Query, id: FunctionId) -> bool {
    let (function, module) = (&query.functions[id].name, query.catalog[query.functions[id].module].name());
    function.starts_with("__timedwait") || module.starts_with("ld-musl") || module == "libc.so"
}

/// A thread of Java waits on a futex of its own, whatever the lock. So the lock goes by the method that takes it.
fn java_lock_name(query: &Query, stack: StackId, kind: LockKind) -> Option<String> {
    let stack = JvmStack::of(query.catalog, &query.functions, stack)?;
    let what = match stack.awaited()? {
        JvmWait::Lock => "lock",
        JvmWait::Mutex => return Some("a mutex of the JVM".into()),
        _ if kind.is_lock() => kind.name(),
        _ => return None,
    };
    let taker = stack.lock_site().and_then(|site| site.first().copied());
    Some(format!("{what} in {}", taker.map_or("[unknown]", |id| &query.functions[id].name)))
}

fn java_kind(awaited: JvmWait) -> LockKind {
    match awaited {
        JvmWait::Monitor => LockKind::Monitor,
        JvmWait::Lock | JvmWait::Mutex => LockKind::Mutex,
        JvmWait::HeldUp | JvmWait::Internal => LockKind::InJvm,
        JvmWait::ReadWriteLock => LockKind::Rwlock,
        JvmWait::Semaphore => LockKind::Semaphore,
        JvmWait::Condition | JvmWait::FullQueue | JvmWait::EmptyQueue => LockKind::Condition,
        JvmWait::Barrier => LockKind::Barrier,
        JvmWait::Join => LockKind::Join,
        JvmWait::Future => LockKind::Future,
        JvmWait::Work | JvmWait::Sleep | JvmWait::Parked => LockKind::Parked,
    }
}

fn futex_kind(query: &Query, stack: StackId, hint: LockHint) -> LockKind {
    if let Some(awaited) = JvmStack::of(query.catalog, &query.functions, stack).and_then(|stack| stack.awaited()) {
        return java_kind(awaited);
    }
    let inner = Vec::from_iter(query.user_functions(stack).take(WAITER_DEPTH));
    let named = inner.iter().find_map(|&id| IS_WAITER.matches(&query.functions[id].name).iter().next());
    let is_in_glibc = inner.first().is_some_and(|&id| query.is_in_libc(id) && &*query.functions[id].name != "syscall")
        && !inner.iter().any(|&id| is_musl(query, id));
    // Python builds its conditions, queues and joins from locks, and those from semaphores.
    let module = |id: FunctionId| &query.catalog[query.functions[id].module];
    let script = query.user_functions(stack).find(|&id| module(id).language.is_some());
    if let Some(id) = script.filter(|&id| module(id).name() == "threading.py" && hint != LockHint::Mutex) {
        match query.functions[id].name.rsplit('.').next() {
            Some("wait") => return LockKind::Condition,
            Some("join" | "_wait_for_tstate_lock" | "_shutdown") => return LockKind::Join,
            _ => {}
        }
    }
    match (named.map(|index| WAITERS[index].0), hint) {
        // A thread that a condition variable has woken takes the mutex again, in a function that may have no name.
        (Some(LockKind::Condition), LockHint::Mutex) if is_in_glibc => LockKind::Mutex,
        (Some(kind), _) => kind,
        (None, LockHint::Mutex) => LockKind::Mutex,
        (None, LockHint::Join) => LockKind::Join,
        // `sem_wait` jumps to a function that is not exported, whereas `pthread_cond_wait` stays in the stack.
        (None, LockHint::Counter) if is_in_glibc => LockKind::Semaphore,
        (None, _) => LockKind::Futex,
    }
}
