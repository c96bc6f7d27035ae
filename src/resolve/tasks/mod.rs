//! The table of live processes and threads, and the log of their changes.

mod lifecycle;
mod names;

use super::intervals::OpenWait;
use super::output::Output;
use super::schedule::{Schedule, State};
use super::space::{AddressSpace, Region};
use super::stacks::ThreadStacks;
use crate::events::Mapping;
use crate::profile::{Process, ProcessId, Thread, ThreadId};
use rustc_hash::{FxHashMap, FxHashSet};

/// A dying thread has events after its exit record.
const KEEP_AFTER_EXIT: u64 = 2_000_000_000;

pub struct LiveThread {
    pub id: ThreadId,
    pub tid: u32,
    pub pid: u32,
    pub schedule: Schedule,
    pub open_wait: OpenWait,
    /// The entry that this thread had before `exec`.
    pub predecessor: Option<ThreadId>,
    pub stacks: ThreadStacks,
    record: Thread,
}

pub struct LiveProcess {
    id: ProcessId,
    pub space: AddressSpace,
    /// `exec` has dropped the old program, and the new one has not been seen to run.
    pub loading: bool,
    /// Nothing announces its mappings. This is when they were last asked for, on the events' clock.
    pub unwatched: Option<u64>,
    /// The last `exec` still waits for its command line.
    pub in_exec: bool,
    live_threads: FxHashSet<u32>,
    /// It is a program of its own, and not a copy of its parent.
    is_program: bool,
    command_wanted: bool,
    /// The user typed it, which beats what the kernel made of it for a script.
    command_is_given: bool,
    command_read_at: u64,
    wait_status: Option<i32>,
    record: Process,
}

impl LiveThread {
    pub fn start(&self) -> u64 {
        self.record.start
    }
}

impl LiveProcess {
    pub fn is_live(&self) -> bool {
        self.record.end.is_none()
    }
}

#[derive(Default)]
pub struct Tasks {
    switches: bool,
    processes: FxHashMap<u32, LiveProcess>,
    threads: FxHashMap<u32, LiveThread>,
    expected_commands: FxHashMap<u32, Vec<String>>,
    process_count: usize,
    thread_count: usize,
    /// Every change, in order, so that the last entry for an id is its state.
    changed_processes: Vec<(ProcessId, Process)>,
    changed_threads: Vec<(ThreadId, Thread)>,
}

/// Bytes that are not UTF-8 become `\xff`, so that names which differ stay different.
fn text(bytes: &[u8]) -> String {
    bytes.utf8_chunks().map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii())).collect()
}

fn log_change<I: PartialEq, T>(log: &mut Vec<(I, T)>, id: I, state: T) {
    log.pop_if(|(last, _)| *last == id);
    log.push((id, state));
}

impl Tasks {
    pub fn new(switches: bool) -> Self {
        Self { switches, ..Self::default() }
    }

    /// Makes entries for a task that was never announced, so that no event is dropped.
    #[inline]
    pub fn get(&mut self, pid: u32, tid: u32, time: u64) -> (&mut LiveThread, &mut LiveProcess) {
        if self.threads.get(&tid).is_none_or(|thread| thread.pid != pid) || !self.processes.contains_key(&pid) {
            self.add_thread(pid, tid, None, State::Unknown, time);
        }
        self.threads.get_mut(&tid).zip(self.processes.get_mut(&pid)).expect("both were just added")
    }

    pub fn live_thread(&self, tid: u32) -> Option<&LiveThread> {
        self.threads.get(&tid).filter(|thread| thread.record.end.is_none())
    }

    pub fn live_threads(&self) -> impl Iterator<Item = &LiveThread> {
        self.threads.values().filter(|thread| thread.record.end.is_none())
    }

    pub fn live_threads_mut(&mut self) -> impl Iterator<Item = &mut LiveThread> {
        self.threads.values_mut().filter(|thread| thread.record.end.is_none())
    }

    pub fn process(&self, pid: u32) -> Option<&LiveProcess> {
        self.processes.get(&pid)
    }

    pub fn process_mut(&mut self, pid: u32) -> Option<&mut LiveProcess> {
        self.processes.get_mut(&pid)
    }

    /// For a thread that turns out to have run before its first event.
    pub fn backdate(&mut self, pid: u32, tid: u32, start: u64) {
        self.change_thread(tid, |thread| thread.record.start = start);
        self.change_process(pid, |process| process.record.start = process.record.start.min(start));
    }

    fn add_process(&mut self, record: Process, space: AddressSpace) {
        let id = ProcessId::from(self.process_count);
        self.process_count += 1;
        self.changed_processes.push((id, record.clone()));
        let process = LiveProcess {
            id,
            space,
            loading: false,
            unwatched: None,
            in_exec: false,
            live_threads: FxHashSet::default(),
            is_program: false,
            command_wanted: false,
            command_is_given: false,
            command_read_at: 0,
            wait_status: None,
            record,
        };
        self.processes.insert(process.record.pid, process);
    }

