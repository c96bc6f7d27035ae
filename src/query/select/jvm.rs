//! What the stacks of a JVM say: which code is the JDK's, and what a thread waits for.
//!
//! Java's locks, conditions, queues and futures all end in the same wait on the thread's own futex. So the answer is in
//! the JDK's methods between that and the program's. The rules for idleness and for locks both ask here.

use super::functions::{FunctionId, Functions, is_java_proxy};
use crate::profile::{Catalog, JvmMark, Language, Marker, Module, StackId};
use regex::RegexSet;
use std::sync::LazyLock;

/// What a wait on a futex is for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum JvmWait {
    /// Any wait of a thread that runs no Java: a compiler, a collector, the launcher.
    Internal,
    /// A loop of the JDK's has nothing to do.
    Work,
    Monitor,
    Lock,
    ReadWriteLock,
    Semaphore,
    FullQueue,
    EmptyQueue,
    Condition,
    Barrier,
    Join,
    Future,
    Sleep,
    Parked,
    /// One of the JVM's own, which a method needs as it is compiled or its class is loaded.
    Mutex,
    /// The JVM holds the thread up otherwise, and no method asked it to wait.
    HeldUp,
}

/// The first of these that one of the JDK's innermost methods matches decides.
const WAITERS: [(JvmWait, &str); 15] = [
    (JvmWait::Sleep, r"^java\.lang\.Thread\.sleep"),
    (JvmWait::Semaphore, r"concurrent\.Semaphore\."),
    (JvmWait::Barrier, r"concurrent\.(CountDownLatch|Phaser)\."),
    (JvmWait::ReadWriteLock, r"locks\.(ReentrantReadWriteLock|StampedLock)"),
    (JvmWait::Future, r"Synchronizer\.(try|do)?[aA]cquireShared"),
    (JvmWait::Lock, r"Synchronizer\.(try|do|re)?[aA]cquire"),
    (JvmWait::Barrier, r"concurrent\.CyclicBarrier\."),
    (JvmWait::Work, r"\.(ThreadPoolExecutor\.getTask|ReferenceQueue\.remove|TimerThread\.mainLoop)$"),
    (JvmWait::FullQueue, r"concurrent\.\w+(Queue|Deque)\.(put|offer|transfer)"),
    (JvmWait::EmptyQueue, r"concurrent\.\w+(Queue|Deque)\.(take|poll)"),
    (JvmWait::Join, r"^java\.lang\.Thread\.join"),
    (JvmWait::Future, r"concurrent\.(\w+Task\.\w*([aA]wait|Wait)|CompletableFuture\.(waiting|timed)Get)"),
    (JvmWait::Condition, r"ConditionObject\.await|^java\.lang\.Object\.wait"),
    (JvmWait::Work, r"\.(ForkJoinPool\.runWorker|waitForReferencePendingList|takeVirtualThreadListToUnblock)$"),
    (JvmWait::Parked, r"\.Unsafe\.park$"),
];
/// The method that decides is among this many innermost ones.
const WAITER_DEPTH: usize = 12;
/// The methods that put a thread to sleep begin so.
const SLEEPERS: [&str; 5] = [
    "jdk.internal.misc.Unsafe.park",
    "java.lang.Object.wait",
    "java.lang.Thread.sleep",
    "java.lang.ref.Reference.waitForReferencePendingList",
    "java.lang.VirtualThread.takeVirtualThreadListToUnblock",
];
/// Parts of the names with which the C library and the JVM take a mutex.
const MUTEX_TAKERS: [&str; 4] = ["pthread_mutex_", "Mutex::lock", "Monitor::lock", "Monitor::ILock"];
/// What every lock and wait goes through begins so.
const MACHINERY: [&str; 12] = [
    "os::Platform",
    "Platform",
    "PosixSemaphore::",
    "Monitor::",
    "jdk.internal.misc.Unsafe.",
    "jdk.internal.misc.InternalLock.",
    "java.lang.Object.wait",
    "java.lang.System$",
    "java.util.concurrent.locks.",
    "java.util.concurrent.Semaphore",
    "java.util.concurrent.ForkJoinPool.unmanagedBlock",
    "java.util.concurrent.ForkJoinPool.managedBlock",
];

