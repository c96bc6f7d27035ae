//! One look at every thread of a running process and its descendants, which needs no more than the right to trace it.
//!
//! A blocked thread is read through /proc, and notices nothing. Only a running one has no registers there, so `stops`
//! stops it for the time of one copy. Stacks go to a [`Sink`] as one wait or one sample for each thread. `holders` finds
//! out, from the arguments of a blocked thread's system call, which other thread could end its wait.

mod holders;
mod stops;

pub use holders::{Awaited, Futex, Holder};

use super::blocked::{Blocked, waits_on_descriptor};
use super::procfs::{self, Status, Task};
use super::scripts::{self, ScriptReader, StillThread};
use super::{Sink, announce, ptrace, system};
use crate::events::{
    Event, EventKind, KnownStack, RawStack, Segment, StackCopy, UNKNOWN_CPU, UserStack, WaitKind, Waited, WokenBy,
};
use crate::runtimes::python::CopiedChain;
use anyhow::{Result, bail, ensure};
use holders::Family;
use rustc_hash::FxHashMap;
use std::io;
use std::time::{Duration, Instant};

/// A thread that keeps running and blocking may slip between the two ways to look at it.
const ATTEMPTS: usize = 4;
/// Running threads are watched for this long before any is stopped.
const WATCH_TIME: Duration = Duration::from_millis(20);
const WATCH_INTERVAL: Duration = Duration::from_micros(50);
/// How much of a stopped thread's stack is copied.
const COPY_BYTES: usize = 128 << 10;

/// What is known of a thread beside its stack.
pub struct SeenThread {
    pub task: Task,
    /// The letter that `ps` shows.
    pub state: char,
    pub awaited: Awaited,
    /// The function in which the kernel has put it to sleep, if no signal can wake it.
    pub kernel_function: Option<String>,
    /// It was in one and the same wait from its own look until every other thread had had its.
    pub has_stayed: bool,
    /// Why it has no stack.
    pub problem: Option<String>,
}

impl SeenThread {
    fn new(task: &Task, state: char, awaited: Awaited) -> Self {
        Self { task: task.clone(), state, awaited, kernel_function: None, has_stayed: false, problem: None }
    }
}

/// How often a thread has left a CPU, and its state. While both stay the same and it is not running, it has not run.
#[derive(PartialEq)]
struct Progress(char, [String; 2]);

impl Progress {
    fn of(tid: u32) -> Option<Self> {
        let status = Status::of(tid)?;
        let switches = ["voluntary_ctxt_switches", "nonvoluntary_ctxt_switches"];
        Some(Self(status.field("State")?.chars().next()?, switches.map(|it| status.field(it).unwrap_or("").into())))
    }
}

/// Gives `sink` the threads of the process and its descendants, with their stacks, as of time `origin`.
///
/// Call it on a thread that ends soon after. A thread that fails to stop in time is let go only then.
pub fn look_at_family(pid: u32, origin: u64, sink: &mut dyn Sink) -> Result<Vec<SeenThread>> {
    let tasks = procfs::threads_of(&procfs::with_descendants(&[pid]));
    ensure!(!tasks.is_empty(), "process {pid} has ended, and only waits for its parent to collect it");
    if let Some(refusal) = tasks.iter().find(|task| task.pid == pid).and_then(refusal) {
        bail!(refusal);
    }
    announce::existing_tasks(&tasks, origin, sink);
    let mut scripts = ScriptReader::default();
    sink.scripts().take_interpreter_changes().iter().for_each(|change| scripts.follow(change));
    let (family, seen, blocked) = (Family::new(&tasks), FxHashMap::default(), Vec::new());
    let mut looker = Looker { sink, scripts, family, time: origin, seen, blocked };

    let mut left = Vec::new();
    for task in &tasks {
        match refusal(task) {
            Some(problem) => looker.note(task, Some(problem)),
            None => left.push(task),
        }
    }
    for _ in 0..ATTEMPTS {
        left.retain(|task| !looker.look_at_blocked(task));
        looker.look_at_transfers(&mut left);
        looker.look_at_running(&left);
        left.retain(|task| !looker.seen.contains_key(&task.tid));
    }
    left.iter().for_each(|task| looker.note(task, Some("it kept changing between running and waiting".into())));
    let Looker { mut seen, blocked, .. } = looker;
    for (tid, progress) in blocked {
        seen.entry(tid).and_modify(|thread| thread.has_stayed = Progress::of(tid) == Some(progress));
    }
    Ok(tasks.iter().filter_map(|task| seen.remove(&task.tid)).collect())
}

