//! Follows processes and threads through fork, exec and exit.

use super::{LiveProcess, LiveThread, Tasks, text};
use crate::profile::{Exit, FormerName, Process, WaitReason};
use crate::resolve::intervals::State;
use crate::resolve::names::AddressSpace;
use crate::resolve::output::Output;

/// A forked child that runs and blocks for less than these many nanoseconds before `exec` was only getting ready for
/// it.
const PREPARATION_CPU: u64 = 20_000_000;
const PREPARATION_BLOCKED: u64 = 100_000_000;

impl Tasks {
    /// Adds a thread that was there before the recording. Parents must be found before their children, and a main
    /// thread before the others.
    pub fn found(&mut self, pid: u32, tid: u32, parent_pid: u32, name: &[u8], time: u64) {
        // A process that left the recorded cgroup counts as ended, and gets a new entry when it comes back.
        if self.processes.get(&pid).is_some_and(|process| !process.is_live()) {
            self.processes.remove(&pid);
        }
        let (is_new, parent) = (!self.processes.contains_key(&pid), self.processes.get(&parent_pid).map(|p| p.id));
        self.add_thread(pid, tid, Some(text(name)), State::Unknown, time);
        if is_new {
            self.change_process(pid, |process| {
                (process.is_program, process.command_wanted, process.record.parent) = (true, true, parent);
            });
        }
    }

    /// Adds a new thread, and a new process if `pid` is not that of the parent.
    pub fn fork(&mut self, pid: u32, tid: u32, parent_pid: u32, parent_tid: u32, time: u64, output: &mut Output) {
        // A task that starts while we attach is announced twice.
        if self.threads.get(&tid).is_some_and(|thread| thread.pid == pid && thread.schedule.is_only_found()) {
            return;
        }
        // An earlier holder of this id may have ended unseen.
        self.exit(tid, time, output);
        let name = self.threads.get(&parent_tid).map(|parent| parent.record.name.clone());
        if pid != parent_pid {
            let parent = self.processes.get(&parent_pid);
            let inherited = parent.map(|parent| parent.record.clone()).unwrap_or_default();
            let record = Process { pid, parent: parent.map(|p| p.id), start: time, end: None, exit: None, ..inherited };
            self.add_process(record, parent.map(|parent| parent.space.clone()).unwrap_or_default());
        }
        self.add_thread(pid, tid, name, State::Off { reason: WaitReason::Starting, switches: 0 }, time);
        self.change_thread(tid, |thread| thread.record.creator_tid = Some(parent_tid));
    }

    /// The process starts another program. That gets an entry of its own, unless the process was forked only to start
    /// it: then the one entry is renamed.
    pub fn exec(&mut self, pid: u32, name: &[u8], time: u64, cpu: u32, output: &mut Output) {
        let expected = self.expected_commands.remove(&pid);
        let (thread, process) = self.get(pid, pid, time);
        thread.is_sampled_by_stops = false;
        thread.schedule.seen_running(cpu);
        thread.schedule.checkpoint(time, output);
        // If the kernel did not report the end of the thread's last wait, the probes tell of that only later.
        let (predecessor, open_wait) = (Some(thread.id), thread.open_wait);
        let took_long = thread.schedule.cpu_time_if_running_until(time) > PREPARATION_CPU
            || thread.schedule.blocked_time > PREPARATION_BLOCKED;
        // Our own child does nothing before it starts the command, however slow the disk makes that.
        let worked = took_long && expected.is_none();
        let needs_new_entry =
            process.is_program || worked || thread.record.end.is_some() || process.live_threads.len() > 1;
        if needs_new_entry {
            let (parent, tids) = (Some(process.id), Vec::from_iter(process.live_threads.iter().copied()));
            let cgroup = process.record.cgroup.clone();
            tids.into_iter().for_each(|tid| self.exit(tid, time, output));
            self.change_process(pid, |LiveProcess { record, .. }| {
                (record.replaced, record.end, record.exit) = (true, Some(time), None);
            });
            self.add_process(
                Process { pid, parent, cgroup, start: time, ..Process::default() },
                AddressSpace::default(),
            );
            self.add_thread(pid, pid, None, State::Running { cpu }, time);
            self.change_thread(pid, |thread| {
                (thread.predecessor, thread.record.creator_tid, thread.open_wait) = (predecessor, Some(pid), open_wait)
            });
        }
        self.change_thread(pid, |LiveThread { record, predecessor, .. }| {
            let former = FormerName { name: std::mem::replace(&mut record.name, text(name)), until: time };
            record.before_exec = Some(former).filter(|_| predecessor.is_none() && record.creator_tid.is_some());
        });
        self.change_process(pid, |process| {
            process.space.clear();
            (process.unwatched, process.in_exec) = (None, true);
            (process.is_program, process.loading, process.command_wanted) = (true, true, expected.is_none());
            process.command_is_given = expected.is_some();
            process.record.name = text(name);
            process.record.command = expected.unwrap_or_default();
            process.record.executable.clear();
        });
    }

    /// Ends a thread, and its process if it was the last.
    pub fn exit(&mut self, tid: u32, time: u64, output: &mut Output) {
        let Some(pid) = self.threads.get(&tid).filter(|thread| thread.record.end.is_none()).map(|t| t.pid) else {
            return;
        };
        self.change_thread(tid, |thread| {
            thread.schedule.close(time, output);
            thread.record.end = Some(time);
        });
        if self.processes.get_mut(&pid).is_some_and(|p| p.live_threads.remove(&tid) && p.live_threads.is_empty()) {
            self.change_process(pid, |process| {
                (process.record.end, process.record.exit) =
                    (Some(time), process.wait_status.map(Exit::from_wait_status));
            });
        }
    }

    /// Keeps the first wait status that is not zero, since a thread that ends by itself has status zero, whatever
    /// becomes of its process.
    pub fn note_status(&mut self, pid: u32, status: i32) {
        if let Some(process) = self.processes.get_mut(&pid) {
            process.wait_status = process.wait_status.filter(|&earlier| earlier != 0).or(Some(status));
        }
    }

    pub fn set_exit(&mut self, pid: u32, exit: Exit) {
        self.change_process(pid, |process| process.record.exit = Some(exit));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::Marker;
    use crate::resolve::intervals::Cause;

    #[test]
    fn a_wait_whose_end_is_told_after_exec_keeps_its_cause_and_its_program() {
        let (mut tasks, mut output) = (Tasks::new(false), Output::default());
        tasks.found(7, 7, 1, b"old", 0);
        let old = tasks.get(7, 7, 10).0;
        let old_id = old.id;
        old.open_wait.begin(10, Cause::undescribed(Marker::NoStack, WaitReason::Timer));
        tasks.exec(7, b"new", 30, 0, &mut output);
        let new = tasks.get(7, 7, 40).0;
        assert_eq!(new.open_wait.cause().map(|cause| cause.reason), Some(WaitReason::Timer));
        assert_eq!((new.id_at(10), new.id == old_id), (old_id, false));
    }
}
