//! Follows the traced tasks through fork, exec and exit.

use super::accounts::Account;
use super::link::{Kind, Who};
use super::tracees::{Process, Thread, Tracees, name_of};
use super::{kernel, release};
use crate::capture::procfs::{self, Task};
use crate::capture::system;
use std::fs;

const LONGEST_COMMAND: usize = 32 << 10;

impl Tracees {
    /// Takes on a thread that was there when we attached.
    pub fn found(&mut self, &Task { pid, tid, parent_pid, ref name }: &Task, origin: u64) {
        let (who, is_new) = (Who { pid, tid }, !self.processes.contains_key(&pid));
        let account = if self.is_alone { Account::from_now_on(tid, origin) } else { Account::default() };
        self.threads.insert(tid, Thread { pid, account, ..Thread::default() });
        let may_watch = !self.traces_syscalls && !self.is_dormant;
        self.processes.entry(pid).or_insert_with(|| Process::new(tid, may_watch && release::has_leak_checker(tid)));
        if self.watches_syscalls_of(pid) {
            // Only a stopped thread can be told to stop at its system calls.
            kernel::interrupt(tid);
        }
        if self.is_alone && !self.is_dormant {
            self.link.send_at(origin, who, Kind::Found, &[parent_pid.into()], name);
            if is_new {
                self.send_new_mappings(who, origin);
            }
        }
    }

    /// Takes on a task that a traced thread has started. Does nothing if it is known, or has come and gone.
    pub fn adopt(&mut self, tid: u32, parent: Option<Who>) {
        if self.threads.contains_key(&tid) {
            return;
        }
        let number = |field| procfs::status_field(tid, field).and_then(|value| value.parse::<u32>().ok());
        let Some(pid) = number("Tgid").filter(|_| procfs::tracer_of(tid) == Some(std::process::id())) else { return };
        let parent_pid =
            if pid == tid { parent.map(|parent| parent.pid).or_else(|| number("PPid")).unwrap_or(0) } else { pid };
        if pid == tid {
            let process = self.processes.get(&parent_pid).cloned().unwrap_or_else(|| Process::new(tid, false));
            self.processes.insert(pid, process);
            self.scripts.fork(pid, parent_pid);
        }
        let now = system::now();
        self.threads.insert(tid, Thread { pid, account: Account::of_new_thread(now), ..Thread::default() });
        if self.is_alone {
            let parent_tid = parent.map_or(parent_pid, |parent| parent.tid);
            self.link.send_at(now, Who { pid, tid }, Kind::Fork, &[parent_pid.into(), parent_tid.into()], &[]);
        }
    }

    /// Handles the stop after `exec`. A thread other than the main one has taken the main thread's id by now.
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
        if let (true, Some(thread)) = (self.is_alone, self.threads.get_mut(&who.tid)) {
            thread.account = Account::from_now_on(who.tid, now);
        }
        self.report_held(who);
        let may_trace_itself = !self.traces_syscalls && release::has_leak_checker(who.tid);
        self.processes.insert(who.pid, Process::new(who.tid, may_trace_itself));
        let command = fs::read(format!("/proc/{}/cmdline", who.tid)).unwrap_or_default();
        self.link.send(who, Kind::Command, &[], &command[..command.len().min(LONGEST_COMMAND)]);
        if self.is_alone {
            self.report_mappings(who);
        }
    }

    pub fn exiting(&mut self, who: Who) {
        if let Some(status) = kernel::event_message(who.tid) {
            self.settle_stopped(who);
            // Allocations and calls that the recorder has yet to read may come from new code.
            self.check_mappings(who);
            self.ended(who, status as i32);
        }
    }

    /// Forgets a thread that has ended. Its end may be news, since one that is killed need not stop on its way out.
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
        (thread.has_ended, thread.syscall) = (true, None);
        self.link.send(who, Kind::Status, &[status as u64], &[]);
        if self.is_alone {
            self.link.send(who, Kind::Exit, &[], &[]);
        }
    }
}
