//! Processes that probes follow, but whose mappings nothing announces.
//!
//! The kernel removes perf events from a process that runs a set-id or unreadable program, so from then on it and
//! its descendants report no `exec`, fork or mapping. Their code is looked up in the live process.

use super::{CommandLine, Host, Resolver};
use crate::events::{Event, Mapping, StackCopy};
use crate::profile::GapKind;

const GONE: &str = "a set-id or unreadable program, or a child of one, ended before its mappings could be read";

impl<H: Host> Resolver<H> {
    /// A probe reports the command line at the end of every `exec`.
    pub(super) fn command(&mut self, event: &Event, command: CommandLine) {
        let (pid, time) = (event.pid, self.since_origin(event.time));
        if !self.tasks.get(pid, pid, time).1.in_exec {
            let name = command.words.first().and_then(|path| path.rsplit('/').next()).unwrap_or_default();
            self.tasks.exec(pid, name.as_bytes(), time, event.cpu, &mut self.output);
        }
        let (_, process) = self.tasks.get(pid, pid, time);
        (process.in_exec, process.unwatched) = (false, process.space.is_empty().then_some(0));
        self.tasks.set_command(pid, command);
    }

    /// Reads the mappings again if the stack is newer than they are, and cannot be unwound with them.
    pub(super) fn look_for_unannounced_code(&mut self, event_time: u64, pid: u32, tid: u32, copy: &StackCopy) {
        let time = self.since_origin(event_time);
        let (thread, process) = self.tasks.get(pid, tid, time);
        let Some(last_read) = process.unwatched.filter(|&last_read| last_read < event_time) else { return };
        if self.stacks.unwind(copy, thread, process, &mut self.locations, &mut self.host).stack.is_whole {
            return;
        }
        let Some(code) = self.host.code_mappings(tid) else {
            if last_read == 0 {
                process.unwatched = Some(event_time);
                self.output.gap(time, GapKind::UnreadableFiles, 1, GONE);
            }
            return;
        };
        process.unwatched = Some(code.read_at);
        for (mapping, path) in &code.mappings {
            self.map(pid, tid, &Mapping { path, ..*mapping }, time);
        }
    }
}
