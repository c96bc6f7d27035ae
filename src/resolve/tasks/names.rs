//! What tells tasks apart for a reader: names, command lines and cgroups.

use super::{Tasks, text};
use crate::resolve::{CommandLine, Host};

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

    pub fn read_command(&mut self, pid: u32, host: &mut impl Host) {
        if self.processes.get(&pid).is_some_and(|process| process.command_wanted)
            && let Some(command) = host.command_line(pid)
        {
            self.set_command(pid, command);
        }
    }

    /// A process that is gone keeps the cgroup that it inherited.
    pub fn read_cgroup(&mut self, pid: u32, host: &mut impl Host) {
        if let Some(cgroup) = host.cgroup(pid) {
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

    pub fn distrust_command_read_after(&mut self, pid: u32, exec_time: u64) {
        if self.processes.get(&pid).is_some_and(|process| process.command_read_at > exec_time) {
            self.change_process(pid, |process| process.record.command.clear());
        }
    }
}
