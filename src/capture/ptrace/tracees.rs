//! The traced threads and processes, and how their times, code and stacks are sent to the recorder.

use super::accounts::{Account, Reading};
use super::go::runs_go;
use super::handling::OpenSyscall;
use super::host::{Registers, Restarts};
use super::interpreters;
use super::link::{Kind, Link, MOST_WORDS, Who};
use crate::capture::blocked::LONGEST_STACK_COPY;
use crate::capture::proc_stat::Stat;
use crate::capture::scripts::{ScriptReader, StillThread};
use crate::capture::{procfs, system};
use crate::events::{FileIdentity, InterpreterChange, Spent};
use crate::runtimes::python::CopiedChain;
use rustc_hash::{FxHashMap, FxHashSet};
use std::fs;
use std::io::PipeReader;

/// What the tracer knows of one thread.
#[derive(Default)]
pub struct Thread {
    pub pid: u32,
    /// The system call that it has entered and not yet returned from.
    pub syscall: Option<OpenSyscall>,
    /// Job control has stopped it, and we wait for SIGCONT with it.
    pub is_listening: bool,
    /// We have asked it to stop for a sample.
    pub is_interrupted: bool,
    pub has_ended: bool,
    /// It is released at its next stop.
    pub is_leaving: bool,
    /// Our interrupt was pending at its last stop in an unrecorded system call, and may make that fail with EINTR.
    pub is_disturbed: bool,
    pub restarts: Restarts,
    pub account: Account,
}

/// What the tracer knows of one process.
#[derive(Clone, Default)]
pub struct Process {
    /// The top of the main thread's stack.
    stack_top: u64,
    /// The executable mappings that were last reported.
    code: FxHashSet<[u64; 6]>,
    /// Its counts of page faults and its size. New code cannot have run while they stay the same.
    memory_state: [u64; 3],
    /// Its system calls are watched for the start of a leak checker, though they are not recorded.
    pub may_trace_itself: bool,
    runs_go: bool,
}

impl Process {
    pub fn new(tid: u32, may_trace_itself: bool) -> Self {
        Self {
            stack_top: Stat::of_process(tid).unwrap_or_default().stack_top,
            may_trace_itself,
            runs_go: runs_go(tid),
            ..Self::default()
        }
    }
}

pub fn name_of(tid: u32) -> Vec<u8> {
    let mut name = fs::read(format!("/proc/{tid}/task/{tid}/comm")).unwrap_or_default();
    name.pop();
    name
}

/// The state that all parts of the tracer share.
pub struct Tracees {
    pub link: Link,
    pub threads: FxHashMap<u32, Thread>,
    pub processes: FxHashMap<u32, Process>,
    /// No perf events watch the target, so the tracer must report tasks, mappings and times itself.
    pub is_alone: bool,
    pub traces_syscalls: bool,
    /// The target is our own child, which has not called `exec` yet.
    pub is_dormant: bool,
    /// A buffer for copies of stacks, kept to save allocating one each time.
    stack: Vec<u8>,
    pub scripts: ScriptReader,
    /// Where the recorder says which processes have an interpreter.
    interpreter_pipe: PipeReader,
}

impl Tracees {
    pub fn new(link: Link, interpreter_pipe: PipeReader) -> Self {
        let (threads, processes, is_alone, traces_syscalls, is_dormant, stack, scripts) = Default::default();
        Self { link, threads, processes, is_alone, traces_syscalls, is_dormant, stack, scripts, interpreter_pipe }
    }

    pub fn take_interpreter_changes(&mut self) -> Vec<InterpreterChange> {
        let changes = std::iter::from_fn(|| interpreters::receive(&self.interpreter_pipe));
        changes.inspect(|change| self.scripts.follow(change)).collect()
    }

    /// Whether the process's threads stop at every system call, though none is recorded.
    pub fn watches_syscalls_of(&self, pid: u32) -> bool {
        self.processes.get(&pid).is_some_and(|process| process.may_trace_itself)
    }

    /// Tells the recorder that the thread's next wait is our stop, since perf's switch records would show it as the
    /// program's own. The record says whether the stop is inside a system call, as `fork`'s is, so that later waits
    /// still count as that system call's.
    pub fn report_held(&mut self, who: Who) {
        if !self.is_alone && !self.is_dormant {
            let is_in_syscall = self.threads.get(&who.tid).is_some_and(|thread| thread.syscall.is_some());
            self.link.send(who, Kind::Held, &[is_in_syscall.into()], &[]);
        }
    }

    /// Settles the thread's account at a system call, if a round found it running or waiting. The CPU time so far is
    /// left unsampled, since the next sample would be unlike it.
    pub fn settle_if_due(&mut self, who: Who) {
        if self
            .threads
            .get(&who.tid)
            .is_some_and(|thread| thread.account.is_due || thread.account.seen_waiting.is_some())
        {
            self.settle_stopped(who);
            self.threads.entry(who.tid).and_modify(|thread| thread.account.unsampled = 0);
        }
    }

    /// Reports how a thread that is now stopped has spent its time since its account was last settled.
    pub fn settle_stopped(&mut self, who: Who) {
        if let Some(reading) = self.reading(who.tid) {
            self.settle(who, reading, false);
        }
    }

    /// Settles at `exec`. The thread has a new name by now, and perhaps a new id, but its time so far belongs to the
    /// old ones.
    pub fn settle_at_exec(&mut self, who: Who, former: u32) {
        if let (Some(reading), Some(thread)) = (self.reading(who.tid), self.threads.get_mut(&who.tid)) {
            let spent = thread.account.settle(system::now(), reading, false);
            self.send_spent(Who { tid: former, ..who }, spent);
        }
    }

