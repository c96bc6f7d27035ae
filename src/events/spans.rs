//! What the probes of `--spans` see. `resolve::spans` pairs it up.

use super::UserStack;
use std::sync::Arc;

/// What it means that a thread has come to a probed instruction. One instruction can mean several things, which then
/// happen in this order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SpanStep {
    /// Every frame is gone that lay below the stack pointer plus `above`. The thread has caught an exception, is about
    /// to jump out of those frames, or is back from a call.
    Lands {
        above: u32,
    },
    /// The second probe of the USDT pair with this name.
    Done {
        name: Arc<str>,
    },
    /// The first. With `ends_with_frame`, the second is in the same function, so the span cannot outlive that call.
    Start {
        name: Arc<str>,
        ends_with_frame: bool,
    },
    /// A call begins. The fields are those of `arch::Boundaries`.
    Enters {
        name: Arc<str>,
        depth: u32,
        loops: bool,
        jumps_away: bool,
    },
    Returns,
    /// A tail call into code that has no probes.
    Leaves,
}

/// A thread has come to a probed instruction.
#[derive(Clone, Copy, Debug, Default)]
pub struct SpanEvent<'a> {
    pub steps: &'a [SpanStep],
    /// The stack pointer. For `longjmp`, it is the one that the jump will set.
    pub sp: u64,
    /// A call leaves the stack pointer where it was, and its return address in a register.
    pub has_link_register: bool,
    /// `sp` is on the thread's own stack, and not on a coroutine's or a signal handler's.
    pub is_on_own_stack: bool,
    /// For `Leaves`: a probe waits where the call will return to.
    pub is_return_probed: bool,
    /// A number that changes whenever one of the thread's events finds the buffer full.
    pub losses: u16,
    /// Only the beginning of a span has one.
    pub stack: UserStack<'a>,
}