    fn add_thread(&mut self, pid: u32, tid: u32, name: Option<String>, state: State, time: u64) {
        if !self.processes.contains_key(&pid) {
            let name_is_unknown = name.is_none();
            let name = name.clone().unwrap_or_else(|| if pid == 0 { "swapper".into() } else { format!("pid {pid}") });
            self.add_process(Process { pid, name, start: time, ..Process::default() }, AddressSpace::default());
            self.change_process(pid, |process| process.unwatched = name_is_unknown.then_some(0));
        }
        let Some(process) = self.processes.get_mut(&pid) else { return };
        process.live_threads.insert(tid);
        let id = ThreadId::from(self.thread_count);
        self.thread_count += 1;
        let name = name.unwrap_or_else(|| process.record.name.clone());
        let record = Thread { process: process.id, tid, name, start: time, ..Thread::default() };
        self.changed_threads.push((id, record.clone()));
        // The idle threads of all CPUs share the id zero.
        let schedule = Schedule::new(id, if self.switches && tid != 0 { state } else { State::Untracked }, time);
        let (stacks, open_wait, predecessor) = Default::default();
        let thread = LiveThread { id, tid, pid, schedule, open_wait, predecessor, stacks, record };
        self.threads.insert(tid, thread);
    }

    fn change_process(&mut self, pid: u32, change: impl FnOnce(&mut LiveProcess)) {
        if let Some(process) = self.processes.get_mut(&pid) {
            change(process);
            log_change(&mut self.changed_processes, process.id, process.record.clone());
        }
    }

    fn change_thread(&mut self, tid: u32, change: impl FnOnce(&mut LiveThread)) {
        if let Some(thread) = self.threads.get_mut(&tid) {
            change(thread);
            log_change(&mut self.changed_threads, thread.id, thread.record.clone());
        }
    }

    pub fn map(&mut self, pid: u32, tid: u32, mapping: &Mapping, region: Region, time: u64) {
        let (_, process) = self.get(pid, tid, time);
        process.space.insert(region);
        let is_nameless = process.unwatched.is_some_and(|read_at| read_at > 0) && !process.is_program;
        if mapping.is_runtime_library() {
            process.space.set_own_code(region.start..region.end);
        }
        if process.record.executable.is_empty() && mapping.has_file() {
            self.change_process(pid, |LiveProcess { record, .. }| {
                record.executable = text(mapping.path);
                // The name of every program that was started through /proc/self/exe.
                if record.name == "exe" || is_nameless {
                    record.name = record.executable.rsplit('/').next().unwrap_or_default().to_owned();
                }
            });
        }
    }

    pub fn only_thread(&self) -> Option<ThreadId> {
        (self.thread_count == 1).then_some(ThreadId(0))
    }

    /// A thread to own costs that belong to no real one.
    pub fn placeholder(&mut self, name: &str, time: u64) -> ThreadId {
        let known = self.changed_threads.iter().find(|(_, thread)| thread.tid == 0 && thread.name == name);
        if let Some(&(id, _)) = known {
            return id;
        }
        let (process, id) = (ProcessId::from(self.process_count), ThreadId::from(self.thread_count));
        self.process_count += 1;
        self.thread_count += 1;
        let (name, start, end) = (name.to_owned(), time, Some(time));
        let record = Process { name: name.clone(), start, end, placeholder: true, ..Process::default() };
        self.changed_processes.push((process, record));
        self.changed_threads.push((id, Thread { process, name, start, end, ..Thread::default() }));
        id
    }

    /// The process and thread ids of those that had started by `time`, and have not ended.
    pub fn threads_live_since(&self, time: u64) -> Vec<(u32, u32)> {
        let threads = self.threads.values().filter(|thread| thread.record.end.is_none() && thread.start() <= time);
        threads.map(|thread| (thread.pid, thread.tid)).collect()
    }

    pub fn live_processes(&self) -> impl Iterator<Item = u32> {
        self.processes.iter().filter(|(_, process)| process.is_live()).map(|(&pid, _)| pid)
    }

    pub fn checkpoint(&mut self, time: u64, output: &mut Output) {
        let is_recent = |end: Option<u64>| end.is_none_or(|end| time.saturating_sub(end) < KEEP_AFTER_EXIT);
        self.processes.retain(|_, process| is_recent(process.record.end));
        self.threads.retain(|_, thread| is_recent(thread.record.end));
        self.threads.values_mut().for_each(|thread| thread.schedule.checkpoint(time, output));
    }

    pub fn close_all(&mut self, time: u64, output: &mut Output) {
        self.threads.values_mut().for_each(|thread| thread.schedule.close(time, output));
    }

    #[allow(clippy::type_complexity)]
    pub fn take_changed(&mut self) -> (Vec<(ProcessId, Process)>, Vec<(ThreadId, Thread)>) {
        (std::mem::take(&mut self.changed_processes), std::mem::take(&mut self.changed_threads))
    }
}