/// Why we may not look at the thread, if that is so.
fn refusal(task: &Task) -> Option<String> {
    let error = std::fs::read(format!("/proc/{}/syscall", task.tid)).err()?;
    (error.kind() == io::ErrorKind::PermissionDenied).then(|| ptrace::refusal_for(&error, task))
}

struct Looker<'a> {
    sink: &'a mut dyn Sink,
    scripts: ScriptReader,
    family: Family,
    time: u64,
    seen: FxHashMap<u32, SeenThread>,
    blocked: Vec<(u32, Progress)>,
}

impl Looker<'_> {
    /// Lists a thread that is not known to wait for anything, unless it has ended.
    fn note(&mut self, task: &Task, problem: Option<String>) {
        let state = if problem.is_some() { procfs::state(task.tid) } else { Some('R') };
        if let Some(state) = state.filter(|state| !matches!(state, 'Z' | 'X')) {
            self.seen.insert(task.tid, SeenThread { problem, ..SeenThread::new(task, state, Awaited::Other) });
        }
    }

    fn emit(&mut self, task: &Task, kind: EventKind) {
        self.sink.event(&Event { time: self.time, pid: task.pid, tid: task.tid, cpu: UNKNOWN_CPU, kind });
    }

    /// Returns false if the thread runs, or ran meanwhile.
    fn look_at_blocked(&mut self, task: &Task) -> bool {
        let &Task { pid, tid, .. } = task;
        let Some(progress) = Progress::of(tid).filter(|progress| !matches!(progress.0, 'Z' | 'X')) else { return true };
        if progress.0 == 'R' {
            return false;
        }
        let Some(blocked) = Blocked::look(pid, tid) else {
            let has_no_registers = Progress::of(tid) == Some(progress);
            if has_no_registers {
                self.note(task, Some("it runs only in the kernel".into()));
            }
            return has_no_registers;
        };
        let (script, awaited) = (self.copy_script(task, &blocked), self.family.awaited(task, &blocked));
        let in_kernel = (progress.0 == 'D').then(|| std::fs::read_to_string(format!("/proc/{tid}/wchan")).ok());
        if Progress::of(tid).as_ref() != Some(&progress) {
            return false;
        }
        let stack = blocked.unwind(self.time, task.pid, task.tid, script, self.sink);
        let thread = self.add_wait(task, &blocked, stack, awaited);
        (thread.state, thread.kernel_function) = (progress.0, in_kernel.flatten().filter(|name| name != "0"));
        self.blocked.push((tid, progress));
        true
    }

    fn copy_script(&mut self, &Task { pid, tid, .. }: &Task, blocked: &Blocked) -> Option<CopiedChain> {
        blocked.copy_script(pid, tid, &mut self.scripts).inspect(|it| scripts::describe_codes(it, pid, self.sink))
    }

    fn add_wait(&mut self, task: &Task, blocked: &Blocked, stack: KnownStack, awaited: Awaited) -> &mut SeenThread {
        self.emit(task, EventKind::Leave(&blocked.leave(stack)));
        let (since, kind) = (self.time, WaitKind::Blocked);
        self.emit(task, EventKind::Waited(Waited { since, woken: since, kind, by: WokenBy::Unknown, switched: true }));
        self.seen.entry(task.tid).insert_entry(SeenThread::new(task, 'S', awaited)).into_mut()
    }

    /// Takes out of `running` the threads that keep blocking on a descriptor. They may be in the middle of one long
    /// `write`, which a stop would cut short. Their waits are too brief to be read undisturbed, so two looks must agree.
    fn look_at_transfers(&mut self, running: &mut Vec<&Task>) {
        let (start, mut last_stacks) = (Instant::now(), FxHashMap::default());
        while !running.is_empty() && start.elapsed() < WATCH_TIME * if last_stacks.is_empty() { 1 } else { 5 } {
            running.retain(|&task| {
                let blocked =
                    Blocked::look(task.pid, task.tid).filter(|it| it.syscall.is_some_and(waits_on_descriptor));
                let Some(blocked) = blocked else { return true };
                let script = self.copy_script(task, &blocked);
                let stack = blocked.unwind(self.time, task.pid, task.tid, script, self.sink);
                if last_stacks.insert(task.tid, stack) != Some(stack) {
                    return true;
                }
                let awaited = self.family.awaited(task, &blocked);
                self.add_wait(task, &blocked, stack, awaited);
                false
            });
            std::thread::sleep(WATCH_INTERVAL);
        }
        for task in running.extract_if(.., |task| last_stacks.contains_key(&task.tid)) {
            self.note(task, Some("it is moving data, and a stop could cut that short".into()));
        }
    }

    /// The first unwinding reads tables, which takes long, so threads are let go before it. Only one whose copy was not
    /// enough, as with Go or a very deep stack, is stopped again and held while it is unwound.
    fn look_at_running(&mut self, tasks: &[&Task]) {
        let mut copies = Vec::new();
        let refusals = stops::visit(tasks, |task, registers| copies.push((task, self.copy(task, registers))));
        refusals.into_iter().for_each(|(task, refusal)| self.note(task, Some(refusal)));
        let mut stacks = Vec::from_iter(copies.into_iter().map(|(task, copy)| (task, self.unwind(task, copy, false))));
        let cut = Vec::from_iter(stacks.iter().filter(|(_, stack)| !stack.is_whole).map(|(task, _)| *task));
        stops::visit(&cut, |task, registers| {
            let copy = self.copy(task, registers);
            let whole = self.unwind(task, copy, true);
            stacks.iter_mut().filter(|(other, _)| other.tid == task.tid).for_each(|(_, stack)| *stack = whole);
        });
        for (task, stack) in stacks {
            let stack = RawStack { kernel: &[], user: UserStack::Known(stack) };
            self.emit(task, EventKind::Sample { metric: 0, weight: 1, stack });
            self.note(task, None);
        }
    }

    fn copy(&mut self, &Task { pid, tid, .. }: &Task, stopped: &ptrace::Registers) -> StoppedCopy {
        let (registers, mut bytes) = (stopped.for_unwinding(), vec![0; COPY_BYTES]);
        let len = system::read_memory(tid, registers.sp(), &mut bytes);
        bytes.truncate(len);
        let thread_pointer = Some(stopped.thread_pointer());
        let script = self.scripts.copy(&StillThread { pid, tid, registers: &registers, thread_pointer, waits: false });
        StoppedCopy { registers, bytes, script }
    }

    fn unwind(&mut self, &Task { pid, tid, .. }: &Task, copy: StoppedCopy, is_still: bool) -> KnownStack {
        let StoppedCopy { registers, bytes, script } = &copy;
        let segments = &[Segment { address: registers.sp(), offset: 0, len: bytes.len() }];
        // The names of a virtual machine count only if they are read soon after the time of the copy.
        let copy_time = system::now();
        let native = self.sink.unwind(copy_time, pid, tid, &StackCopy { registers, segments, bytes, is_still }).stack;
        script.as_ref().map_or(native, |script| {
            scripts::describe_codes(script, pid, self.sink);
            self.sink.scripts().splice(self.time, pid, tid, native, &script.chain)
        })
    }
}

struct StoppedCopy {
    registers: crate::arch::Registers,
    bytes: Vec<u8>,
    script: Option<CopiedChain>,
}
