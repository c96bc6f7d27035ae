//! What tells tasks apart for a reader: names, command lines and cgroups.

use super::{Tasks, text};
use crate::resolve::host::{CommandLine, Host};

impl Tasks {
    pub fn rename(&mut self, pid: u32, tid: u32, name: &[u8], time: u64) {
        self.get(pid, tid, time);
        self.change_thread(tid, |thread| thread.record.name = text(name));
        if pid == tid {
            self.change_process(pid, |process| process.record.name = text(name));
        }
    }

    pub fn expect_command(&mut self, pid: u32, command: Vec<String>) {
        self.expected_commands.insert(pid, command);
    }

    /// Reads the command line from the host, if it is still wanted.
    pub fn read_command(&mut self, pid: u32, host: &mut impl Host) {
        if self.processes.get(&pid).is_some_and(|process| process.command_wanted)
            && let Some(command) = host.command_line(pid)
        {
            self.set_command(pid, command);
        }
    }

    /// As `read_command`, but leaves the command line of an `exec` to its event, if one is expected.
    pub fn read_command_unless_reported(&mut self, pid: u32, host: &mut impl Host) {
        if !self.expects_command_events || self.processes.get(&pid).is_some_and(|process| !process.in_exec) {
            self.read_command(pid, host);
        } else if self.awaiting_commands.last() != Some(&pid) {
            self.awaiting_commands.push(pid);
        }
    }

    /// Reads the command lines whose event has not come. An `exec` that has mapped nothing yet has none to read.
    pub fn read_unreported_commands(&mut self, host: &mut impl Host) {
        while let Some(pid) = self.awaiting_commands.pop() {
            if self.processes.get(&pid).is_some_and(|process| !process.space.is_empty()) {
                self.read_command(pid, host);
            }
        }
    }

    /// Reads the cgroup from the host. A process that is gone by now keeps the one that it inherited.
    pub fn read_cgroup(&mut self, pid: u32, host: &mut impl Host) {
        if let Some(cgroup) = host.cgroup(pid)
            && self.processes.get(&pid).is_some_and(|process| process.record.cgroup != cgroup)
        {
            self.change_process(pid, |process| process.record.cgroup = cgroup);
        }
    }

    pub fn set_command(&mut self, pid: u32, command: CommandLine) {
        self.change_process(pid, |process| {
            if !std::mem::take(&mut process.command_is_given) {
                (process.command_wanted, process.command_read_at) = (false, command.read_at);
                process.record.command = command.words;
            }
        });
    }

    /// Events are handled late, so a command line that was read after this `exec` is the next program's. Drops such a
    /// one.
    pub fn distrust_command_read_after(&mut self, pid: u32, exec_time: u64) {
        self.undo_title_read_after(pid, exec_time);
        if self.processes.get(&pid).is_some_and(|process| process.command_read_at > exec_time) {
            self.change_process(pid, |process| process.record.command.clear());
        }
    }
}