static IS_WAITER: LazyLock<RegexSet> =
    LazyLock::new(|| RegexSet::new(WAITERS.map(|(_, pattern)| pattern)).expect("the patterns are fixed"));

/// Whether a function only carries out a wait or a release, and so says nothing of what that is for.
fn is_machinery(function: &str) -> bool {
    MACHINERY.iter().any(|start| function.starts_with(start))
}

/// The user functions of one stack, innermost first.
pub struct JvmStack<'a> {
    catalog: &'a Catalog,
    functions: &'a Functions,
    ids: Vec<FunctionId>,
    is_whole: bool,
}

impl<'a> JvmStack<'a> {
    /// `None` if the recording has no JVM.
    pub fn of(catalog: &'a Catalog, functions: &'a Functions, stack: StackId) -> Option<Self> {
        if !functions.has_jvm {
            return None;
        }
        let mut frames = Vec::from_iter(catalog.frames_of(stack));
        let is_whole = frames.pop_if(|root| *root == Marker::Truncated.frame()).is_none();
        let all = frames.into_iter().flat_map(|frame| functions.of(frame).iter().rev().copied());
        Some(Self { catalog, functions, ids: all.filter(|&id| !functions[id].kind.is_kernel()).collect(), is_whole })
    }

    fn module(&self, id: FunctionId) -> &'a Module {
        &self.catalog[self.functions[id].module]
    }

    fn is_java(&self, id: FunctionId) -> bool {
        self.module(id).language == Some(Language::Java)
    }

    /// Its Java methods.
    fn methods(&self) -> impl Iterator<Item = FunctionId> + Clone {
        self.ids.iter().copied().filter(|&id| self.is_java(id))
    }

    /// The files of its functions, innermost first, without the C library and the vDSO.
    fn files(&self) -> impl DoubleEndedIterator<Item = &'a str> {
        let modules = self.ids.iter().map(|&id| self.module(id));
        modules.filter(|module| !module.is_c_library() && module.path != "[vdso]").map(Module::name)
    }

    pub fn is_in_jvm(&self) -> bool {
        self.files().any(|file| file == Module::JVM || file == Module::JVM_LAUNCHER)
    }

    pub fn runs_java(&self) -> bool {
        self.methods().next().is_some()
    }

    /// Generated code counts as Java, since it may be that without its names.
    fn runs_no_java(&self) -> bool {
        self.is_whole && !self.runs_java() && !self.files().any(|file| file.starts_with('['))
    }

    /// Whether the JVM started the thread for work of its own.
    pub fn is_of_own_thread(&self) -> bool {
        self.files().next_back() == Some(Module::JVM) && self.runs_no_java()
    }

    /// Whether it is of the first thread of `java`, which only starts the one that runs `main`, and waits for it.
    pub fn is_of_launcher(&self) -> bool {
        self.files().next() == Some(Module::JVM_LAUNCHER) && self.files().next_back() != Some(Module::JVM_LAUNCHER)
    }

    /// For a wait on a futex or a timer. `None` if it is not the JVM that waits, or its methods have no names.
    pub fn awaited(&self) -> Option<JvmWait> {
        let name = |id: FunctionId| &*self.functions[id].name;
        if self.ids.first().is_some_and(|&id| name(id) == JvmMark::Monitor.name()) {
            return Some(JvmWait::Monitor);
        }
        if !matches!(self.files().next(), Some(Module::JVM | Module::JVM_LAUNCHER)) {
            return None;
        }
        let Some(innermost) = self.methods().next() else {
            let is_launched = self.files().any(|file| file == Module::JVM_LAUNCHER) && self.runs_no_java();
            return (is_launched || self.is_of_own_thread()).then_some(JvmWait::Internal);
        };
        if !SLEEPERS.iter().any(|start| name(innermost).starts_with(start)) {
            let mut native = self.ids.iter().take_while(|&&id| !self.is_java(id));
            let takes_mutex = native.any(|&id| MUTEX_TAKERS.iter().any(|part| name(id).contains(part)));
            return Some(if takes_mutex { JvmWait::Mutex } else { JvmWait::HeldUp });
        }
        let of_jdk = self.methods().take_while(|&id| self.functions[id].is_plumbing).take(WAITER_DEPTH);
        of_jdk.filter_map(|id| IS_WAITER.matches(name(id)).iter().next()).min().map(|index| WAITERS[index].0)
    }

    /// Whether it waits in a `Selector`, which is made for awaiting work.
    pub fn selects(&self) -> bool {
        self.has_called("sun.nio.ch.SelectorImpl.select")
    }

    pub fn hands_off(&self) -> bool {
        self.has_called("java.util.concurrent.SynchronousQueue.")
    }

    /// Whether the name of one of the JDK's innermost methods begins so.
    fn has_called(&self, start: &str) -> bool {
        let mut of_jdk = self.methods().map(|id| &self.functions[id]).take_while(|method| method.is_plumbing);
        of_jdk.any(|method| method.name.starts_with(start))
    }

    /// Whether one of the JDK's executors runs it. A wait for the next task is [`JvmWait::Work`].
    pub fn is_in_task(&self) -> bool {
        self.methods().any(|id| {
            self.functions[id].name.strip_prefix("java.util.concurrent.").is_some_and(|it| it.ends_with(".runWorker"))
        })
    }

    /// The program's own methods.
    pub fn own_methods(&self) -> impl Iterator<Item = FunctionId> {
        self.methods().filter(|&id| !self.functions[id].is_plumbing)
    }

    /// The method that takes or releases a lock, which may be the JDK's, and then the program's own that led to it.
    /// `None` for the locks of a JNI library.
    pub fn lock_site(&self) -> Option<Vec<FunctionId>> {
        let is_own = |id: &FunctionId| !self.functions[*id].is_plumbing;
        if self.ids.iter().take_while(|&&id| !self.is_java(id)).any(is_own) {
            return None;
        }
        let mut methods = self.methods().skip_while(|&id| is_machinery(&self.functions[id].name));
        let (taker, has_own) = (methods.next()?, methods.clone().any(|id| is_own(&id)));
        Some([taker].into_iter().chain(methods.filter(|id| is_own(id) || !has_own)).collect())
    }

    /// Its functions without the JVM's inner workings. A JNI library of the program's keeps the functions that it
    /// calls, and a stack that is all the JDK's begins where it says what it is for. `None` if it is not a JVM's.
    pub fn telling_functions(&self) -> Option<Vec<FunctionId>> {
        if self.is_of_own_thread() {
            let is_dull = |id: &FunctionId| self.module(*id).is_c_library() || is_machinery(&self.functions[*id].name);
            return Some(self.ids.iter().copied().skip_while(is_dull).collect());
        }
        let first = self.ids.iter().position(|&id| self.is_java(id))?;
        let is_own = |id: &FunctionId| !self.functions[*id].is_plumbing;
        let (native, rest) = self.ids.split_at(first);
        let is_kept = |id: &&FunctionId| native.iter().any(is_own) || self.module(**id).path == JvmMark::MODULE;
        let rest =
            rest.iter().filter(|&id| self.is_java(*id) && !is_java_proxy(&self.functions[*id].name) || is_own(id));
        let all = native.iter().filter(is_kept).chain(rest).copied();
        let has_own = self.ids.iter().any(is_own);
        Some(all.skip_while(|&id| !has_own && is_machinery(&self.functions[id].name)).collect())
    }
}

/// What the names of like threads have in common: `pool-1-thread-` of `pool-1-thread-7`. `C1` and `C2` stay apart.
pub fn thread_stem(name: &str) -> String {
    let Some(last) = name.rfind(|letter: char| letter.is_ascii_digit()) else { return name.into() };
    let (before, after) = (name[..last].trim_end_matches(|letter: char| letter.is_ascii_digit()), &name[last + 1..]);
    let is_part_of_word = before.ends_with(char::is_alphabetic) && !after.is_empty();
    if is_part_of_word { name.into() } else { format!("{before}{after}") }
}
