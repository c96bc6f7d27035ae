//! Reports from inside a process: allocations and calls.
//!
//! They come by the million, carry no time of their own, and may be read after their process has called `exec`. So
//! they bypass `Event`. A thread joins once, and its reports then go by the [`Member`] that it got.

use super::StackCopy;
use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Member {
    pub id: usize,
    /// The same for the threads of one process, until it calls `exec`.
    pub program: u64,
}

pub struct Greeting {
    /// The profiler's code inside the process. Empty for uprobes.
    pub own_code: Range<u64>,
    pub sees_heap: bool,
}

/// A `stack` is the id of a known one.
#[derive(Clone, Copy, Debug)]
pub enum HeapEvent {
    /// A sampled block stands for `count` blocks, of `bytes` in all.
    Allocated {
        address: u64,
        bytes: u64,
        count: u32,
        stack: u32,
    },
    /// `temporary` if it was the thread's last allocation.
    Freed {
        address: u64,
        temporary: bool,
    },
    /// `realloc` begins, and others may get the address from now on.
    Moving {
        address: u64,
    },
    /// That `realloc` freed the block, or failed.
    Moved,
    /// The same, of the block that the thread allocated last.
    MovedTemporary,
    Kept,
}

/// How to find a frame's caller, in the simple cases that the runtime library can follow.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FrameRule {
    Root,
    DeadEnd,
    /// The frame's top is `size` above a register, and the return address is just below that top.
    Step {
        from_frame_pointer: bool,
        is_guess: bool,
        size: u32,
        frame_pointer_below_top: Option<u32>,
    },
}

pub trait Members {
    /// The process of a live target thread.
    fn process_of(&self, tid: u32) -> Option<u32>;

    /// The ids of each live target thread and its process, newest first.
    fn live_threads(&self) -> Vec<(u32, u32)>;

    fn join(&mut self, time: u64, pid: u32, tid: u32, greeting: &Greeting) -> Member;

    /// Whether its thread has ended or called `exec`.
    fn is_gone(&self, member: Member) -> bool;

    fn leave(&mut self, member: Member);

    /// Changes whenever a code address of its process may have changed its meaning.
    fn generation(&self, member: Member) -> u64;

    /// The stack with `same` outer frames of the member's last such stack, and then `inner`, outermost first.
    /// `None` if the last one had fewer.
    fn extend_stack(&mut self, member: Member, same: usize, inner: &[u64], is_whole: bool) -> Option<u32>;

    /// Also gives the rule of each return address in the stack that has a simple one.
    fn unwind(&mut self, member: Member, copy: &StackCopy, rules: &mut Vec<(u64, FrameRule)>) -> u32;

    /// The stack of an event whose own found no room, which is counted as a gap.
    fn dropped_stack(&mut self, time: u64) -> u32;

    /// Uprobes see the heap of the program that the process runs now.
    fn cover_heap(&mut self, pid: u32);

    /// Says what uprobes do not see.
    fn miss(&mut self, time: u64, reason: &str);

    fn heap(&mut self, time: u64, member: Member, event: HeapEvent);

    /// `caller` and `callee` are return addresses, one in each function.
    fn calls(&mut self, time: u64, member: Member, caller: u64, callee: u64, count: u64);
}
