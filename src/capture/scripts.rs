//! Copies the script frames of a thread that stands still, from outside its process.

use super::{Sink, host, system};
use crate::arch::Registers;
use crate::events::{InterpreterChange, KnownStack};
use crate::runtimes::python::{ChainReader, CopiedChain, Layout, Thread};
use rustc_hash::FxHashMap;

/// Knows the processes that have an interpreter.
#[derive(Default)]
pub struct ScriptReader {
    /// Each with a number that no other program gets.
    processes: FxHashMap<u32, (u64, Layout)>,
    reader: ChainReader,
}

/// A thread that is stopped or asleep.
pub struct StillThread<'a> {
    pub pid: u32,
    pub tid: u32,
    pub registers: &'a Registers,
    pub thread_pointer: Option<u64>,
    /// It waits in a system call, or is about to.
    pub waits: bool,
}

impl ScriptReader {
    pub fn follow(&mut self, change: &InterpreterChange) {
        match change.layout {
            Some(layout) => self.processes.insert(change.pid, (system::now() << 22 | u64::from(change.pid), layout)),
            None => self.processes.remove(&change.pid),
        };
    }

    pub fn follows(&self, pid: u32) -> bool {
        self.processes.contains_key(&pid)
    }

    /// A tracer sees a fork before the recorder tells of it.
    pub fn fork(&mut self, pid: u32, parent: u32) {
        let layout = self.processes.get(&parent).map(|process| process.1);
        self.follow(&InterpreterChange { pid, layout, is_inherited: true });
    }

    /// The recorder may tell of a new program before its tracer sees the `exec`, so a layout that fits that program
    /// is kept. If it fits by chance, the recorder's next change removes it. Returns what is known now.
    pub fn exec(&mut self, pid: u32) -> InterpreterChange {
        let fits = |layout: &Layout| system::read_memory(pid, layout.find_own_thread, &mut [0]) != 0;
        let layout = self.processes.get(&pid).map(|process| process.1).filter(fits);
        let change = InterpreterChange { pid, layout, is_inherited: true };
        self.follow(&change);
        change
    }

    /// The codes of the result must reach the sink, even if its chain is not used.
    pub fn copy(&mut self, thread: &StillThread) -> Option<CopiedChain> {
        let &StillThread { pid, tid, registers, thread_pointer, waits } = thread;
        let id = thread_pointer.map(|pointer| pointer.saturating_sub(host::THREAD_BLOCK_BELOW_POINTER)..=pointer);
        let (process, layout) = self.processes.get(&pid)?;
        // Of the system calls that wait, only `futex` takes an address in the runtime.
        let futex = registers.get(host::FIRST_SYSCALL_ARGUMENT).filter(|_| waits);
        let thread = Thread { process: *process, stack_pointer: registers.sp(), id, futex };
        self.reader.read(layout, &thread, |address, buffer| system::read_memory(tid, address, buffer) == buffer.len())
    }
}

pub fn describe_codes(copied: &CopiedChain, pid: u32, sink: &mut dyn Sink) {
    copied.codes.iter().for_each(|code| sink.scripts().describe_code(pid, code));
}

/// The stack of a thread whose chain was copied without its thread pointer. Only a native stack that is whole shows
/// whether the chain can be its own.
pub fn splice_if_whole(
    time: u64,
    pid: u32,
    tid: u32,
    native: KnownStack,
    chain: &[u8],
    sink: &mut dyn Sink,
) -> KnownStack {
    if native.is_whole { sink.scripts().splice(time, pid, tid, native, chain) } else { native }
}
