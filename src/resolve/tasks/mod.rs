//! Follows processes and threads.
//!
//! Events name a task by its pid and tid, which the kernel uses again and which outlast an `exec`. A profile has an id
//! for each program that ran, and for each of its threads. [`Tasks`] leads from the first to the second. It has a
//! [`LiveProcess`] and a [`LiveThread`] for each task that may still have events, and these also hold the task's share
//! of the other parts' state, so that one look-up serves a whole event. Each change to a task's record is logged for
//! the next batch. [`lifecycle`] handles fork, exec and exit, [`names`] what tells tasks apart for a reader, and
//! [`titles`] the command lines that change.

mod lifecycle;
mod names;
mod titles;

use super::intervals::{OpenWait, Schedule, State};
use super::names::{AddressSpace, Region};
use super::output::Output;
use super::stacks::{StackOwner, ThreadStacks};
use crate::events::Mapping;
use crate::profile::{Process, ProcessId, StackId, Thread, ThreadId};
use rustc_hash::{FxHashMap, FxHashSet};

/// How long an ended task stays in the table, in nanoseconds, since a dying thread has events after its exit record.
const KEEP_AFTER_EXIT: u64 = 2_000_000_000;

/// A thread that runs, or has only just ended.
pub struct LiveThread {
    pub id: ThreadId,
    pub tid: u32,
    pub pid: u32,
    pub schedule: Schedule,
    pub open_wait: OpenWait,
    /// The entry that this thread had before `exec`.
    pub predecessor: Option<ThreadId>,
    pub stacks: ThreadStacks,
    /// The last stack that came with its new pages.
    pub paging_stack: Option<StackId>,
    /// A tracer takes its samples of CPU time, which have script frames.
    pub is_sampled_by_stops: bool,
    /// What the profile will say of the thread.
    record: Thread,
}

/// A process that runs, or has only just ended.
pub struct LiveProcess {
    id: ProcessId,
    pub space: AddressSpace,
    /// `exec` has dropped the old program, and the new one has not been seen to run.
    loading: bool,
    /// Set if nothing announces its mappings. It holds the event time at which they were last read, or zero for never.
    pub unwatched: Option<u64>,
    /// An `exec` was announced, and the probe has not yet reported its command line.
    pub in_exec: bool,
    live_threads: FxHashSet<u32>,
    /// It runs a program of its own, and is not just a forked copy of its parent.
    is_program: bool,
    /// The command line is still to be read from the host.
    command_wanted: bool,
    /// The command line is the one that the user typed, which is better than what the kernel makes of it for a script.
    command_is_given: bool,
    /// When the command line was read, on the events' clock.
    command_read_at: u64,
    /// When the command line was last read again, to see whether it has become a title.
    title_looked_at: Option<u64>,
    /// The command line that the latest title replaced, and when that title was read, on the events' clock.
    before_title: Option<(Vec<String>, u64)>,
    wait_status: Option<i32>,
    record: Process,
}

impl LiveThread {
    pub fn start(&self) -> u64 {
        self.record.start
    }

    /// The entry that the thread had at `time`. `execve` returns in another program than the one that called it.
    #[inline]
    pub fn id_at(&self, time: u64) -> ThreadId {
        self.predecessor.filter(|_| time < self.start()).unwrap_or(self.id)
    }

    #[inline]
    pub fn stack_owner<'a>(&'a mut self, process: &'a mut LiveProcess) -> StackOwner<'a> {
        StackOwner { tid: self.tid, stacks: &mut self.stacks, space: &process.space, is_loading: &mut process.loading }
    }
}

impl LiveProcess {
    pub fn id(&self) -> ProcessId {
        self.id
    }

    /// One of its threads that has not ended.
    pub fn any_tid(&self) -> Option<u32> {
        self.live_threads.get(&self.record.pid).or(self.live_threads.iter().next()).copied()
    }

    pub fn is_live(&self) -> bool {
        self.record.end.is_none()
    }
}

/// The tasks by pid and tid, and the log of their changes.
#[derive(Default)]
pub struct Tasks {
    /// The source reports switch records, which is the first of the models of time in `intervals`.
    switches: bool,
    processes: FxHashMap<u32, LiveProcess>,
    threads: FxHashMap<u32, LiveThread>,
    expected_commands: FxHashMap<u32, Vec<String>>,
    pub expects_command_events: bool,
    /// The processes whose `Command` event was awaited since the events were last caught up with.
    awaiting_commands: Vec<u32>,
    /// Pairs of pid and tid that both tables are known to have, each at its tid modulo the length. Every event needs
    /// its task, and this halves the look-ups.
    known_pairs: [Option<(u32, u32)>; 32],
    /// The time before which no title is looked at.
    next_title_round: u64,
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

/// Adds a change to a log, in place of the last one if that is of the same task.
fn log_change<I: PartialEq, T>(log: &mut Vec<(I, T)>, id: I, state: T) {
    log.pop_if(|(last, _)| *last == id);
    log.push((id, state));
}

impl Tasks {
    pub fn new(switches: bool) -> Self {
        Self { switches, ..Self::default() }
    }

