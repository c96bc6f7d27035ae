//! What happened: one type for each kind of row. Rows of one kind and one thread are in time order.

use super::{MetricId, StackId, TextId, ThreadId};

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
    /// Context switches: 1 as a rule, 0 for a wait that began without one being seen (a new thread, an attach),
    /// and more for a total that a full buffer left.
    pub switches: u32,
    pub reason: WaitReason,
    /// The file or endpoints waited on.
    pub object: TextId,
    pub waker: Waker,
    /// The system call that it was in, numbered as in [`Syscall`].
    pub call: Option<u32>,
}

macro_rules! wait_reasons {
    ($($(#[$doc:meta])* $variant:ident $name:literal),* $(,)?) => {
        /// The order is part of the file format: add at the end.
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
    /// The only involuntary one.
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
);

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
    Thread(ThreadId, StackId),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Syscall {
    pub start: u64,
    pub thread: ThreadId,
    pub stack: StackId,
    /// The x86-64 number, or the 32-bit number plus 65,536.
    pub number: u32,
    pub duration: u64,
    /// `None` if the call did not return, or if the row is a total.
    pub result: Option<i64>,
    /// 1 as a rule, and more for a total that a full buffer left.
    pub calls: u32,
    pub errors: u32,
    /// Context switches during the call.
    pub switches: u32,
    /// Zero where not recorded.
    pub arguments: [u64; 6],
    /// What the arguments pointed to, where recorded.
    pub data: Box<[u8]>,
}

impl Syscall {
    pub fn end(&self) -> u64 {
        self.start.saturating_add(self.duration)
    }

    /// Such a row counts no call. It tells a live reader of one that is still blocked, and no saved file has it.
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
}

/// Exact calls from one function to another. The stack is that one edge, and says nothing of outer callers.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CallCount {
    pub time: u64,
    pub thread: ThreadId,
    pub stack: StackId,
    pub calls: u64,
}

/// A signal that reached a thread.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Signal {
    pub time: u64,
    pub thread: ThreadId,
    pub number: u32,
    pub code: i32,
}

/// A named point in time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Mark {
    pub time: u64,
    pub name: TextId,
}

/// Something that the recording lacks, and why.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Gap {
    pub time: u64,
    pub kind: GapKind,
    pub count: u64,
    /// A clause that gives the cause, and the fix if there is one.
    pub reason: TextId,
}

/// The order is part of the file format: add at the end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum GapKind {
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

impl GapKind {
    pub const ALL: &[Self] =
        &[Self::Other, Self::LostEvents, Self::DroppedStacks, Self::UnreadableFiles, Self::MissedProcesses];
}

/// Rows on their way to a file.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rows {
    pub samples: Vec<Sample>,
    pub slices: Vec<Slice>,
    pub waits: Vec<Wait>,
    pub syscalls: Vec<Syscall>,
    pub heap: Vec<HeapChange>,
    pub calls: Vec<CallCount>,
    pub signals: Vec<Signal>,
    pub marks: Vec<Mark>,
    pub gaps: Vec<Gap>,
}

impl Rows {
    pub fn count(&self) -> usize {
        let timed = self.samples.len() + self.slices.len() + self.waits.len() + self.syscalls.len();
        timed + self.heap.len() + self.calls.len() + self.signals.len() + self.marks.len() + self.gaps.len()
    }
}
