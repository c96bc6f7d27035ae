//! What happened: one type for each kind of row. Rows of one kind and one thread are in time order.

use super::{LockHint, MetricId, StackId, TextId, ThreadId};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// The `cpu` of a row whose source does not say.
pub const UNKNOWN_CPU: u32 = u32::MAX;

/// A stack caught by a timer or a counter, standing for `weight` units of its metric.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sample {
    pub time: u64,
    pub thread: ThreadId,
    pub cpu: u32,
    pub stack: StackId,
    pub metric: MetricId,
    pub weight: u64,
}

/// Time that a thread spent on a CPU. Slices give true CPU time; samples only say what it was spent on.
/// A long stay is stored in pieces.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Slice {
    pub start: u64,
    pub thread: ThreadId,
    pub cpu: u32,
    pub duration: u64,
}

/// Time that a thread spent off the CPU: first `blocked`, then ready to run for `runqueue`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Wait {
    pub start: u64,
    pub thread: ThreadId,
    pub stack: StackId,
    pub blocked: u64,
    pub runqueue: u64,
    /// The number of context switches: 1 as a rule, 0 for a wait that began without one being seen (a new thread, an
    /// attach), and more for an overflow total, which sums waits that found the buffer full.
    pub switches: u32,
    pub reason: WaitReason,
    /// The file, endpoints or lock waited on.
    pub object: TextId,
    pub lock: LockHint,
    pub waker: Waker,
    /// The system call that the thread was in, numbered as in [`Syscall`].
    pub syscall: Option<u32>,
}

impl Wait {
    /// Whether this is an overflow total, which has no start and end of its own.
    pub fn is_total(&self) -> bool {
        self.switches > 1
    }
}

macro_rules! wait_reasons {
    ($($(#[$doc:meta])* $variant:ident $name:literal),* $(,)?) => {
        /// Why a thread was off the CPU. The order is part of the file format: add at the end.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum WaitReason {
            $($(#[$doc])* $variant),*
        }

        impl WaitReason {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name),*
                }
            }
        }
    };
}

wait_reasons!(
    #[default]
    Unknown "blocked",
    /// The scheduler took the CPU away. This is the only involuntary reason.
    Preempted "preempted",
    /// A new thread, before it first runs.
    Starting "starting",
    Lock "lock",
    PipeRead "pipe read",
    PipeWrite "pipe full",
    Socket "socket",
    Disk "disk",
    Timer "timer",
    Child "child",
    PageFault "page fault",
    Poll "poll",
    Signal "signal",
    Device "device",
    Stopped "stopped",
    Kernel "kernel",
    /// Stopped by wallprof's own tracer. It counts as time on the run queue, and as no switch.
    Traced "traced",
    /// Asleep in the runtime library, until the recorder has caught up.
    Profiler "wallprof",
    /// A Python thread waits for the lock that lets one run at a time.
    Gil "GIL",
    /// A thread of a Java program is stopped for the garbage collector, or waits for it to free memory.
    Collector "GC",
    /// The JVM has stopped it for something that is not known to be a collection.
    Safepoint "safepoint",
);

impl WaitReason {
    /// Whether a virtual machine stopped the thread. Where it then was, and who let it go on, say nothing of why.
    pub fn is_pause(self) -> bool {
        matches!(self, Self::Collector | Self::Safepoint)
    }
}

/// What ended a wait.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Waker {
    /// Nothing woke it, or the source cannot tell.
    #[default]
    Unknown,
    Interrupt,
    /// The interrupt of an expiring timer.
    Timer,
    /// A task that is not a target.
    Outside,
    /// A target's thread, and its stack at that moment.
    Thread(ThreadId, StackId),
}

/// One system call, or an overflow total: the sum of several that found the buffer full.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Syscall<Data = Arc<[u8]>> {
    pub start: u64,
    pub thread: ThreadId,
    pub stack: StackId,
    /// The id that stands for the kernel's number and its ABI (see `arch::Abi`).
    pub number: u32,
    pub duration: u64,
    /// `None` if the system call did not return, or if the row is an overflow total.
    pub result: Option<i64>,
    /// How many system calls the row stands for: 1 as a rule, and more for an overflow total.
    pub calls: u32,
    /// How many of them failed.
    pub errors: u32,
    /// The number of context switches during the system call.
    pub switches: u32,
    /// The raw arguments, or zeroes where they were not recorded.
    pub arguments: [u64; 6],
    /// What the arguments pointed to, where recorded. A row that is only being handed on borrows it.
    pub data: Data,
}

