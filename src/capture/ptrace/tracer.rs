//! The tracer's loop: takes each stop, reports it, and lets the thread go on as it would have without us.

use super::host::Registers;
use super::interruptions::undo_interruption;
use super::kernel::{self, SYSCALL_STOP};
use super::link::{Kind, Who};
use super::release::{self, Releases};
use super::sampler::{self, Sampler};
use super::script_clocks::{ScriptClocks, TICK, TICK_CODE};
use super::syscall_stops::SyscallStops;
use super::tracees::{Thread, Tracees};
use super::visitor::Visitor;
use crate::capture::procfs::{self, Task};
use crate::capture::{SyscallRequest, Target, system};
use crate::syscalls;
use std::cell::LazyCell;
use std::time::Duration;

/// How often to look whether the recorder is still there, in nanoseconds.
const WATCH_INTERVAL: u64 = 50_000_000;
/// How often to listen for new interpreters, if nothing else wakes us.
const SCRIPT_INTERVAL: u64 = 4_000_000;

/// What the tracer is to report.
pub struct Job {
    pub syscalls: Option<SyscallRequest>,
    /// Samples a second, which may be zero. If it is set, no perf events watch the target, so the tracer also reports
    /// tasks, mappings and times.
    pub frequency: Option<u64>,
    /// Beside perf events: samples a second of the processes that have an interpreter.
    pub script_frequency: u64,
}

impl Job {
    /// Whether nothing is wanted but samples with script frames.
    pub fn only_visits(&self) -> bool {
        self.syscalls.is_none() && self.frequency.is_none()
    }

    /// Whether to have a seccomp filter stop only the wanted system calls. A filter cannot be taken off again, so a
    /// running process never gets one.
    pub fn wants_filter(&self, target: &Target) -> bool {
        matches!(target, Target::Launched(_)) && self.syscalls.as_ref().is_some_and(|syscalls| syscalls.only.is_some())
    }
}

/// The parts of the tracer. Its loop hands each stop to the part that deals with that kind.
pub struct Tracer {
    tracees: Tracees,
    syscalls: Option<SyscallStops>,
    sampler: Option<Sampler>,
    clocks: Option<ScriptClocks>,
    visitor: Option<Visitor>,
    releases: Releases,
}

impl Tracer {
    pub fn new(job: Job, target: &Target, mut tracees: Tracees) -> Self {
        let is_alone = job.frequency.is_some();
        let syscalls =
            job.syscalls.as_ref().map(|request| SyscallStops::new(request, job.wants_filter(target), is_alone));
        (tracees.is_alone, tracees.traces_syscalls) = (is_alone, syscalls.is_some());
        tracees.is_dormant = matches!(target, Target::Launched(_)) && !job.only_visits();
        let clocks = (job.script_frequency > 0).then(|| ScriptClocks::new(job.script_frequency));
        let (sampler, visitor) = (job.frequency.map(Sampler::new), job.only_visits().then(Visitor::default));
        Self { tracees, syscalls, sampler, clocks, visitor, releases: Releases::default() }
    }

    /// Hears of new interpreters, and starts the clocks of their threads.
    fn attend_to_scripts(&mut self) {
        let changes = self.tracees.take_interpreter_changes();
        let Some(clocks) = &mut self.clocks else { return };
        let mut pids = Vec::from_iter(changes.iter().map(|change| change.pid));
        if let Some(visitor) = &mut self.visitor {
            changes.iter().for_each(|change| visitor.follow(change));
            pids.extend(visitor.seize_due(&mut self.tracees));
        }
        for pid in pids {
            let threads = self.tracees.threads.iter().filter(|(_, thread)| thread.pid == pid);
            if self.tracees.scripts.follows(pid) {
                threads.for_each(|(&tid, _)| clocks.start(pid, tid));
            } else {
                clocks.stop_process(pid);
            }
        }
    }

    /// Whether the target has our seccomp filter.
    fn is_filtered(&self) -> bool {
        self.syscalls.as_ref().is_some_and(|syscalls| syscalls.is_filtered)
    }

