//! Stops running threads for a moment, through ptrace.

use crate::capture::procfs::{self, Task};
use crate::capture::ptrace::{self, Registers, Restarts, kernel};
use rustc_hash::FxHashMap;
use std::time::{Duration, Instant};

/// A thread stops only when it has a CPU and leaves the kernel.
const PATIENCE: Duration = Duration::from_millis(300);
const POLL_INTERVAL: Duration = Duration::from_micros(50);
const NO_STOP: &str = "it stays in the kernel or waits for a CPU, and did not stop in time";

/// Calls `look` for each of the threads that is running, while that one is stopped. Returns those that could not be
/// stopped, with the reason.
pub fn visit<'t>(tasks: &[&'t Task], mut look: impl FnMut(&'t Task, &Registers)) -> Vec<(&'t Task, String)> {
    let (mut asked, mut refusals) = (FxHashMap::default(), Vec::new());
    // All are asked at once. Each that stops leaves its CPU to one that has yet to.
    for &task in tasks.iter().filter(|task| procfs::state(task.tid) == Some('R')) {
        match kernel::request(libc::PTRACE_SEIZE, task.tid, 0) {
            Ok(()) => {
                kernel::interrupt(task.tid);
                asked.insert(task.tid, task);
            }
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
            Err(error) => refusals.push((task, ptrace::refusal_for(&error, task))),
        }
    }
    let mut last_stop = Instant::now();
    while !asked.is_empty() && last_stop.elapsed() < PATIENCE {
        match kernel::next_stop() {
            Ok(Some((tid, status))) => {
                let task = asked.remove(&tid);
                if let Some(registers) = Registers::of(tid) {
                    task.into_iter().for_each(|task| look(task, &registers));
                    let_go(tid, status, registers);
                }
                last_stop = Instant::now();
            }
            Ok(None) => std::thread::sleep(POLL_INTERVAL),
            Err(_) => asked.clear(),
        }
    }
    refusals.extend(asked.into_values().map(|task| (task, NO_STOP.into())));
    refusals
}

fn let_go(tid: u32, status: i32, registers: Registers) {
    let (event, signal) = (status >> 16, libc::WSTOPSIG(status));
    // The thread may have entered a wait just as we asked, and must not see that fail.
    if (event, signal) == (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) {
        ptrace::undo_interruption(tid, registers, &mut Restarts::for_one_stop());
    }
    // A stop without an event is for a signal, which must still be delivered.
    kernel::detach(tid, if event == 0 { signal } else { 0 });
}