    pub fn settle_all(&mut self) {
        let live = self.threads.iter().filter(|(_, thread)| !thread.has_ended);
        let live = Vec::from_iter(live.map(|(&tid, thread)| Who { pid: thread.pid, tid }));
        live.into_iter().for_each(|who| self.settle_stopped(who));
    }

    fn reading(&self, tid: u32) -> Option<Reading> {
        (self.is_alone && !self.is_dormant).then(|| Reading::take(tid))?
    }

    pub fn settle(&mut self, who: Who, reading: Reading, is_waiting: bool) {
        let Some(thread) = self.threads.get_mut(&who.tid) else { return };
        if reading.name != thread.account.last.name {
            self.link.send(who, Kind::Rename, &[], &name_of(who.tid));
        }
        let spent = thread.account.settle(system::now(), reading, is_waiting);
        self.send_spent(who, spent);
    }

    fn send_spent(&mut self, who: Who, spent: Spent) {
        let Spent { since, known_wait, other_waits, runqueue, held, cpu, switches: [a, b, c] } = spent;
        self.link.send(who, Kind::Spent, &[since, known_wait, other_waits, runqueue, held, cpu, a, b, c], &[]);
    }

    /// Sends the executable mappings that the recorder does not know yet. Returns whether there were any.
    pub fn send_new_mappings(&mut self, who: Who, time: u64) -> bool {
        let Some(process) = self.processes.get_mut(&who.pid) else { return false };
        let maps = fs::read(format!("/proc/{}/maps", who.tid)).unwrap_or_default();
        let (before, mut has_news) = (std::mem::take(&mut process.code), false);
        for (mapping, _) in procfs::mappings(&maps).filter(|(_, is_executable)| *is_executable) {
            let FileIdentity::Inode { major, minor, inode } = mapping.identity else { continue };
            let words = [mapping.start, mapping.len, mapping.offset, major.into(), minor.into(), inode];
            process.code.insert(words);
            if !before.contains(&words) {
                self.link.send_at(time, who, Kind::Map, &words, mapping.path);
                has_news = true;
            }
        }
        has_news
    }

    /// Sends new mappings, and keeps the thread waiting until the recorder has opened their files, since it may delete
    /// or unmount them next.
    pub fn report_mappings(&mut self, who: Who) {
        if self.send_new_mappings(who, system::now()) {
            self.link.let_recorder_catch_up();
        }
    }

    /// Reports new mappings if the process's memory has changed. Only where system calls are traced does `mmap` tell of
    /// them.
    pub fn check_mappings(&mut self, who: Who) {
        if let (false, Some(process)) = (self.traces_syscalls, self.processes.get_mut(&who.pid)) {
            let stat = Stat::of_process(who.tid).unwrap_or_default();
            let state = [stat.minor_faults, stat.major_faults, stat.virtual_size];
            if std::mem::replace(&mut process.memory_state, state) != state {
                self.report_mappings(who);
            }
        }
    }

    /// Sends a copy of a stopped thread's stack. If the copy is partial, the thread waits until the recorder has read
    /// the rest. `waits` says that the thread is about to wait in a system call.
    pub fn send_stack(&mut self, who: Who, registers: &Registers, waits: bool) {
        let (pointer, thread_pointer) = (registers.stack_pointer(), registers.thread_pointer());
        // The stack ends at the nearer of these two that lies above the stack pointer.
        let tops = [self.processes.get(&who.pid).map_or(0, |process| process.stack_top + 8), thread_pointer];
        let size = tops.into_iter().filter_map(|top| top.checked_sub(pointer)).min().unwrap_or(u64::MAX);
        let mut stack = std::mem::take(&mut self.stack);
        stack.resize(LONGEST_STACK_COPY, 0);
        let len = system::read_memory(who.tid, pointer, &mut stack[..size.min(LONGEST_STACK_COPY as u64) as usize]);
        let runs_go = self.processes.get(&who.pid).is_some_and(|process| process.runs_go);
        let is_partial = len > 0 && (len as u64) < size || runs_go;
        let is_still = is_partial && self.link.recorder_keeps_up();
        let (thread_pointer, registers) = (Some(thread_pointer), &registers.for_unwinding());
        self.send_stack_copy(who, registers, &stack[..len], is_still);
        self.stack = stack;
        let script = self.scripts.copy(&StillThread { pid: who.pid, tid: who.tid, registers, thread_pointer, waits });
        if let Some(script) = script {
            self.send_codes(who, &script);
            self.link.send(who, Kind::Script, &[true.into()], &script.chain);
        }
        if is_partial {
            self.link.let_recorder_catch_up();
        }
    }

    pub fn send_sample(&mut self, who: Who, registers: &Registers, weight: u64) {
        self.send_stack(who, registers, false);
        self.link.send(who, Kind::Sample, &[weight], &[]);
    }

    pub fn send_codes(&mut self, who: Who, script: &CopiedChain) {
        script.codes.iter().for_each(|code| self.link.send(who, Kind::ScriptCode, &[], code));
    }

    pub fn send_stack_copy(&mut self, who: Who, registers: &crate::arch::Registers, bytes: &[u8], is_still: bool) {
        let mut words: [u64; MOST_WORDS] =
            std::array::from_fn(|index| registers.values.get(index).copied().unwrap_or(registers.known));
        words[MOST_WORDS - 1] = is_still.into();
        self.link.send(who, Kind::Stack, &words, bytes);
    }
}
