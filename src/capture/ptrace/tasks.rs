//! Follows tasks through fork, exec and exit, and reports their code and their stacks.

use super::accounts::Account;
use super::kernel;
use super::link::{Kind, MOST_WORDS, Who};
use super::tracer::{Thread, Tracer};
use super::x86_64::Registers;
use crate::capture::blocked::LONGEST_STACK_COPY;
use crate::capture::procfs::{self, Task};
use crate::capture::system;
use crate::events::{FileIdentity, RawRegisters};
use rustc_hash::FxHashSet;
use std::fs;

const LONGEST_COMMAND: usize = 32 << 10;

#[derive(Clone, Default)]
pub struct Process {
    /// Of the first thread's stack.
    stack_top: u64,
    /// The executable mappings that were last reported.
    code: FxHashSet<[u64; 6]>,
    /// Page faults and size. New code cannot have run while they stay the same.
    memory_state: [u64; 3],
}

/// The numbers in /proc/TID/stat, counted as in proc(5).
fn stat_fields<const N: usize>(tid: u32, numbers: [usize; N]) -> [u64; N] {
    let stat = fs::read(format!("/proc/{tid}/stat")).unwrap_or_default();
    let after_name = String::from_utf8_lossy(stat.rsplit(|&byte| byte == b')').next().unwrap_or_default());
    numbers
        .map(|number| after_name.split_whitespace().nth(number - 3).and_then(|field| field.parse().ok()).unwrap_or(0))
}

pub fn name_of(tid: u32) -> Vec<u8> {
    let mut name = fs::read(format!("/proc/{tid}/task/{tid}/comm")).unwrap_or_default();
    name.pop();
    name
}

impl Process {
    fn new(tid: u32) -> Self {
        Self { stack_top: stat_fields(tid, [28])[0], ..Self::default() }
    }
}

impl Tracer {
    pub fn found(&mut self, &Task { pid, tid, parent_pid, ref name }: &Task, origin: u64) {
        let (who, is_new) = (Who { pid, tid }, !self.processes.contains_key(&pid));
        let account = if self.is_alone() { Account::from_now_on(tid, origin) } else { Account::default() };
        self.threads.insert(tid, Thread { pid, account, ..Thread::default() });
        self.processes.entry(pid).or_insert_with(|| Process::new(tid));
        if self.is_alone() && !self.is_dormant {
            self.link.send_at(origin, who, Kind::Found, &[parent_pid.into()], name);
            if is_new {
                self.send_new_mappings(who, origin);
            }
        }
    }

    /// Does nothing for a task that is known, or has come and gone.
    pub fn adopt(&mut self, tid: u32, parent: Option<Who>) {
        if self.threads.contains_key(&tid) {
            return;
        }
        let number = |field| procfs::status_field(tid, field).and_then(|value| value.parse::<u32>().ok());
        let Some(pid) = number("Tgid").filter(|_| number("TracerPid") == Some(std::process::id())) else { return };
        let parent_pid =
            if pid == tid { parent.map(|parent| parent.pid).or_else(|| number("PPid")).unwrap_or(0) } else { pid };
        if pid == tid {
            let process = self.processes.get(&parent_pid).cloned().unwrap_or_else(|| Process::new(tid));
            self.processes.insert(pid, process);
        }
        let now = system::now();
        self.threads.insert(tid, Thread { pid, account: Account::of_new_thread(now), ..Thread::default() });
        if self.is_alone() {
            let parent_tid = parent.map_or(parent_pid, |parent| parent.tid);
            self.link.send_at(now, Who { pid, tid }, Kind::Fork, &[parent_pid.into(), parent_tid.into()], &[]);
        }
    }

