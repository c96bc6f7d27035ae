//! The description of a wait, which is known before its length is.

use crate::events::{FileKind, Leave};
use crate::profile::{LockHint, Marker, StackId, TextId, ThreadId, Wait, WaitReason};
use crate::resolve::output::Output;

/// Where and why a thread waits.
#[derive(Clone, Copy)]
pub struct Cause {
    pub stack: StackId,
    pub reason: WaitReason,
    /// The name of the file, socket or lock that it waits on, or the empty text.
    pub object: TextId,
    pub lock: LockHint,
    /// The number of the system call that it is in.
    syscall: Option<u32>,
}

impl Cause {
    /// `faults_in_file` says that the kernel stack is that of a page fault which a file must serve.
    pub fn new(leave: &Leave, stack: StackId, reason: WaitReason, faults_in_file: bool, output: &mut Output) -> Self {
        let file = leave.file.filter(|file| match (leave.syscall, reason) {
            (None, _) => faults_in_file,
            // A page fault inside a system call waits for memory, not for that system call's file.
            (_, WaitReason::PageFault) => false,
            // It is the other file of a `sendfile` or a `splice` that is on the disk.
            (_, WaitReason::Disk) => !matches!(file.kind, FileKind::Pipe | FileKind::Socket),
            _ => true,
        });
        let object = file.map_or(TextId::default(), |file| output.text(&String::from_utf8_lossy(&file.name)));
        Self { stack, reason, object, lock: LockHint::None, syscall: leave.syscall }
    }

    /// For a wait that no `Leave` described. The marker stands in for its stack.
    pub fn undescribed(marker: Marker, reason: WaitReason) -> Self {
        Self { stack: marker.stack(), reason, object: TextId::default(), lock: LockHint::None, syscall: None }
    }

    /// A row with this cause, for the caller to fill in its durations, switches and waker.
    #[inline]
    pub fn row(self, thread: ThreadId, start: u64) -> Wait {
        let Self { stack, reason, object, lock, syscall } = self;
        Wait { start, thread, stack, reason, object, lock, syscall, ..Wait::default() }
    }
}