impl Syscall {
    pub fn end(&self) -> u64 {
        self.start.saturating_add(self.duration)
    }

    /// Whether the row only tells a live reader of a system call that is still blocked. No saved file has such a row.
    pub fn is_pending(&self) -> bool {
        self.calls == 0
    }
}

/// What one stack did to the heap at one moment. Frees are booked to the thread and stack that allocated.
/// The rows of one process are in time order, so their running sum is its heap size.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct HeapChange {
    pub time: u64,
    pub thread: ThreadId,
    pub stack: StackId,
    pub allocations: u64,
    pub allocated_bytes: u64,
    pub frees: u64,
    pub freed_bytes: u64,
    /// Frees that came before the thread's next allocation.
    pub temporary: u64,
    /// A garbage collector frees these blocks, unseen. Their bytes count as freed at once, so that no sum takes them
    /// for held or leaked.
    pub is_collectable: bool,
}

/// The resident memory that is charged to one thread and stack, from this time until their next row. The amounts of one
/// process sum to its resident size. They are not differences, so that a segment needs no earlier one.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ResidentShare {
    pub time: u64,
    pub thread: ThreadId,
    pub stack: StackId,
    pub bytes: u64,
}

/// The resident size of the thread's process.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ResidentSize {
    pub time: u64,
    pub thread: ThreadId,
    /// It is zero once the process has ended.
    pub bytes: u64,
    /// The most that it is known to have been since the process's last row.
    pub highest_bytes: u64,
}

/// An exact count of the calls from one function to another. The stack is that one edge, and says nothing of outer
/// callers.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CallCount {
    pub time: u64,
    pub thread: ThreadId,
    pub stack: StackId,
    pub calls: u64,
}

/// Something that took one thread a length of time. A new kind of event that fits needs no row type of its own.
/// Intervals may nest, and are stored when they end, so those of one thread are in the order of their ends.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Interval {
    pub kind: IntervalKind,
    pub thread: ThreadId,
    pub start: u64,
    pub duration: u64,
    pub stack: StackId,
    /// What it was about: the function, the lock or the file.
    pub object: TextId,
}

impl Interval {
    pub fn end(&self) -> u64 {
        self.start.saturating_add(self.duration)
    }
}

/// What an interval stands for. The numbers are part of the file format: add a kind just before `Unknown`, and at the
/// end of [`IntervalKind::ALL`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IntervalKind {
    /// One call of a function, from its entry to its return.
    Span = 1,
    LockWait,
    /// One read or write of a file.
    Transfer,
    /// A goroutine's time from parking to running again. The thread is the one that it left, and the object is the
    /// runtime's reason. These overlap freely.
    GoroutineWait,
    /// A kind that only a newer wallprof knows. It stays last, where serde needs it.
    #[default]
    #[serde(other)]
    Unknown = 0,
}

impl IntervalKind {
    /// Each kind at the index that the file stores for it.
    pub const ALL: &[Self] = &[Self::Unknown, Self::Span, Self::LockWait, Self::Transfer, Self::GoroutineWait];
}

/// A signal that reached a thread.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Signal {
    pub time: u64,
    pub thread: ThreadId,
    pub number: u32,
    /// The `si_code`, which says what sent it.
    pub code: i32,
}

/// A named point in time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Mark {
    pub time: u64,
    pub name: TextId,
}

/// A loss: something that the recording lacks, with a count and a reason.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Loss {
    pub time: u64,
    pub kind: LossKind,
    pub count: u64,
    /// A clause that gives the cause, and the fix if there is one.
    pub reason: TextId,
}

/// What a loss counts. The order is part of the file format: add at the end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum LossKind {
    #[default]
    Other,
    /// Events that are in no total.
    LostEvents,
    /// Events that are counted, under `[stack dropped]`.
    DroppedStacks,
    /// Files whose code has no names.
    UnreadableFiles,
    /// Processes whose allocations or calls could not be seen.
    MissedProcesses,
}

impl LossKind {
    pub const ALL: &[Self] =
        &[Self::Other, Self::LostEvents, Self::DroppedStacks, Self::UnreadableFiles, Self::MissedProcesses];

    /// Whether such a loss is reported only once, though it goes on to affect what is recorded later.
    pub fn is_lasting(self) -> bool {
        matches!(self, Self::UnreadableFiles | Self::MissedProcesses)
    }
}