    /// The thread and its process. Makes entries for a task that was never announced, so that no event is dropped.
    #[inline]
    pub fn get(&mut self, pid: u32, tid: u32, time: u64) -> (&mut LiveThread, &mut LiveProcess) {
        if *self.known_pair(tid) != Some((pid, tid)) {
            self.add_if_unknown(pid, tid, time);
        }
        self.threads.get_mut(&tid).zip(self.processes.get_mut(&pid)).expect("both were just added")
    }

    #[inline]
    fn known_pair(&mut self, tid: u32) -> &mut Option<(u32, u32)> {
        &mut self.known_pairs[tid as usize % self.known_pairs.len()]
    }

    #[inline(never)]
    fn add_if_unknown(&mut self, pid: u32, tid: u32, time: u64) {
        if self.threads.get(&tid).is_none_or(|thread| thread.pid != pid) || !self.processes.contains_key(&pid) {
            self.add_thread(pid, tid, None, State::Unknown, time);
        }
        *self.known_pair(tid) = Some((pid, tid));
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

    /// The tid and pid of each live thread.
    pub fn newest_threads_first(&self) -> Vec<(u32, u32)> {
        let mut threads: Vec<_> = self.live_threads().collect();
        threads.sort_unstable_by_key(|thread| std::cmp::Reverse(thread.id));
        threads.into_iter().map(|thread| (thread.tid, thread.pid)).collect()
    }

    pub fn is_live(&self, pid: u32) -> bool {
        self.process(pid).is_some_and(LiveProcess::is_live)
    }

    pub fn process(&self, pid: u32) -> Option<&LiveProcess> {
        self.processes.get(&pid)
    }

    /// Whether it is our own child, and has not started the command yet.
    pub fn awaits_its_command(&self, pid: u32) -> bool {
        self.expected_commands.contains_key(&pid)
    }

    /// The pid of the process that forked this one, if that is still recorded.
    pub fn parent_of(&self, pid: u32) -> Option<u32> {
        let parent = self.process(pid)?.record.parent?;
        self.live_processes().find(|&pid| self.process(pid).is_some_and(|process| process.id == parent))
    }

    pub fn process_mut(&mut self, pid: u32) -> Option<&mut LiveProcess> {
        self.processes.get_mut(&pid)
    }

    /// Moves back the start of a thread that turns out to have run before its first event.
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
            title_looked_at: None,
            before_title: None,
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
        let (stacks, paging_stack, open_wait, predecessor, is_sampled_by_stops) = Default::default();
        let thread = LiveThread {
            id,
            tid,
            pid,
            schedule,
            open_wait,
            predecessor,
            stacks,
            paging_stack,
            is_sampled_by_stops,
            record,
        };
        self.threads.insert(tid, thread);
        *self.known_pair(tid) = Some((pid, tid));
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

    /// Adds a region to the process's address space. The first file that it maps is its executable.
    pub fn map(&mut self, pid: u32, tid: u32, mapping: &Mapping, region: Region, time: u64) {
        let (_, process) = self.get(pid, tid, time);
        process.space.insert(region);
        // A process that no event announced is called "pid N" until its mappings are read.
        let is_nameless = process.unwatched.is_some_and(|read_at| read_at > 0) && !process.is_program;
        if mapping.is_runtime_library() {
            process.space.set_own_code(region.start..region.end);
        }
        if process.record.executable.is_empty() && mapping.has_file() {
            self.change_process(pid, |LiveProcess { record, .. }| {
                record.executable = text(mapping.path);
                // Every program that was started through /proc/self/exe is called "exe".
                if record.name == "exe" || is_nameless {
                    record.name = record.executable.rsplit('/').next().unwrap_or_default().to_owned();
                }
            });
        }
    }

    /// The recording's thread, if it has had only one.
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

    /// The pid and tid of each thread that had started by `time`, and has not ended.
    pub fn threads_live_since(&self, time: u64) -> Vec<(u32, u32)> {
        let threads = self.threads.values().filter(|thread| thread.record.end.is_none() && thread.start() <= time);
        threads.map(|thread| (thread.pid, thread.tid)).collect()
    }

    pub fn live_processes(&self) -> impl Iterator<Item = u32> {
        self.processes.iter().filter(|(_, process)| process.is_live()).map(|(&pid, _)| pid)
    }

    /// Readies the table for a batch: forgets the tasks that ended long ago, and stores the CPU time of those that run.
    pub fn checkpoint(&mut self, time: u64, output: &mut Output) {
        let is_recent = |end: Option<u64>| end.is_none_or(|end| time.saturating_sub(end) < KEEP_AFTER_EXIT);
        self.known_pairs.fill(None);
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
