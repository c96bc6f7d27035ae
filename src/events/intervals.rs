//! Events that cover a stretch of time: waits and system calls.
//!
//! `resolve::intervals` explains which source sends which, and how they become rows.

use super::RawStack;

/// What kind of file a thread waits on, which decides the reason that its wait is given.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum FileKind {
    Pipe,
    Socket,
    /// A file, folder or block device.
    Stored,
    Device,
    /// Any other kind, such as an eventfd.
    #[default]
    Other,
}

impl FileKind {
    pub fn from_mode(mode: u32) -> Self {
        match mode & libc::S_IFMT {
            libc::S_IFIFO => Self::Pipe,
            libc::S_IFSOCK => Self::Socket,
            libc::S_IFREG | libc::S_IFDIR | libc::S_IFBLK | libc::S_IFLNK => Self::Stored,
            libc::S_IFCHR => Self::Device,
            _ => Self::Other,
        }
    }
}

/// The file behind a descriptor.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct OpenFile {
    pub kind: FileKind,
    /// A file's path, or a socket's endpoints.
    pub name: Box<[u8]>,
}

/// Where a thread is as it leaves its CPU to wait.
#[derive(Clone, Copy, Debug, Default)]
pub struct Leave<'a> {
    pub stack: RawStack<'a>,
    /// A signal or a debugger stopped it.
    pub stopped: bool,
    /// The number of the system call that the thread is in.
    pub syscall: Option<u32>,
    /// What that system call, or a page fault, is waiting on.
    pub file: Option<&'a OpenFile>,
    pub lock: LockArguments,
}

/// The first three arguments of a system call. They mean something only if it waits for a futex or a semaphore.
#[derive(Clone, Copy, Debug, Default)]
pub struct LockArguments {
    /// A futex's address, or the id of a set of System V semaphores.
    pub lock: u64,
    pub operation: u32,
    /// What a futex is expected to hold. For a semaphore, this is instead its number in the set, or `UNREAD`.
    pub value: u32,
}

impl LockArguments {
    pub const UNREAD: u32 = u32::MAX;
}

/// A target thread makes another ready to run. The stack is that of the waker.
#[derive(Clone, Copy, Debug)]
pub struct Wake<'a> {
    pub woken_pid: u32,
    pub woken_tid: u32,
    pub stack: RawStack<'a>,
    /// If the waker is in no system call, an address in the code through which it entered the kernel.
    pub entry: Option<u64>,
}

/// Why a thread was off its CPU.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WaitKind {
    Blocked,
    Preempted,
    /// It was just started, and had not run yet.
    NewThread,
}

/// What ended the blocked part of a wait.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WokenBy {
    Unknown,
    Timer,
    Interrupt,
    /// A thread that is not recorded.
    Outsider,
    /// A recorded thread. A `Wake` event has said which.
    Target,
}

/// The thread was blocked from `since` to `woken`, and ready to run from then until now.
#[derive(Clone, Copy, Debug)]
pub struct Waited {
    pub since: u64,
    pub woken: u64,
    pub kind: WaitKind,
    pub by: WokenBy,
    /// A context switch began it, and not a fork or our attaching.
    pub switched: bool,
}

/// The scheduler's totals for one thread, from `since` until now. Their order in time is not known.
#[derive(Clone, Copy, Debug, Default)]
pub struct Spent {
    pub since: u64,
    /// Time blocked in the wait that the thread was seen in.
    pub known_wait: u64,
    /// Time blocked in waits that nobody saw.
    pub other_waits: u64,
    pub runqueue: u64,
    /// Time stopped by our tracer.
    pub held: u64,
    pub cpu: u64,
    /// Switches that began the known wait, other waits, and times on the run queue.
    pub switches: [u64; 3],
}

/// One system call, from `start` until the event's time.
#[derive(Clone, Copy, Debug, Default)]
pub struct RawSyscall<'a> {
    pub start: u64,
    pub number: u32,
    /// `None` if it did not return.
    pub result: Option<i64>,
    /// How often the thread left its CPU during it.
    pub switches: u32,
    pub stack: RawStack<'a>,
    pub arguments: [u64; 6],
    /// What its arguments point to, in the form of `syscalls::data`.
    pub data: &'a [u8],
}

/// An overflow total: what a probe has summed in the kernel of the events that found its ring full. The last of them
/// ended at the event's time.
#[derive(Clone, Copy, Debug)]
pub enum OverflowTotal {
    Cpu { duration: u64 },
    Waits { preempted: bool, switches: u64, blocked: u64, runqueue: u64 },
    Syscalls { number: u32, calls: u64, errors: u64, duration: u64, switches: u64 },
    Samples { metric: usize, samples: u64, weight: u64 },
}
