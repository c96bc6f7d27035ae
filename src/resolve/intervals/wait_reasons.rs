//! Gives a wait a plain reason, from its system call, its file and its kernel stack.

use crate::events::{FileKind, Leave, LockArguments};
use crate::profile::WaitReason;
use crate::resolve::names::KernelRole;
use crate::syscalls::{self, Blocking};
use rustc_hash::FxHashMap;

/// Remembers how each system call blocks, since finding that out goes by its name.
#[derive(Default)]
pub struct WaitReasons {
    /// By system call number. `None` stands for `clone`, which waits for the new task only if it is a `vfork`.
    syscalls: FxHashMap<u32, Option<Blocking>>,
}

impl WaitReasons {
    /// `roles` are those of the wait's kernel frames, innermost first. Our runtime library waits for the recorder on a
    /// futex, which must not look like one of the program's locks.
    #[inline]
    pub fn of(
        &mut self,
        leave: &Leave,
        roles: impl Iterator<Item = KernelRole> + Clone,
        waits_for_recorder: impl FnOnce() -> bool,
    ) -> WaitReason {
        match self.kernel_reason(leave, roles) {
            WaitReason::Lock if waits_for_recorder() => WaitReason::Profiler,
            reason => reason,
        }
    }

    fn kernel_reason(&mut self, leave: &Leave, mut roles: impl Iterator<Item = KernelRole> + Clone) -> WaitReason {
        let classify =
            |&number: &u32| (!syscalls::name(number).starts_with("clone")).then(|| syscalls::blocking(number));
        let blocking = leave.syscall.map(|number| *self.syscalls.entry(number).or_insert_with_key(classify));
        match blocking {
            _ if leave.stopped => WaitReason::Stopped,
            _ if roles.clone().any(|role| role == KernelRole::PageFault) => WaitReason::PageFault,
            _ if roles.clone().any(|role| role == KernelRole::DiskWait) => WaitReason::Disk,
            Some(None) if leave.stack.kernel.is_empty() => WaitReason::Child,
            Some(None) if roles.clone().any(|role| role == KernelRole::CompletionWait) => WaitReason::Child,
            Some(Some(Blocking::Descriptor { writes })) => match leave.file.map(|file| file.kind) {
                Some(FileKind::Pipe) if writes => WaitReason::PipeWrite,
                Some(FileKind::Pipe) => WaitReason::PipeRead,
                Some(FileKind::Socket) => WaitReason::Socket,
                Some(FileKind::Stored) => WaitReason::Disk,
                Some(FileKind::Device) => WaitReason::Device,
                Some(FileKind::Other) => WaitReason::Poll,
                None => WaitReason::Unknown,
            },
            Some(Some(Blocking::Lock | Blocking::FileLock)) => WaitReason::Lock,
            Some(Some(Blocking::Socket)) => WaitReason::Socket,
            Some(Some(Blocking::Timer)) => WaitReason::Timer,
            Some(Some(Blocking::Child)) => WaitReason::Child,
            Some(Some(Blocking::Poll)) if is_pause(leave) => WaitReason::Signal,
            Some(Some(Blocking::Poll)) => WaitReason::Poll,
            Some(Some(Blocking::Signal)) => WaitReason::Signal,
            Some(Some(Blocking::Disk)) => WaitReason::Disk,
            // `restart_syscall` does not say which system call it continues, but the kernel stack does.
            _ => roles.find_map(restarted_wait).unwrap_or(WaitReason::Kernel),
        }
    }
}

/// arm64 has no `pause`, so C libraries call `ppoll` with no descriptors and no timeout.
fn is_pause(leave: &Leave) -> bool {
    matches!(leave.lock, LockArguments { lock: 0, operation: 0, value: 0 })
        && leave.syscall.is_some_and(|number| syscalls::name(number) == "ppoll")
}

fn restarted_wait(role: KernelRole) -> Option<WaitReason> {
    match role {
        KernelRole::TimerWait => Some(WaitReason::Timer),
        KernelRole::FutexWait => Some(WaitReason::Lock),
        KernelRole::PollWait => Some(WaitReason::Poll),
        _ => None,
    }
}
