//! Raw events: what every source hands to `resolve`, before any unwinding or naming.
//!
//! An event borrows from its source's buffer, so stack bytes are never copied on the way.

mod intervals;
mod members;
pub mod perf;
mod x86_64;

pub use intervals::*;
pub use members::*;
pub use x86_64::{FIRST_MODULE_ADDRESS, PERF_REGISTER_MASK, RawRegisters};

/// Of the memory file from which targets load our runtime library.
pub const RUNTIME_LIBRARY_NAME: &std::ffi::CStr = c"libwallprof.so";

/// The path of a `KernelMap` that holds our own probes.
pub const PROBES_NAME: &str = "[wallprof]";

/// The owners of kernel code that is in no module, and in one that we cannot name.
pub const BPF_PROGRAMS: &str = "[bpf]";
pub const UNKNOWN_MODULE: &str = "[unknown module]";

/// The `cpu` of an event whose source does not say.
pub const UNKNOWN_CPU: u32 = u32::MAX;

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

/// A `metric` is an index into the list of metrics that the source declared.
#[derive(Clone, Copy, Debug)]
pub enum EventKind<'a> {
    Sample {
        metric: usize,
        weight: u64,
        stack: RawStack<'a>,
    },
    /// The thread was there before the recording began.
    Found {
        parent_pid: u32,
        name: &'a [u8],
    },
    /// The event's own thread is the new one.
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
    /// Executable memory, which replaces whatever was at its addresses.
    Map(Mapping<'a>),
    KernelMap(Mapping<'a>),
    KernelCode(&'a KernelCode<'a>),
    SwitchOut {
        preempted: bool,
    },
    SwitchIn,
    /// The thread was on its CPU from `since` until now. A source reports such intervals or switches, never both.
    Ran {
        since: u64,
    },
    /// The thread leaves its CPU. This describes the wait that a later `Waited` measures. Among switches it comes later,
    /// and describes the wait that the thread is in.
    Leave(&'a Leave<'a>),
    /// The event's own thread is the waker.
    Wake(&'a Wake<'a>),
    Waited(Waited),
    /// Our tracer holds the thread stopped, so the wait that it is in is not the program's. The `Leave` describes its
    /// waits from here to the next `Held`.
    Held(Option<&'a Leave<'a>>),
    /// From a source that has neither switches nor intervals. The last `Leave` describes the known wait.
    Spent(&'a Spent),
    /// A system call ends.
    Call(&'a Call<'a>),
    /// The thread blocks in a call, which a later `Call` with the same start ends. Sent only if it was asked for.
    Pending(&'a Call<'a>),
    Folded(Folded),
    Signal {
        number: u32,
        code: i32,
    },
    /// The words of the program's command line, each ending in NUL.
    Command(&'a [u8]),
    /// The wait status of a thread that is about to `Exit`.
    Status(i32),
    Lost {
        count: u64,
        reason: &'a str,
    },
    /// The metric's counter ran for only part of the time since its last `Scale`.
    Scale {
        metric: usize,
        factor: f64,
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
    /// In brackets.
    pub owner: &'a str,
    /// In the form of /proc/kallsyms.
    pub symbols: &'a str,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Mapping<'a> {
    pub start: u64,
    pub len: u64,
    pub offset: u64,
    /// As the process saw it, without the kernel's ` (deleted)`.
    pub path: &'a [u8],
    pub identity: FileIdentity<'a>,
}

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

    pub fn is_vdso(&self) -> bool {
        self.path == b"[vdso]"
    }

    pub fn is_runtime_library(&self) -> bool {
        self.path.strip_prefix(b"/memfd:") == Some(RUNTIME_LIBRARY_NAME.to_bytes())
    }

    pub fn has_file(&self) -> bool {
        let shared_memory = [&b"//anon"[..], b"/dev/zero", b"/anon_hugepage", b"/SYSV"];
        self.path.starts_with(b"/") && !shared_memory.iter().any(|prefix| self.path.starts_with(prefix))
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct RawStack<'a> {
    /// Innermost first.
    pub kernel: &'a [u64],
    pub user: UserStack<'a>,
}

#[derive(Clone, Copy, Debug, Default)]
pub enum UserStack<'a> {
    /// The thread has no user half: it is a kernel thread, or far into its exit.
    #[default]
    None,
    /// Already unwound, innermost first.
    Addresses(&'a [u64]),
    Copy(StackCopy<'a>),
    Known(KnownStack),
    /// A full buffer left no room for it.
    Dropped,
}

/// A user stack that was unwound before.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct KnownStack {
    pub id: u32,
    pub is_whole: bool,
}

/// The result of unwinding a copy, and all that it depended on.
#[derive(Clone, Copy, Debug)]
pub struct Unwound<'a> {
    pub stack: KnownStack,
    /// Of the process's mappings. It changes whenever an address may have changed its meaning.
    pub generation: u64,
    /// A mask by DWARF number.
    pub used_registers: u32,
    /// The address and value of each word that was read from the copy.
    pub words: &'a [(u64, u64)],
    /// The walk needed memory that is not in the copy.
    pub lacked_memory: bool,
}

/// Registers, and as much of the stack as could be read.
#[derive(Clone, Copy, Debug)]
pub struct StackCopy<'a> {
    pub registers: &'a RawRegisters,
    pub segments: &'a [Segment],
    pub bytes: &'a [u8],
}

/// The memory at `address` is `bytes[offset..offset + len]`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Segment {
    pub address: u64,
    pub offset: usize,
    pub len: usize,
}

impl StackCopy<'_> {
    #[inline]
    pub fn word(&self, address: u64) -> Option<u64> {
        self.segments.iter().find_map(|segment| {
            let within = address.checked_sub(segment.address)? as usize;
            let bytes = self.bytes.get(segment.offset..segment.offset + segment.len)?;
            bytes.get(within..)?.first_chunk().copied().map(u64::from_le_bytes)
        })
    }
}
