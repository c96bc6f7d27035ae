//! Raw events: what every source hands to `resolve`, before any unwinding or naming.
//!
//! eBPF probes, perf buffers, the ptrace tracer and perf.data files all give the same [`Event`]: a time, a thread and
//! an [`EventKind`]. So nothing after this point depends on where an event came from. An event borrows from its
//! source's buffer, so stack bytes are never copied on the way. Its [`RawStack`] is usually a [`StackCopy`], or the id
//! of a stack that the source had unwound before. Allocations and calls are too many to be events, and go through
//! [`ReportSink`].
//!
//! Which events tell of a thread's time depends on the source: `resolve::intervals` explains the three models of time.

mod intervals;
mod pages;
pub mod perf;
mod reporters;
mod scripts;
mod spans;
mod upcoming;

pub use intervals::*;
pub use pages::*;
pub use reporters::*;
pub use scripts::*;
pub use spans::*;
pub use upcoming::*;

use crate::arch::{RegisterMask, Registers};

/// The name of the memory file from which targets load our runtime library.
pub const RUNTIME_LIBRARY_NAME: &std::ffi::CStr = c"libwallprof.so";
/// The section with the code in which that library waits for the recorder, and the frame that stands for it.
pub const WAITING_SECTION: &str = "wallprof_wait";
pub const WAITING_FRAME_NAME: &str = "[waiting for wallprof]";

/// The path of a `KernelMap` that holds our own probes.
pub const PROBES_NAME: &str = "[wallprof]";

/// The owners of kernel code that is in no module, and in one that we cannot name.
pub const BPF_PROGRAMS: &str = "[bpf]";
pub const UNKNOWN_MODULE: &str = "[unknown module]";

/// The `cpu` of an event whose source does not say.
pub const UNKNOWN_CPU: u32 = u32::MAX;

/// Something that happened to one thread, at one time.
#[derive(Clone, Copy, Debug)]
pub struct Event<'a> {
    /// Nanoseconds of `CLOCK_MONOTONIC` in a live capture.
    pub time: u64,
    pub pid: u32,
    pub tid: u32,
    pub cpu: u32,
    pub kind: EventKind<'a>,
}

impl<'a> Event<'a> {
    /// An event that belongs to no thread.
    pub fn global(time: u64, kind: EventKind<'a>) -> Self {
        Self { time, pid: 0, tid: 0, cpu: UNKNOWN_CPU, kind }
    }
}

/// What happened. A `metric` is an index into the list of metrics that the source declared.
#[derive(Clone, Copy, Debug)]
pub enum EventKind<'a> {
    /// A timer or counter fired. `weight` is how much of the metric this sample stands for.
    Sample {
        metric: usize,
        weight: u64,
        stack: RawStack<'a>,
    },
    /// A sample of CPU time for which the thread was stopped, to get its script frames. From a thread's first such
    /// sample on, its other samples of CPU time are left out.
    StoppedSample {
        weight: u64,
        stack: RawStack<'a>,
    },
    /// The thread was there before the recording began.
    Found {
        parent_pid: u32,
        name: &'a [u8],
    },
    /// A thread or process was started. The event's own thread is the new one.
    Fork {
        parent_pid: u32,
        parent_tid: u32,
    },
    Exec {
        name: &'a [u8],
    },
    Rename {
        name: &'a [u8],
    },
    Exit,
    /// The process mapped executable memory, which replaces whatever was at its addresses.
    Map(Mapping<'a>),
    /// Says which part of the kernel, or which of its modules, is at some addresses.
    KernelMap(Mapping<'a>),
    KernelCode(&'a KernelCode<'a>),
    /// A switch record: the thread leaves its CPU.
    SwitchOut {
        preempted: bool,
    },
    /// A switch record: the thread gets a CPU.
    SwitchIn,
    /// A measured interval: the thread was on its CPU from `since` until now.
    Ran {
        since: u64,
    },
    /// Says where and why the thread waits. With measured intervals it comes as the wait begins, and in the other
    /// models of time during the wait.
    Leave(&'a Leave<'a>),
    /// The event's own thread wakes another.
    Wake(&'a Wake<'a>),
    /// A measured interval: a wait ends.
    Waited(Waited),
    /// Our tracer holds the thread stopped, so the wait that it is in is not the program's. The `Leave` describes its
    /// waits from here to the next `Held`.
    Held(Option<&'a Leave<'a>>),
    /// The scheduler's totals. The last `Leave` describes their known wait.
    Spent(&'a Spent),
    /// A system call ends.
    Syscall(&'a RawSyscall<'a>),
    /// The thread blocks in a system call, which a later `Syscall` with the same start ends. It is sent only if it was
    /// asked for.
    Pending(&'a RawSyscall<'a>),
    /// An overflow total.
    Overflow(OverflowTotal),
    /// A signal is delivered to the thread.
    Signal {
        number: u32,
        code: i32,
    },
    /// The words of the program's command line, each ending in NUL.
    Command(&'a [u8]),
    /// The wait status of a thread that is about to `Exit`.
    Status(i32),
    /// Pages of the process became resident, or were given back.
    Pages(&'a PageChange<'a>),
    /// The most bytes that any finished program of the process had resident. It follows `Command`, and precedes `Exit`.
    PeakOfFinishedPrograms(u64),
    /// The source lost `count` events.
    Lost {
        count: u64,
        reason: &'a str,
    },
    /// The metric's counter ran for only part of the time since its last `Scale`, so the samples since then must be
    /// multiplied by `factor`. With `cpus`, that holds only for the samples of that kind of core.
    Scale {
        metric: usize,
        cpus: Option<&'a [u32]>,
        factor: f64,
    },
    /// For how many nanoseconds so far the metric wanted a hardware counter, and had one.
    Coverage {
        metric: usize,
        wanted: u64,
        counted: u64,
    },
    /// What the metric's counter read at the end, sampled or not.
    Total {
        metric: usize,
        count: u64,
    },
}

/// Code that the kernel loaded during the recording. Its names replace whatever was known of its addresses.
#[derive(Clone, Debug)]
pub struct KernelCode<'a> {
    pub range: std::ops::Range<u64>,
    /// The name of its module or kind, in brackets.
    pub owner: &'a str,
    /// Its functions, in the form of /proc/kallsyms.
    pub symbols: &'a str,
}

/// `len` bytes at address `start`, which come from `offset` in a file if there is one.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mapping<'a> {
    pub start: u64,
    pub len: u64,
    pub offset: u64,
    /// The path as the process saw it, without the kernel's ` (deleted)`.
    pub path: &'a [u8],
    pub identity: FileIdentity<'a>,
}

/// What tells a mapped file from another that has taken its path.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum FileIdentity<'a> {
    #[default]
    Unknown,
    Inode {
        major: u32,
        minor: u32,
        inode: u64,
    },
    BuildId(&'a [u8]),
}

impl<'a> Mapping<'a> {
    pub fn without_deleted_suffix(path: &'a [u8]) -> &'a [u8] {
        path.strip_suffix(b" (deleted)").unwrap_or(path)
    }

    /// The last part of the path.
    pub fn file_name(&self) -> &'a [u8] {
        self.path.rsplit(|&byte| byte == b'/').next().unwrap_or_default()
    }

    pub fn is_vdso(&self) -> bool {
        self.path == b"[vdso]"
    }

    pub fn is_runtime_library(&self) -> bool {
        self.path.strip_prefix(b"/memfd:") == Some(RUNTIME_LIBRARY_NAME.to_bytes())
    }

    /// Whether a real file is mapped. The kernel gives paths to some kinds of anonymous memory too.
    pub fn has_file(&self) -> bool {
        let shared_memory = [&b"//anon"[..], b"/dev/zero", b"/anon_hugepage", b"/SYSV"];
        self.path.starts_with(b"/") && !shared_memory.iter().any(|prefix| self.path.starts_with(prefix))
    }
}

/// A thread's stack as its source has it, in two halves.
#[derive(Clone, Copy, Debug, Default)]
pub struct RawStack<'a> {
    /// Addresses in the kernel, innermost first.
    pub kernel: &'a [u64],
    pub user: UserStack<'a>,
}

