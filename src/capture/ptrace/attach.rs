//! Seizes every thread of a target, and says why that was refused.

use super::kernel;
use super::link::Who;
use crate::capture::procfs::{self, Task};
use crate::capture::{Target, system};
use rustc_hash::FxHashSet;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;

/// The threads that were seized, and notes about those that could not be.
#[derive(Default)]
pub struct Attached {
    pub tasks: Vec<Task>,
    pub notes: Vec<String>,
}

fn tracer_of(tid: u32) -> Option<u32> {
    procfs::tracer_of(tid).filter(|&tracer| tracer != 0)
}

pub fn refusal(error: &io::Error, task: Who, is_launched: bool) -> String {
    let whom = if is_launched { "the command".into() } else { format!("process {}", task.pid) };
    if let Some(tracer) = tracer_of(task.tid) {
        let name = procfs::status_field(tracer, "Name").unwrap_or_default();
        return format!("{whom} is already traced by {name:?} (process {tracer}); end that first, or use eBPF as root");
    }
    match procfs::kernel_number("yama/ptrace_scope") {
        Some(scope @ 1..) if scope > 1 || !is_launched => format!(
            "may not trace {whom}, since kernel.yama.ptrace_scope is {scope}; \
             run `sudo sysctl kernel.yama.ptrace_scope=0`, or run wallprof as root"
        ),
        _ if is_launched => format!("ptrace is forbidden by a sandbox or security policy ({error}); allow it there"),
        _ => format!(
            "no permission to trace {whom}, which is another user's or has changed its credentials; run wallprof with sudo"
        ),
    }
}

/// Why a running thread may not be traced, and the remedy.
pub fn refusal_for(error: &io::Error, task: &Task) -> String {
    refusal(error, Who { pid: task.pid, tid: task.tid }, false)
}

/// Seizes the target's threads in rounds. A thread that a seized one starts is seized with it, so we are done once a
/// round finds no new one.
pub fn attach(target: &Target, recorder: u32, must_stop: bool) -> Result<Attached, String> {
    let (roots, is_launched) = match target {
        Target::Launched(pid) => (std::slice::from_ref(pid), true),
        Target::Running(pids) => (&pids[..], false),
        Target::Cgroup(_) | Target::Machine => (&[][..], false),
    };
    let (mut attached, mut seen) = (Attached::default(), FxHashSet::default());
    loop {
        let family = if is_launched { roots.to_vec() } else { procfs::with_descendants(roots) };
        let before = attached.tasks.len();
        for task in procfs::threads_of(&family).into_iter().filter(|task| task.pid != recorder && seen.insert(task.tid))
        {
            let who = Who { pid: task.pid, tid: task.tid };
            match kernel::seize(task.tid) {
                Ok(()) => attached.tasks.push(task),
                Err(_) if procfs::process_of(task.tid).is_none() || tracer_of(task.tid) == Some(std::process::id()) => {
                }
                Err(error) if roots.contains(&task.pid) => return Err(refusal(&error, who, is_launched)),
                Err(error) => attached.notes.push(format!("Left out: {}.", refusal(&error, who, false))),
            }
        }
        if attached.tasks.len() == before {
            break;
        }
    }
    if attached.tasks.is_empty() {
        return Err("the target ended before we could attach; check the id with `ps`".into());
    }
    attached.notes.dedup();
    // Only a stopped thread can be told to stop at its system calls.
    attached.tasks.iter().filter(|_| must_stop).for_each(|task| kernel::interrupt(task.tid));
    Ok(attached)
}

/// Whether a child of ours may be traced. Settings alone do not tell, since sandboxes refuse silently.
pub fn try_out() -> Result<(), String> {
    let run = || -> io::Result<String> {
        let (mut answer, mut entry) = io::pipe()?;
        let tracer = kernel::spawn(&[entry.as_raw_fd()], move || {
            let Ok(pid) = kernel::spawn(&[], || _ = kernel::sleep(std::time::Duration::from_secs(10))) else { return };
            let outcome = attach(&Target::Launched(pid), 0, false);
            system::send_signal(pid, libc::SIGKILL);
            let _ = entry.write_all(outcome.err().as_deref().unwrap_or("ok").as_bytes());
        })?;
        let mut text = String::new();
        answer.read_to_string(&mut text)?;
        system::reap(tracer);
        Ok(text)
    };
    match run().map_err(|error| format!("cannot start a process: {error}"))?.as_str() {
        "ok" => Ok(()),
        "" => Err("a sandbox kills what calls ptrace; allow it there".into()),
        refusal => Err(refusal.into()),
    }
}
