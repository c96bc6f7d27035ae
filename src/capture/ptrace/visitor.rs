//! Seizes the processes that have an interpreter, for a tracer that only takes their samples. Their forks are not
//! seized with them, and they are let go at `exec`, so no other program is traced.

use super::link::{Kind, Who};
use super::tracees::Tracees;
use super::{attach, kernel, release};
use crate::capture::{procfs, system};
use crate::events::InterpreterChange;
use rustc_hash::FxHashMap;

/// A fork is left alone for this many nanoseconds. Most start another program, and a set-id one fails if it is traced.
const GRACE_AFTER_FORK: u64 = 20_000_000;

#[derive(Default)]
pub struct Visitor {
    /// The processes that are yet to be seized, each with the time for that and an address that its interpreter has.
    waiting: FxHashMap<u32, (u64, u64)>,
}

impl Visitor {
    pub fn follow(&mut self, &InterpreterChange { pid, layout, is_inherited }: &InterpreterChange) {
        let time = system::now() + if is_inherited { GRACE_AFTER_FORK } else { 0 };
        self.waiting.remove(&pid);
        self.waiting.extend(layout.map(|layout| (pid, (time, layout.find_own_thread))));
    }

    /// Seizes the processes whose time has come, and returns their pids.
    pub fn seize_due(&mut self, tracees: &mut Tracees) -> Vec<u32> {
        let now = system::now();
        let due = Vec::from_iter(self.waiting.extract_if(|_, (time, _)| *time <= now));
        let seized = due.into_iter().filter(|&(pid, (_, address))| {
            // We hear of an `exec` late. A process that we may not read is tried, so that the refusal is told.
            let has_moved_on = system::read_memory(pid, address, &mut [0]) == 0
                && std::io::Error::last_os_error().raw_os_error() == Some(libc::EFAULT);
            let refusal = if has_moved_on { None } else { seize(pid, tracees).err() };
            refusal.inspect(|refusal| {
                tracees.link.send(Who { pid, tid: pid }, Kind::Unstoppable, &[], refusal.as_bytes())
            });
            !has_moved_on
        });
        seized.map(|(pid, _)| pid).collect()
    }
}

/// A thread that a seized one starts is seized with it, so we are done once a round finds no new one.
fn seize(pid: u32, tracees: &mut Tracees) -> Result<(), String> {
    if release::has_leak_checker(pid) {
        return Err(format!("process {pid} has a leak checker, which fails under ptrace"));
    }
    loop {
        let before = tracees.threads.len();
        for task in procfs::threads_of(&[pid]).iter().filter(|task| task.pid == pid) {
            if tracees.threads.contains_key(&task.tid) {
                continue;
            }
            match kernel::seize_without_forks(task.tid) {
                Ok(()) => tracees.found(task, 0),
                Err(_) if procfs::tracer_of(task.tid).is_none_or(|tracer| tracer == std::process::id()) => {}
                Err(error) => return Err(attach::refusal(&error, Who { pid, tid: task.tid }, false)),
            }
        }
        if tracees.threads.len() == before {
            return Ok(());
        }
    }
}
