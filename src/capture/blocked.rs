//! Looks at a blocked thread through /proc, without stopping it.

use super::scripts::{ScriptReader, StillThread, splice_if_whole};
use super::{Sink, descriptors, host, procfs, system};
use crate::arch::Registers;
use crate::events::{KnownStack, Leave, LockArguments, OpenFile, RawStack, Segment, StackCopy, UserStack};
use crate::runtimes::python::CopiedChain;
use crate::syscalls::{self, Blocking};

/// The most bytes of a stack to copy. The rest is read from the live process while the stack is unwound.
pub const LONGEST_STACK_COPY: usize = 64 << 10;

/// Where a thread is blocked. It may have woken while this was read, and the caller must rule that out.
pub struct Blocked {
    pub syscall: Option<u32>,
    /// Those of the system call, or zeroes.
    pub arguments: [u64; 6],
    /// It is stopped by a signal or a tracer, and not waiting for anything.
    pub stopped: bool,
    pub file: Option<OpenFile>,
    pub lock: LockArguments,
    pub registers: Registers,
    pub stack: Vec<u8>,
}

/// Whether a wait in this system call is for the descriptor in its first argument.
pub fn waits_on_descriptor(syscall: u32) -> bool {
    matches!(syscalls::blocking(syscall), Blocking::Descriptor { .. } | Blocking::FileLock)
}

pub fn waits_on_semaphore(syscall: u32) -> bool {
    syscalls::blocking(syscall) == Blocking::Lock && syscalls::name(syscall).starts_with("sem")
}

/// What the arguments say of the lock that a system call may wait for. `read` fills a buffer from the thread's memory.
pub fn lock_arguments(syscall: u32, arguments: &[u64], read: impl FnOnce(u64, &mut [u8]) -> usize) -> LockArguments {
    let &[lock, second, third, ..] = arguments else { return LockArguments::default() };
    // A `sembuf` begins with the semaphore's number.
    let mut number = [0; 2];
    let value = match waits_on_semaphore(syscall) {
        true if read(second, &mut number) == number.len() => u16::from_ne_bytes(number).into(),
        true => LockArguments::UNREAD,
        false => third as u32,
    };
    LockArguments { lock, operation: second as u32, value }
}

impl Blocked {
    /// `None` if the thread is running, gone, or not ours to read.
    pub fn look(pid: u32, tid: u32) -> Option<Self> {
        let line = std::fs::read_to_string(format!("/proc/{tid}/syscall")).ok()?;
        let mut fields = line.split_whitespace();
        let number: i64 = fields.next()?.parse().ok()?;
        let words = fields.map(|field| u64::from_str_radix(field.strip_prefix("0x")?, 16).ok());
        let words = words.collect::<Option<Vec<_>>>()?;
        let (arguments, &[sp, ip]) = words.split_last_chunk().filter(|(_, [sp, _])| *sp != 0)?;
        let (syscall, registers) = host::blocked_in(number, arguments, sp, ip);
        let descriptor = arguments.first().filter(|_| syscall.is_some_and(waits_on_descriptor));
        let file = descriptor.and_then(|&descriptor| descriptors::describe(pid, tid, descriptor as i32));
        let read = |address, buffer: &mut [u8]| system::read_memory(tid, address, buffer);
        let lock = syscall.map(|syscall| lock_arguments(syscall, arguments, read)).unwrap_or_default();
        let mut stack = vec![0; LONGEST_STACK_COPY];
        let len = system::read_memory(tid, sp, &mut stack);
        stack.truncate(len);
        let stopped = procfs::status_field(tid, "State")?.starts_with(['T', 't']);
        let arguments = arguments.try_into().unwrap_or_default();
        Some(Self { syscall, arguments, stopped, file, lock, registers, stack })
    }

    pub fn copy_script(&self, pid: u32, tid: u32, scripts: &mut ScriptReader) -> Option<CopiedChain> {
        let waits = self.syscall.is_some();
        scripts.copy(&StillThread { pid, tid, registers: &self.registers, thread_pointer: None, waits })
    }

    /// The wait, once its stack has been unwound.
    pub fn leave(&self, user: KnownStack) -> Leave<'_> {
        let stack = RawStack { kernel: &[], user: UserStack::Known(user) };
        Leave { stack, stopped: self.stopped, syscall: self.syscall, file: self.file.as_ref(), lock: self.lock }
    }

    /// Has the stack unwound, and spliced with the script frames that were copied beside it.
    pub fn unwind(
        &self,
        time: u64,
        pid: u32,
        tid: u32,
        script: Option<CopiedChain>,
        sink: &mut dyn Sink,
    ) -> KnownStack {
        let segments = [Segment { address: self.registers.sp(), offset: 0, len: self.stack.len() }];
        let copy = StackCopy { registers: &self.registers, segments: &segments, bytes: &self.stack, is_still: false };
        let native = sink.unwind(time, pid, tid, &copy).stack;
        script.map_or(native, |it| splice_if_whole(time, pid, tid, native, &it.chain, sink))
    }
}
