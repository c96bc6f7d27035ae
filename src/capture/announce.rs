//! Makes events out of /proc for tasks whose start no source saw, so that the recorder knows their names and code.

use super::procfs::{Task, mappings, read_task};
use super::{Sink, Target};
use crate::events::{Event, EventKind, UNKNOWN_CPU};
use std::fs;

/// Tells `sink` of tasks that began before the recording, and of their code.
pub fn existing_tasks(tasks: &[Task], time: u64, sink: &mut dyn Sink) {
    let mut last_pid = None;
    for &Task { pid, tid, parent_pid, ref name } in tasks {
        let mut emit = |kind: EventKind| sink.event(&Event { time, pid, tid, cpu: UNKNOWN_CPU, kind });
        emit(EventKind::Found { parent_pid, name });
        if last_pid.replace(pid) != Some(pid) {
            let maps = fs::read(format!("/proc/{tid}/maps")).unwrap_or_default();
            let code = mappings(&maps).filter(|(_, executable)| *executable);
            code.for_each(|(mapping, _)| emit(EventKind::Map(mapping)));
        }
    }
}

/// Tells `sink` of a thread that has entered the target, unless it knows the thread already. If the thread has left
/// again, /proc may describe another program, so only `name` is passed on.
pub fn newcomer(target: &Target, (pid, tid): (u32, u32), name: Option<&[u8]>, time: u64, sink: &mut dyn Sink) {
    if sink.reporters().process_of(tid).is_some() {
        return;
    }
    let is_new_process = sink.reporters().process_of(pid).is_none();
    let maps = if is_new_process { fs::read(format!("/proc/{tid}/maps")).unwrap_or_default() } else { Vec::new() };
    let mut emit = |kind: EventKind| sink.event(&Event { time, pid, tid, cpu: UNKNOWN_CPU, kind });
    match read_task(pid, tid).filter(|_| target.still_holds(tid)) {
        Some((task, _)) => {
            emit(EventKind::Found { parent_pid: task.parent_pid, name: name.unwrap_or(&task.name) });
            mappings(&maps).filter(|(_, is_code)| *is_code).for_each(|(mapping, _)| emit(EventKind::Map(mapping)));
        }
        None => name.into_iter().for_each(|name| emit(EventKind::Rename { name })),
    }
}