    pub fn exec(&mut self, who: Who) {
        let former = kernel::event_message(who.tid).map_or(who.tid, |tid| tid as u32);
        if former != who.tid {
            self.ended(who, 0);
            let caller = self.threads.remove(&former).unwrap_or_default();
            self.threads.insert(who.tid, Thread { pid: who.pid, ..caller });
        }
        self.settle_at_exec(who, former);
        self.is_dormant = false;
        let now = system::now();
        self.link.send_at(now, who, Kind::Exec, &[former.into()], &name_of(who.tid));
        if let (true, Some(thread)) = (self.is_alone(), self.threads.get_mut(&who.tid)) {
            thread.account = Account::from_now_on(who.tid, now);
        }
        self.report_held(who);
        self.processes.insert(who.pid, Process::new(who.tid));
        let command = fs::read(format!("/proc/{}/cmdline", who.tid)).unwrap_or_default();
        self.link.send(who, Kind::Command, &[], &command[..command.len().min(LONGEST_COMMAND)]);
        if self.is_alone() {
            self.report_mappings(who);
        }
    }

    pub fn exiting(&mut self, who: Who) {
        if let Some(status) = kernel::event_message(who.tid) {
            self.settle_stopped(who);
            self.ended(who, status as i32);
        }
    }

    /// A thread that is killed may not have stopped on its way out.
    pub fn reaped(&mut self, tid: u32, status: i32) {
        if let Some(pid) = self.threads.get(&tid).map(|thread| thread.pid) {
            self.ended(Who { pid, tid }, status);
            self.link.flush();
            self.threads.remove(&tid);
            self.processes.remove(&tid);
        }
    }

    fn ended(&mut self, who: Who, status: i32) {
        let Some(thread) = self.threads.get_mut(&who.tid).filter(|thread| !thread.has_ended) else { return };
        (thread.has_ended, thread.call) = (true, None);
        self.link.send(who, Kind::Status, &[status as u64], &[]);
        if self.is_alone() {
            self.link.send(who, Kind::Exit, &[], &[]);
        }
    }

    /// Returns whether there were any.
    fn send_new_mappings(&mut self, who: Who, time: u64) -> bool {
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

    /// The thread waits until the files are open, since it may delete or unmount them next.
    pub fn report_mappings(&mut self, who: Who) {
        if self.send_new_mappings(who, system::now()) {
            self.link.let_recorder_catch_up();
        }
    }

    /// For when calls are not traced, and nothing tells of a new mapping.
    pub fn check_mappings(&mut self, who: Who) {
        if let (None, Some(process)) = (&self.calls, self.processes.get_mut(&who.pid)) {
            let state = stat_fields(who.tid, [10, 12, 23]);
            if std::mem::replace(&mut process.memory_state, state) != state {
                self.report_mappings(who);
            }
        }
    }

    /// Where the copy may lack outer frames, the thread waits until the recorder has read those.
    pub fn send_stack(&mut self, who: Who, registers: &Registers) {
        let pointer = registers.stack_pointer();
        let tops =
            [self.processes.get(&who.pid).map_or(0, |process| process.stack_top + 8), registers.thread_pointer()];
        let size = tops.into_iter().filter_map(|top| top.checked_sub(pointer)).min().unwrap_or(u64::MAX);
        let mut stack = std::mem::take(&mut self.stack);
        stack.resize(LONGEST_STACK_COPY, 0);
        let len = system::read_memory(who.tid, pointer, &mut stack[..size.min(LONGEST_STACK_COPY as u64) as usize]);
        self.send_stack_copy(who, &registers.for_unwinding(), &stack[..len]);
        self.stack = stack;
        if len > 0 && (len as u64) < size {
            self.link.let_recorder_catch_up();
        }
    }

    pub fn send_stack_copy(&mut self, who: Who, registers: &RawRegisters, bytes: &[u8]) {
        let words: [u64; MOST_WORDS] =
            std::array::from_fn(|index| registers.values.get(index).copied().unwrap_or(registers.known.into()));
        self.link.send(who, Kind::Stack, &words, bytes);
    }
}