    /// Traces until the target has ended or the recorder has left. `tasks` are the threads that have been seized.
    pub fn run(mut self, tasks: &[Task], origin: u64) {
        tasks.iter().for_each(|task| self.tracees.found(task, origin));
        // The recorder does not drain until its child has called `exec`, so we must not wait for it before that.
        if !self.tracees.is_dormant && self.visitor.is_none() {
            self.tracees.link.let_recorder_catch_up();
        }
        let (mut stops, mut watched_at) = (Vec::new(), origin);
        while !self.tracees.link.recorder_left() {
            self.attend_to_scripts();
            // All stops are taken before any is handled, so that one quick thread cannot starve the others.
            let has_tracees = collect(&mut stops);
            stops.drain(..).for_each(|(tid, status)| self.handle(tid, status));
            let next_round = self.sampler.as_mut().map_or(u64::MAX, |sampler| sampler.sample_if_due(&mut self.tracees));
            let patience = next_round.min(if self.visitor.is_some() { SCRIPT_INTERVAL } else { WATCH_INTERVAL });
            if !has_tracees && self.visitor.is_none() || kernel::sleep(Duration::from_nanos(patience)) {
                break;
            }
            if system::now() - watched_at >= WATCH_INTERVAL {
                self.tracees.link.flush();
                self.tracees.link.listen();
                watched_at = system::now();
            }
        }
        self.clocks = None;
        self.await_interrupted();
        self.tracees.settle_all();
        self.tracees.link.close();
        if self.is_filtered() {
            drop(self);
            keep();
        }
    }

    /// Handles the stops that we have asked for and not yet seen. If we left before, a system call could fail with
    /// EINTR.
    fn await_interrupted(&mut self) {
        let (mut stops, deadline) = (Vec::new(), system::now() + WATCH_INTERVAL);
        while self.tracees.threads.values().any(|thread| thread.is_interrupted) && system::now() < deadline {
            kernel::sleep(Duration::from_millis(1));
            collect(&mut stops);
            stops.drain(..).for_each(|(tid, status)| self.handle(tid, status));
        }
    }

    fn handle(&mut self, tid: u32, status: i32) {
        if !libc::WIFSTOPPED(status) {
            self.clocks.iter_mut().for_each(|clocks| clocks.stop_thread(tid));
            self.tracees.reaped(tid, status);
            return self.releases.release_those_ready(&mut self.tracees);
        }
        // A new task's first stop may come before its parent's.
        self.tracees.adopt(tid, None);
        let (signal, event) = (libc::WSTOPSIG(status), status >> 16);
        let Some(thread) = self.tracees.threads.get_mut(&tid) else { return pass_on(tid, status) };
        let who = Who { pid: thread.pid, tid };
        let was_listening = std::mem::replace(&mut thread.is_listening, is_job_stop(status));
        let was_interrupted = std::mem::take(&mut thread.is_interrupted);
        if thread.is_listening {
            return kernel::listen(tid);
        }
        thread.account.stops += 1;
        let mut deliver = 0;
        if signal == SYSCALL_STOP || event == libc::PTRACE_EVENT_SECCOMP {
            if let Some(stop) = kernel::syscall_stop(tid) {
                let is_filtered = self.is_filtered();
                if self.releases.begins(&mut self.tracees, who, &stop, is_filtered) {
                    return self.releases.release_those_ready(&mut self.tracees);
                }
                match &mut self.syscalls {
                    Some(syscalls) => syscalls.handle(&mut self.tracees, who, &stop, was_interrupted),
                    None => release::pass_syscall(&mut self.tracees, who, &stop, was_interrupted),
                }
            }
        } else if let Some(registers) = Registers::of(tid) {
            // Reading the registers waited until the thread was off its CPU, so this record falls between its two
            // switches.
            if !was_listening {
                self.tracees.report_held(who);
            }
            match event {
                0 => deliver = self.signalled(who, signal, registers),
                libc::PTRACE_EVENT_STOP if was_listening => {}
                libc::PTRACE_EVENT_STOP => self.interrupted(who, registers, was_interrupted),
                libc::PTRACE_EVENT_EXEC => self.executed(who),
                libc::PTRACE_EVENT_EXIT => self.tracees.exiting(who),
                _ => self.tracees.adopt(kernel::event_message(tid).unwrap_or(0) as u32, Some(who)),
            }
        }
        if self.tracees.threads.get(&tid).is_some_and(|thread| thread.is_leaving && !thread.has_ended) {
            self.clocks.iter_mut().for_each(|clocks| clocks.stop_thread(tid));
            release::release(&mut self.tracees, who, deliver, &[]);
            return self.releases.release_those_ready(&mut self.tracees);
        }
        if let Some(clocks) = self.clocks.as_mut().filter(|_| self.tracees.scripts.follows(who.pid)) {
            clocks.start(who.pid, tid);
        }
        let is_in_syscall = self.tracees.threads.get(&tid).is_some_and(|thread| thread.syscall.is_some());
        let is_watched = self.tracees.watches_syscalls_of(who.pid);
        let sees_every_syscall = self.syscalls.as_ref().is_some_and(|syscalls| !syscalls.is_filtered);
        self.tracees.link.flush();
        kernel::resume(tid, is_in_syscall || is_watched || sees_every_syscall, deliver);
    }

    /// Handles a stop that we asked for. A system call that it interrupted is made again, so the program sees no EINTR.
    fn interrupted(&mut self, who: Who, registers: Registers, for_sample: bool) {
        if let Some(thread) = self.tracees.threads.get_mut(&who.tid) {
            undo_interruption(who.tid, registers, &mut thread.restarts);
        }
        if for_sample {
            sampler::sample(&mut self.tracees, who, &registers);
        }
    }

