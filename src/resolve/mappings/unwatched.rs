//! Processes that probes follow, but whose mappings nothing announces.
//!
//! The kernel removes perf events from a process that runs a set-id or unreadable program, so from then on it and
//! its descendants report no `exec`, fork or mapping. Their code is looked up in the live process.

use crate::profile::LossKind;
use crate::resolve::clock::Clock;
use crate::resolve::host::{CodeMappings, CommandLine, Host};
use crate::resolve::output::Output;
use crate::resolve::tasks::{LiveProcess, Tasks};

const GONE: &str = "a set-id or unreadable program, or a child of one, ended before its mappings could be read";

/// A probe reports the command line at the end of every `exec`. If perf has not announced that `exec`, it is made up
/// for here, and a process with no mappings by now is unwatched.
pub fn finish_exec(pid: u32, command: CommandLine, time: u64, cpu: u32, tasks: &mut Tasks, output: &mut Output) {
    if !tasks.get(pid, pid, time).1.in_exec {
        let name = command.words.first().and_then(|path| path.rsplit('/').next()).unwrap_or_default();
        tasks.exec(pid, name.as_bytes(), time, cpu, output);
    }
    let (_, process) = tasks.get(pid, pid, time);
    (process.in_exec, process.unwatched) = (false, process.space.is_empty().then_some(0));
    tasks.set_command(pid, command);
}

/// Whether the process is unwatched, and its mappings were last read before `event_time`.
#[inline]
pub fn may_have_new_code(process: &LiveProcess, event_time: u64) -> bool {
    process.unwatched.is_some_and(|last_read| last_read < event_time)
}

/// Reads the mappings of the live process. If it has ended before they were ever read, that is counted as a loss.
pub fn read_mappings(
    process: &mut LiveProcess,
    tid: u32,
    event_time: u64,
    clock: Clock,
    host: &mut impl Host,
    output: &mut Output,
) -> Option<CodeMappings> {
    let code = host.code_mappings(tid);
    if let Some(code) = &code {
        process.unwatched = Some(code.read_at);
    } else if process.unwatched == Some(0) {
        process.unwatched = Some(event_time);
        output.loss(clock.since_origin(event_time), LossKind::UnreadableFiles, 1, GONE);
    }
    code
}
