//! Reports from inside a process: allocations and calls.
//!
//! They come by the million, carry no time of their own, and may be read after their process has called `exec`. So
//! they bypass `Event`. A thread joins once as a reporter, and its reports then go by the [`Reporter`] that it got.

use super::{SpanEvent, StackCopy};
use crate::runtimes::python::Layout;
use std::ops::Range;

/// Identifies a reporter: a thread that reports its own allocations and calls.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reporter {
    pub id: usize,
    /// A number that the threads of one process share, until it calls `exec`.
    pub program: u64,
}

/// What a thread says of itself when it joins.
pub struct Greeting {
    /// The addresses of the runtime library's code in the process. It is empty if uprobes do the reporting.
    pub own_code: Range<u64>,
    /// The program's allocations reach the runtime library.
    pub sees_heap: bool,
}

/// How a thread came to be. With its id, that tells it from the others that have had the id.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    /// It is the first to report from a program that `exec` has started.
    Exec,
    /// It is the first to report from a forked copy of a program.
    Fork,
    /// It is one more thread of the reporter's program.
    Beside(Reporter),
}

/// A place in a file of code, which is the same in every process that maps the file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FilePlace {
    pub file: u32,
    pub address: u64,
}

/// One change to a heap. A `stack` is an id that [`ReportSink`] gave before.
#[derive(Clone, Copy, Debug)]
pub enum HeapEvent {
    /// A sampled block stands for `count` blocks, of `bytes` in all.
    Allocated { address: u64, bytes: u64, count: u32, stack: u32 },
    /// As `Allocated`, in a heap whose garbage collector frees blocks unseen.
    Collectable { bytes: u64, count: u32, stack: u32 },
    /// A block is freed. It is `temporary` if it was the thread's last allocation.
    Freed { address: u64, temporary: bool },
    /// `realloc` begins, and others may get the address from now on.
    Moving { address: u64 },
    /// That `realloc` freed the old block.
    Moved,
    /// As `Moved`, for the block that the thread allocated last.
    MovedTemporary,
    /// That `realloc` failed, so the old block lives on.
    Kept,
}

/// A goroutine begins or ends a wait.
#[derive(Clone, Copy, Debug)]
pub enum GoroutineEvent<'a> {
    /// `reason` is in the runtime's words, or empty if it is unknown.
    Parked { reason: &'a str, stack: u32 },
    /// It gets a thread. It may also be new, or have been preempted.
    Resumed,
}

/// How to find a frame's caller, in the simple cases that the runtime library can follow.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FrameRule {
    /// The frame has no caller.
    Root,
    /// The frame has a caller, but nothing says how to find it.
    DeadEnd,
    /// The frame's top is `size` above a register.
    Step {
        from_frame_pointer: bool,
        is_guess: bool,
        size: u32,
        return_address_below_top: u32,
        frame_pointer_below_top: Option<u32>,
    },
}

/// Takes the reports of all reporters. Each `time` is on the events' clock.
pub trait ReportSink {
    /// The pid of a live target thread.
    fn process_of(&self, tid: u32) -> Option<u32>;

    /// The tid and pid of each live target thread, newest first.
    fn live_threads(&self) -> Vec<(u32, u32)>;

    /// Makes a reporter of a thread.
    fn join(&mut self, time: u64, pid: u32, tid: u32, greeting: &Greeting) -> Reporter;

    /// As `join`, for a thread that did not wait, and may have ended or called `exec` since it greeted.
    fn join_late(&mut self, tid: u32, origin: Origin, greeting: &Greeting) -> Option<Reporter>;

    /// A thread that ends from now on can still `join_late`, until the second call after its end.
    fn expect_late_joins(&mut self);

    /// Whether the process has ended or called `exec`. The reporter may have left.
    fn has_program_ended(&self, reporter: Reporter) -> bool;

    /// The place at which these addresses begin, if the reporter's process has all of them mapped from one file.
    fn file_at(&self, reporter: Reporter, code: Range<u64>) -> Option<FilePlace>;

    /// Whether the reporter's thread has ended or called `exec`.
    fn is_gone(&self, reporter: Reporter) -> bool;

    /// Forgets a reporter, once its last report has been read.
    fn leave(&mut self, reporter: Reporter);

    /// A number that changes whenever a code address of the reporter's process may have changed its meaning.
    fn generation(&self, reporter: Reporter) -> u64;

    /// Interns a stack that the reporter walked itself. It has the `same` outer frames of the reporter's last such
    /// stack, and then the return addresses in `inner`, outermost first. Gives `None` if the last stack had fewer
    /// frames than that.
    fn extend_stack(&mut self, reporter: Reporter, same: usize, inner: &[u64], is_whole: bool) -> Option<u32>;

    /// Unwinds and interns a copy. Also adds to `rules` the rule of each return address that has a simple one, so that
    /// the reporter can walk such frames itself from then on.
    fn unwind(&mut self, time: u64, reporter: Reporter, copy: &StackCopy, rules: &mut Vec<(u64, FrameRule)>) -> u32;

    /// The layout of the program's CPython, if it has mapped one.
    fn python_layout(&self, reporter: Reporter) -> Option<Layout>;

    /// Whether a native stack has entered Python's evaluator.
    fn runs_bytecode(&mut self, stack: u32) -> bool;

    /// Takes the description of a code object, to which the program's chains refer.
    fn describe_reported_code(&mut self, reporter: Reporter, description: &[u8]);

    /// The stack that has a chain's script frames among those of `native`. `None` if the chain makes no sense.
    fn splice_reported(&mut self, reporter: Reporter, native: u32, chain: &[u8]) -> Option<u32>;

    /// The stack for a report whose own found no room in the buffer. It is counted as a loss.
    fn dropped_stack(&mut self, time: u64) -> u32;

    /// Uprobes see the heap of the program that the process runs now.
    fn cover_heap(&mut self, pid: u32);

    /// Uprobes see what the Go code in that program allocates.
    fn cover_go_heap(&mut self, pid: u32);

    /// `goroutine` is a number that no other live goroutine of the process has.
    fn goroutine(&mut self, time: u64, pid: u32, tid: u32, goroutine: u64, event: GoroutineEvent);

    /// Returns whether a span has had to end early, for lack of a probe where its call comes back.
    fn span(&mut self, time: u64, pid: u32, tid: u32, event: &SpanEvent) -> bool;

    /// Adds a loss that says what is not seen of a process, and why.
    fn miss(&mut self, time: u64, reason: &str);

    fn heap(&mut self, time: u64, reporter: Reporter, event: HeapEvent);

    /// Counts calls along one edge. `caller` and `callee` are return addresses, one in each function.
    fn calls(&mut self, time: u64, reporter: Reporter, caller: u64, callee: u64, count: u64);
}
