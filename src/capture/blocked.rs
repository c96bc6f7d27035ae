//! Looks at a blocked thread through /proc, without stopping it.

use super::{descriptors, procfs, system, x86_64};
use crate::events::{Leave, OpenFile, RawRegisters, RawStack, Segment, StackCopy, UserStack};
use crate::syscalls::{self, Blocking};

/// What lies beyond is read from the live process while the stack is unwound.
pub const LONGEST_STACK_COPY: usize = 64 << 10;

/// The thread may have woken while this was read. The caller must find out.
pub struct Blocked {
    pub call: Option<u32>,
    pub stopped: bool,
    pub file: Option<OpenFile>,
    pub registers: RawRegisters,
    pub stack: Vec<u8>,
}

/// Whether a wait in this call is for the descriptor in its first argument.
pub fn waits_on_descriptor(call: u32) -> bool {
    matches!(syscalls::blocking(call), Blocking::Descriptor { .. } | Blocking::FileLock)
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
        let (call, registers) = x86_64::blocked_in(number, arguments, sp, ip);
        let descriptor = arguments.first().filter(|_| call.is_some_and(waits_on_descriptor));
        let file = descriptor.and_then(|&descriptor| descriptors::describe(pid, tid, descriptor as i32));
        let mut stack = vec![0; LONGEST_STACK_COPY];
        let len = system::read_memory(tid, sp, &mut stack);
        stack.truncate(len);
        let stopped = procfs::status_field(tid, "State")?.starts_with(['T', 't']);
        Some(Self { call, stopped, file, registers, stack })
    }

    pub fn as_leave(&self, receive: impl FnOnce(&Leave)) {
        let segments = [Segment { address: self.registers.sp(), offset: 0, len: self.stack.len() }];
        let user = UserStack::Copy(StackCopy { registers: &self.registers, segments: &segments, bytes: &self.stack });
        let stack = RawStack { kernel: &[], user };
        receive(&Leave { stack, stopped: self.stopped, call: self.call, file: self.file.as_ref() });
    }
}
