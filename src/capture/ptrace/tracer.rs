//! The tracer's loop: takes each stop, reports it, and lets the thread go on as it would have without us.

use super::accounts::Account;
use super::calls::{Calls, OpenCall};
use super::kernel::{self, SYSCALL_STOP};
use super::link::{Kind, Link, Who};
use super::sampler::Pace;
use super::tasks::Process;
use super::x86_64::Registers;
use crate::capture::procfs::{self, Task};
use crate::capture::{CallRequest, Target, system};
use crate::syscalls::{self, COMPAT};
use rustc_hash::FxHashMap;
use std::time::Duration;

/// How often to look whether the recorder is still there, in nanoseconds.
const WATCH_INTERVAL: u64 = 50_000_000;

pub struct Job {
    pub calls: Option<CallRequest>,
    /// Samples a second, which may be zero. With it, the tracer also tells of tasks, mappings and times.
    pub frequency: Option<u64>,
}

impl Job {
    /// A filter cannot be taken off again, so a running process never gets one.
    pub fn wants_filter(&self, target: &Target) -> bool {
        matches!(target, Target::Launched(_)) && self.calls.as_ref().is_some_and(|calls| calls.only.is_some())
    }
}

#[derive(Default)]
pub struct Thread {
    pub pid: u32,
    pub call: Option<OpenCall>,
    /// Stopped by job control.
    pub is_listening: bool,
    /// We have asked it to stop for a sample.
    pub is_interrupted: bool,
    pub has_ended: bool,
    pub account: Account,
}

pub struct Tracer {
    pub link: Link,
    pub calls: Option<Calls>,
    pub pace: Option<Pace>,
    pub threads: FxHashMap<u32, Thread>,
    pub processes: FxHashMap<u32, Process>,
    /// The target is our own child, which has not called `exec` yet.
    pub is_dormant: bool,
    pub stack: Vec<u8>,
}

impl Tracer {
    pub fn new(job: Job, target: &Target, link: Link) -> Self {
        let calls =
            job.calls.as_ref().map(|request| Calls::new(request, job.wants_filter(target), job.frequency.is_some()));
        let (threads, processes, stack) = Default::default();
        let is_dormant = matches!(target, Target::Launched(_));
        Self { link, calls, pace: job.frequency.map(Pace::new), threads, processes, is_dormant, stack }
    }

    /// No perf events watch the target.
    pub fn is_alone(&self) -> bool {
        self.pace.is_some()
    }

    pub fn run(mut self, tasks: &[Task], origin: u64) {
        tasks.iter().for_each(|task| self.found(task, origin));
        // The recorder does not drain until its child has called `exec`, so we must not wait for it before that.
        if !self.is_dormant {
            self.link.let_recorder_catch_up();
        }
        let (mut stops, mut watched_at) = (Vec::new(), origin);
        while !self.link.recorder_left() {
            // All stops are taken before any is handled, so that one quick thread cannot starve the others.
            let has_tracees = collect(&mut stops);
            stops.drain(..).for_each(|(tid, status)| self.handle(tid, status));
            let patience = self.sample_if_due().min(WATCH_INTERVAL);
            if !has_tracees || kernel::sleep(Duration::from_nanos(patience)) {
                break;
            }
            if system::now() - watched_at >= WATCH_INTERVAL {
                self.link.flush();
                self.link.listen();
                watched_at = system::now();
            }
        }
        self.await_interrupted();
        self.settle_all();
        self.link.close();
        if self.calls.as_ref().is_some_and(|calls| calls.is_filtered) {
            drop(self);
            keep();
        }
    }

    /// A thread that we leave on its way to our stop could get an EINTR from it.
    fn await_interrupted(&mut self) {
        let (mut stops, deadline) = (Vec::new(), system::now() + WATCH_INTERVAL);
        while self.threads.values().any(|thread| thread.is_interrupted) && system::now() < deadline {
            kernel::sleep(Duration::from_millis(1));
            collect(&mut stops);
            stops.drain(..).for_each(|(tid, status)| self.handle(tid, status));
        }
    }

