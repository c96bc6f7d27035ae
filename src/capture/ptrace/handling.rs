//! What the tracer does about a system call, and what it keeps between the stops at its entry and its return.

use super::arguments::Values;
use crate::syscalls::Plan;
use std::rc::Rc;

/// What to do about the system calls of one number.
pub struct Handling {
    /// What to read of its arguments. `None` if it is not to be recorded.
    pub plan: Option<Plan>,
    pub waits_on_descriptor: bool,
    pub may_map_code: bool,
    pub is_futex: bool,
    pub is_exec: bool,
}

/// A system call that a thread has entered.
pub struct OpenSyscall {
    pub handling: Rc<Handling>,
    pub values: Values,
    /// A mask of the plan's reads that failed at the entry, and are tried again at the return.
    pub unread: u8,
    /// Our interrupt came just as the system call began, and may make it fail with EINTR.
    pub is_disturbed: bool,
}