    /// Handles the stop after `exec`.
    fn executed(&mut self, who: Who) {
        self.clocks.iter_mut().for_each(|clocks| clocks.stop_process(who.pid));
        self.tracees.exec(who);
        let interpreter = self.tracees.scripts.exec(who.pid);
        if let (Some(visitor), Some(thread)) = (&mut self.visitor, self.tracees.threads.get_mut(&who.tid)) {
            visitor.follow(&interpreter);
            thread.is_leaving = true;
            self.tracees.processes.remove(&who.pid);
        }
    }

    /// Returns the signal to deliver.
    fn signalled(&mut self, who: Who, signal: i32, registers: Registers) -> i32 {
        if let Some(period) = self.clocks.as_ref().map(|clocks| clocks.period)
            && signal == TICK
            && kernel::signal_code(who.tid) == Some(TICK_CODE)
        {
            // A tick that was blocked can come as a system call unblocks it.
            self.interrupted(who, registers, false);
            self.tracees.send_sample(who, &registers, period);
            return 0;
        }
        let Some(Thread { restarts, .. }) = self.tracees.threads.get_mut(&who.tid) else { return signal };
        let (interrupted, is_ignored) =
            (restarts.interrupted_syscall(&registers), LazyCell::new(|| is_ignored(who.tid, signal)));
        restarts.note_signal(who.tid, registers, || *is_ignored);
        let is_shown = self.syscalls.is_some() && !self.tracees.is_dormant;
        if (is_shown || interrupted.is_some()) && *is_ignored {
            // An ignored signal wakes a thread only if that is traced, so we restart its system call. But a wait that
            // began again with its full timeout might never end.
            if signal != libc::SIGCONT
                && interrupted.is_some_and(|(syscall, arguments)| has_no_timeout(syscall, arguments))
            {
                restarts.restart(who.tid, registers);
            }
        } else if is_shown {
            let code = kernel::signal_code(who.tid).unwrap_or(0);
            self.tracees.link.send(who, Kind::Signal, &[signal as u64, code as u64], &[]);
        }
        signal
    }
}

/// Takes every stop that is waiting. Returns whether any tracee is left.
fn collect(stops: &mut Vec<(u32, i32)>) -> bool {
    loop {
        match kernel::next_stop() {
            Ok(Some(stop)) => stops.push(stop),
            other => return other.is_ok(),
        }
    }
}

/// Whether job control stopped the thread, as with SIGSTOP or Ctrl-Z.
fn is_job_stop(status: i32) -> bool {
    status >> 16 == libc::PTRACE_EVENT_STOP && libc::WSTOPSIG(status) != libc::SIGTRAP
}

/// Lets a thread go on from a stop that we do not report.
fn pass_on(tid: u32, status: i32) {
    let signal = libc::WSTOPSIG(status);
    match status >> 16 {
        _ if is_job_stop(status) => kernel::listen(tid),
        0 if signal != SYSCALL_STOP => kernel::resume(tid, false, signal),
        _ => kernel::resume(tid, false, 0),
    }
}

/// Lets every stop pass until the last filtered task has ended. Without a tracer, its filtered system calls would fail.
fn keep() {
    let mut stops = Vec::new();
    while collect(&mut stops) {
        for (tid, status) in stops.drain(..).filter(|&(_, status)| libc::WIFSTOPPED(status)) {
            if status >> 16 == libc::PTRACE_EVENT_SECCOMP {
                kernel::syscall_stop(tid).inspect(|stop| _ = super::syscall_stops::refuse_if_foreign(tid, stop));
            }
            pass_on(tid, status);
        }
        kernel::sleep(Duration::from_secs(3600));
    }
}

fn is_ignored(tid: u32, signal: i32) -> bool {
    let is_in = |field| {
        let mask = procfs::status_field(tid, field).and_then(|mask| u64::from_str_radix(&mask, 16).ok());
        mask.is_some_and(|mask| mask >> (signal - 1) & 1 == 1)
    };
    matches!(signal, libc::SIGCHLD | libc::SIGURG | libc::SIGWINCH | libc::SIGCONT) && !is_in("SigCgt")
        || is_in("SigIgn")
}

fn has_no_timeout(syscall: u32, arguments: [u64; 4]) -> bool {
    match syscalls::name(syscall).trim_end_matches("_time64") {
        "epoll_wait" | "epoll_pwait" => (arguments[3] as i32) < 0,
        "epoll_pwait2" | "semtimedop" => arguments[3] == 0,
        "rt_sigtimedwait" => arguments[2] == 0,
        name => name == "semop",
    }
}