    fn handle(&mut self, tid: u32, status: i32) {
        if !libc::WIFSTOPPED(status) {
            return self.reaped(tid, status);
        }
        // A new task's first stop may come before its parent's.
        self.adopt(tid, None);
        let (signal, event) = (libc::WSTOPSIG(status), status >> 16);
        let Some(thread) = self.threads.get_mut(&tid) else { return pass_on(tid, status) };
        let who = Who { pid: thread.pid, tid };
        let was_listening = std::mem::replace(&mut thread.is_listening, is_job_stop(status));
        let was_interrupted = std::mem::take(&mut thread.is_interrupted);
        if thread.is_listening {
            return kernel::listen(tid);
        }
        thread.account.stops += 1;
        let mut deliver = 0;
        if signal == SYSCALL_STOP || event == libc::PTRACE_EVENT_SECCOMP {
            self.call_stop(who, was_interrupted);
        } else if let Some(registers) = Registers::of(tid) {
            // That request waited until the thread was off its CPU, so this falls between its two switches.
            if !was_listening {
                self.report_held(who);
            }
            match event {
                0 => deliver = self.signalled(who, signal, registers),
                libc::PTRACE_EVENT_STOP if was_listening => {}
                libc::PTRACE_EVENT_STOP => self.interrupted(who, registers, was_interrupted),
                libc::PTRACE_EVENT_EXEC => self.exec(who),
                libc::PTRACE_EVENT_EXIT => self.exiting(who),
                _ => self.adopt(kernel::event_message(tid).unwrap_or(0) as u32, Some(who)),
            }
        }
        let is_in_call = self.threads.get(&tid).is_some_and(|thread| thread.call.is_some());
        self.link.flush();
        kernel::resume(tid, is_in_call || self.calls.as_ref().is_some_and(|calls| !calls.is_filtered), deliver);
    }

    /// Stops inside a call that is shown, such as `fork`'s, must not end what `Enter` said of its waits.
    pub fn report_held(&mut self, who: Who) {
        if !self.is_alone() && !self.is_dormant {
            let is_in_call = self.threads.get(&who.tid).is_some_and(|thread| thread.call.is_some());
            self.link.send(who, Kind::Held, &[is_in_call.into()], &[]);
        }
    }

    fn interrupted(&mut self, who: Who, registers: Registers, for_sample: bool) {
        if registers.interrupted_call().is_some_and(|(call, _)| may_be_repeated(call)) {
            registers.restart_interrupted_call(who.tid);
        }
        if for_sample {
            self.sample(who, &registers);
        }
    }

    /// Returns the signal to deliver.
    fn signalled(&mut self, who: Who, signal: i32, registers: Registers) -> i32 {
        let interrupted = registers.interrupted_call();
        let is_shown = self.calls.is_some() && !self.is_dormant;
        if (is_shown || interrupted.is_some()) && is_ignored(who.tid, signal) {
            // Only a traced thread is woken by it. A wait that began again with its full timeout might never end.
            if signal != libc::SIGCONT && interrupted.is_some_and(|(call, arguments)| has_no_timeout(call, arguments)) {
                registers.restart_interrupted_call(who.tid);
            }
        } else if is_shown {
            let code = kernel::signal_code(who.tid).unwrap_or(0);
            self.link.send(who, Kind::Signal, &[signal as u64, code as u64], &[]);
        }
        signal
    }
}

/// Returns whether any tracee is left.
fn collect(stops: &mut Vec<(u32, i32)>) -> bool {
    loop {
        match kernel::next_stop() {
            Ok(Some(stop)) => stops.push(stop),
            other => return other.is_ok(),
        }
    }
}

fn is_job_stop(status: i32) -> bool {
    status >> 16 == libc::PTRACE_EVENT_STOP && libc::WSTOPSIG(status) != libc::SIGTRAP
}

fn pass_on(tid: u32, status: i32) {
    let signal = libc::WSTOPSIG(status);
    match status >> 16 {
        _ if is_job_stop(status) => kernel::listen(tid),
        0 if signal != SYSCALL_STOP => kernel::resume(tid, false, signal),
        _ => kernel::resume(tid, false, 0),
    }
}

/// Stays until the last filtered task has ended.
fn keep() {
    let mut stops = Vec::new();
    while collect(&mut stops) {
        for (tid, status) in stops.drain(..).filter(|&(_, status)| libc::WIFSTOPPED(status)) {
            if status >> 16 == libc::PTRACE_EVENT_SECCOMP {
                kernel::call_stop(tid).inspect(|stop| _ = super::calls::refuse_if_foreign(tid, stop));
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

/// These fail with EINTR on any stop, before they have done anything.
fn may_be_repeated(call: u32) -> bool {
    let starts = [
        "epoll_",
        "rt_sigtimedwait",
        "sem",
        "io_getevents",
        "io_uring_enter",
        "accept",
        "recv",
        "send",
        "read",
        "write",
    ];
    starts.iter().any(|start| syscalls::name(call).starts_with(start))
}

fn has_no_timeout(call: u32, arguments: [u64; 4]) -> bool {
    call & COMPAT == 0
        && match &*syscalls::name(call) {
            "epoll_wait" | "epoll_pwait" => (arguments[3] as i32) < 0,
            "epoll_pwait2" | "semtimedop" => arguments[3] == 0,
            "rt_sigtimedwait" => arguments[2] == 0,
            name => name == "semop",
        }
}