#[derive(Clone, Copy, Debug, Default)]
pub enum UserStack<'a> {
    /// The thread has no user half: it is a kernel thread, or far into its exit.
    #[default]
    None,
    /// Addresses that the source has unwound itself, innermost first.
    Addresses(&'a [u64]),
    /// As `Addresses`, found by frame pointers. They skip the caller of a function that has no frame, whose return
    /// address is in the `link` register.
    Linked {
        chain: &'a [u64],
        link: u64,
    },
    Copy(StackCopy<'a>),
    Known(KnownStack),
    /// A full buffer left no room for it.
    Dropped,
}

/// A user stack that was unwound before.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct KnownStack {
    pub id: u32,
    /// The stack reaches its root, and is not truncated.
    pub is_whole: bool,
}

/// The result of unwinding a copy, and all that it depended on. With that a probe can tell when a later stack is the
/// same, and need not copy it.
#[derive(Clone, Copy, Debug)]
pub struct Unwound<'a> {
    pub stack: KnownStack,
    /// The registers whose values the result depends on.
    pub used_registers: RegisterMask,
    /// The address and value of each word that was read from the copy.
    pub words: &'a [(u64, u64)],
    /// The bits of those registers and words that counted: in a 32-bit program, the low half.
    pub word_mask: u64,
    /// The walk needed memory that is not in the copy.
    pub lacked_memory: bool,
    /// A frame's name is unknown. A later walk may know it, and then reads other words.
    pub is_provisional: bool,
}

/// A mapping of code, as the resolver knows it.
#[derive(Clone, Copy, Debug)]
pub struct MappedCode {
    pub start: u64,
    pub end: u64,
    /// The same number for the same file, in every process.
    pub module: u32,
    /// Subtracting this from an address gives the address in the file.
    pub bias: u64,
    /// It has no file, so its addresses mean nothing in another process.
    pub is_generated: bool,
}

/// Registers, and as much of the stack as could be read.
#[derive(Clone, Copy, Debug)]
pub struct StackCopy<'a> {
    pub registers: &'a Registers,
    pub segments: &'a [Segment],
    pub bytes: &'a [u8],
    /// The thread stays where it is until the copy has been unwound, so any of its memory may be read meanwhile.
    pub is_still: bool,
}

/// The memory at `address` is `bytes[offset..offset + len]`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Segment {
    pub address: u64,
    pub offset: usize,
    pub len: usize,
}

impl StackCopy<'_> {
    /// The eight bytes at `address`, if the copy has them.
    #[inline]
    pub fn word(&self, address: u64) -> Option<u64> {
        // The words of a known stack are a segment each, in order. Any other copy has only a few.
        let is_long = self.segments.len() > 8;
        let skipped =
            if is_long { self.segments.partition_point(|it| it.address <= address).saturating_sub(1) } else { 0 };
        self.segments[skipped..].iter().chain(&self.segments[..skipped]).find_map(|segment| {
            let within = address.checked_sub(segment.address)? as usize;
            let bytes = self.bytes.get(segment.offset..segment.offset + segment.len)?;
            bytes.get(within..)?.first_chunk().copied().map(u64::from_le_bytes)
        })
    }
}
