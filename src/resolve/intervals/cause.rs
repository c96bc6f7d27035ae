//! The description of a wait, which is known before its length is.

use crate::events::Leave;
use crate::profile::{Marker, StackId, TextId, ThreadId, Wait, WaitReason};
use crate::resolve::output::Output;

/// Where and why a thread waits.
#[derive(Clone, Copy)]
pub struct Cause {
    pub stack: StackId,
    pub reason: WaitReason,
    /// The name of the file or socket that it waits on, or the empty text.
    object: TextId,
    /// The number of the system call that it is in.
    syscall: Option<u32>,
}

impl Cause {
    pub fn new(leave: &Leave, stack: StackId, reason: WaitReason, output: &mut Output) -> Self {
        // A page fault inside a system call waits for memory, not for that system call's file.
        let file = leave.file.filter(|_| reason != WaitReason::PageFault);
        let object = file.map_or(TextId::default(), |file| output.text(&String::from_utf8_lossy(&file.name)));
        Self { stack, reason, object, syscall: leave.syscall }
    }

    /// For a wait that no `Leave` described. The marker stands in for its stack.
    pub fn undescribed(marker: Marker, reason: WaitReason) -> Self {
        Self { stack: marker.stack(), reason, object: TextId::default(), syscall: None }
    }

    /// A row with this cause, for the caller to fill in its durations, switches and waker.
    #[inline]
    pub fn row(self, thread: ThreadId, start: u64) -> Wait {
        let Self { stack, reason, object, syscall } = self;
        Wait { start, thread, stack, reason, object, syscall, ..Wait::default() }
    }
}
