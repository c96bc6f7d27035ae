//! Holds each new process, program and library until its probes are in place.
//!
//! It uses ptrace, whose stops a parent cannot see, and which the kernel undoes when the tracer dies. System calls
//! are not traced.

use super::super::layout::HOLD_SIGNAL;
use super::programs::Programs;
use crate::capture::ptrace::kernel::{self, request};
use crate::capture::system::check;
use crate::capture::{Target, procfs};
use rustc_hash::FxHashSet;
use std::io;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

const OPTIONS: i32 =
    libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACEVFORK | libc::PTRACE_O_TRACECLONE | libc::PTRACE_O_TRACEEXEC;

/// The programs, shared by the source and the tracing threads. `None` once the recording has stopped.
pub type SharedPrograms = Arc<Mutex<Option<Programs>>>;

struct Tracer {
    /// Our own child, whose end is for its `Child` to collect.
    launched: Option<u32>,
    /// The threads that we have seized or seen stop.
    known: FxHashSet<u32>,
}

/// Waits as `waitid` does, for this thread's tracees only. Returns the thread, how it changed, and its status.
fn wait(kind: libc::idtype_t, id: u32, flags: i32) -> io::Result<(u32, i32, i32)> {
    // SAFETY: zeroes are a valid `siginfo_t`, and `waitid` fills in the fields that are read.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        check(libc::waitid(kind, id, &mut info, flags | libc::__WALL | libc::__WNOTHREAD))?;
        Ok((info.si_pid() as u32, info.si_code, info.si_status()))
    }
}

/// Starts a tracing thread, and returns once the target's present processes have their probes. The thread ends at the
/// first event after the recording. With `only`, it takes that one process and thread of a launched target.
pub fn start(target: Target, only: Option<(u32, u32)>, shared: SharedPrograms) -> io::Result<()> {
    let (ready, readiness) = mpsc::channel::<()>();
    std::thread::Builder::new().name("tracer".into()).spawn(move || {
        let mut tracer = Tracer { launched: None, known: FxHashSet::default() };
        if let Ok(Some(programs)) = shared.lock().as_deref_mut() {
            tracer.seize(&target, only, programs);
        }
        drop(ready);
        while tracer.follow(&shared).is_some() {}
    })?;
    let _ = readiness.recv();
    Ok(())
}

impl Tracer {
    fn seize(&mut self, target: &Target, only: Option<(u32, u32)>, programs: &mut Programs) {
        let mut seize = |pid: u32, tid: u32, programs: &Programs| {
            let is_new = self.known.insert(tid);
            let is_ours = || {
                let tracer = procfs::tracer_of(tid);
                tracer.is_none_or(|tracer| procfs::process_of(tracer) == Some(std::process::id()))
            };
            if is_new
                && let Err(error) = request(libc::PTRACE_SEIZE, tid, OPTIONS)
                && pid == tid
                && !is_ours()
            {
                programs
                    .missed(pid, &format!("its new programs and children get no uprobes, as ptrace fails: {error}"));
            }
            is_new
        };
        match target {
            &Target::Launched(pid) => {
                self.launched = Some(pid);
                let (pid, tid) = only.unwrap_or((pid, pid));
                seize(pid, tid, programs);
            }
            Target::Cgroup(_) | Target::Machine => {}
            Target::Running(roots) => {
                let mut pids = Vec::new();
                // A thread can start another until it is seized. Those that cannot be seized can do so for ever.
                for _ in 0..8 {
                    let tasks = procfs::threads_of(&procfs::with_descendants(roots));
                    let before = pids.len();
                    pids.extend(tasks.iter().filter(|task| seize(task.pid, task.tid, programs)).map(|task| task.pid));
                    if pids.len() == before {
                        break;
                    }
                }
                FxHashSet::from_iter(pids).into_iter().for_each(|pid| programs.begin(pid, false));
                // Only a stopped thread can be let go.
                for task in procfs::threads_of(&Vec::from_iter(programs.self_tracing.iter().copied())) {
                    kernel::interrupt(task.tid);
                }
            }
        }
    }

    /// Handles one event. `None` if there will be no more.
    fn follow(&mut self, shared: &SharedPrograms) -> Option<()> {
        let (tid, change, _) = match wait(libc::P_ALL, 0, libc::WEXITED | libc::WNOWAIT) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return Some(()),
            result => result.ok()?,
        };
        let mut guard = shared.lock().ok()?;
        // A stop that nobody has collected keeps its signal when the tracer ends.
        let programs = guard.as_mut()?;
        if change == libc::CLD_TRAPPED {
            if let Ok((1.., _, status)) = wait(libc::P_PID, tid, libc::WSTOPPED | libc::WNOHANG) {
                self.resume(tid, status >> 8, status & 0xff, programs);
            }
            return Some(());
        }
        self.known.remove(&tid);
        programs.end(tid);
        drop(guard);
        if self.launched == Some(tid) {
            std::thread::sleep(Duration::from_millis(1));
        } else {
            let _ = wait(libc::P_PID, tid, libc::WEXITED | libc::WNOHANG);
        }
        Some(())
    }

    /// Gives a stopped thread's process the probes that it now needs, and lets the thread go on.
    fn resume(&mut self, tid: u32, event: i32, signal: i32, programs: &mut Programs) {
        if event == libc::PTRACE_EVENT_EXEC || (self.known.insert(tid) && procfs::process_of(tid) == Some(tid)) {
            programs.begin(tid, self.launched.is_some());
        }
        // A thread that calls `exec` takes the main thread's id, and its own is free for another.
        if event == libc::PTRACE_EVENT_EXEC
            && let Some(former) = kernel::event_message(tid).map(|id| id as u32).filter(|&former| former != tid)
        {
            self.known.remove(&former);
        }
        let (how, signal) = match event {
            libc::PTRACE_EVENT_EXEC if self.launched.is_some() && !programs.needs_tracing(tid) => {
                self.known.remove(&tid);
                (libc::PTRACE_DETACH, 0)
            }
            0 if signal == HOLD_SIGNAL && programs.take_hold(tid) => {
                match procfs::process_of(tid) {
                    // The kernel finds a process's memory through its main thread.
                    Some(pid) if pid != tid && std::fs::read_link(format!("/proc/{pid}/exe")).is_err() => {
                        programs.missed(pid, "libraries loaded after its main thread ended get no uprobes")
                    }
                    Some(pid) => programs.probe_new_files(pid),
                    None => {}
                }
                (libc::PTRACE_CONT, 0)
            }
            0 => (libc::PTRACE_CONT, signal),
            // Job control has stopped it.
            libc::PTRACE_EVENT_STOP if signal != libc::SIGTRAP => (libc::PTRACE_LISTEN, 0),
            _ => (libc::PTRACE_CONT, 0),
        };
        let is_self_tracing = !programs.self_tracing.is_empty()
            && procfs::process_of(tid).is_some_and(|pid| programs.self_tracing.contains(&pid));
        let how = if is_self_tracing && self.known.remove(&tid) { libc::PTRACE_DETACH } else { how };
        // It fails only if the thread has been killed.
        let _ = request(how, tid, signal);
    }
}
