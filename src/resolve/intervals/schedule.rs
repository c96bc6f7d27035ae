//! Rows from switch records: the first of the [models of time](super).

use super::cause::Cause;
use crate::profile::{Marker, Slice, ThreadId, UNKNOWN_CPU, Wait, WaitReason};
use crate::resolve::output::Output;

/// What a thread is doing, as far as switch records tell.
#[derive(Clone, Copy)]
pub enum State {
    /// The thread was there before the recording. Its first event says what it was doing.
    Unknown,
    Running {
        cpu: u32,
    },
    /// The thread is off its CPU. `switches` is 1 if a switch began this wait and is not yet counted in a row.
    Off {
        reason: WaitReason,
        switches: u32,
    },
    /// The thread has ended, or the source reports no switches.
    Untracked,
}

/// Turns one thread's context switches into slices and waits that add up to its lifetime.
pub struct Schedule {
    thread: ThreadId,
    state: State,
    last_cpu: u32,
    /// The time up to which its intervals are stored, which is when the open one began.
    since: u64,
    cpu_time: u64,
    pub blocked_time: u64,
    /// The description of the wait that the thread is in.
    cause: Option<Cause>,
    /// The description of every wait in the system call that the tracer saw the thread enter.
    syscall_cause: Option<Cause>,
    switches_since_held: u32,
    /// The switches between the last two times that the tracer held the thread: the entry and exit of a system call.
    pub switches_in_syscall: u32,
}

impl Schedule {
    pub fn new(thread: ThreadId, state: State, since: u64) -> Self {
        let (cause, syscall_cause, switches_since_held, switches_in_syscall) = Default::default();
        Self {
            thread,
            state,
            since,
            cpu_time: 0,
            last_cpu: UNKNOWN_CPU,
            blocked_time: 0,
            cause,
            syscall_cause,
            switches_since_held,
            switches_in_syscall,
        }
    }

    pub fn thread(&self) -> ThreadId {
        self.thread
    }

    /// Gives a cause to the wait that the thread is blocked in, unless the tracer has given one.
    pub fn describe_wait(&mut self, cause: Cause) {
        if self.syscall_cause.is_none()
            && matches!(self.state, State::Unknown | State::Off { reason: WaitReason::Unknown, .. })
        {
            self.cause = Some(cause);
        }
    }

    /// The thread is off its CPU because the tracer stopped it. `syscall_cause` describes its waits until the next
    /// stop.
    pub fn hold(&mut self, syscall_cause: Option<Cause>) {
        if let State::Unknown | State::Off { .. } = self.state {
            self.state = State::Off { reason: WaitReason::Traced, switches: 0 };
        }
        self.syscall_cause = syscall_cause;
        self.switches_in_syscall = std::mem::take(&mut self.switches_since_held);
    }

    /// Whether the thread was found when we attached, and has done nothing since.
    pub fn is_only_found(&self) -> bool {
        matches!(self.state, State::Unknown)
    }

    pub fn cpu_time_if_running_until(&self, time: u64) -> u64 {
        self.cpu_time + time.saturating_sub(self.since)
    }

    /// Adds to the thread's sums in the two models of time that have no switch records.
    pub fn add_interval(&mut self, end: u64, cpu_time: u64, blocked_time: u64) {
        self.since = self.since.max(end);
        self.cpu_time += cpu_time;
        self.blocked_time += blocked_time;
    }

    /// A sample or an `exec` shows that the thread is on this CPU.
    pub fn seen_running(&mut self, cpu: u32) {
        self.last_cpu = cpu;
        if let State::Unknown = self.state {
            self.state = State::Running { cpu };
        }
    }

    pub fn switch_out(&mut self, time: u64, cpu: u32, preempted: bool, output: &mut Output) {
        self.seen_running(cpu);
        if let State::Off { .. } = self.state {
            self.forget_until(time);
        }
        let reason = if preempted { WaitReason::Preempted } else { WaitReason::Unknown };
        self.enter(State::Off { reason, switches: 1 }, time, output);
    }

    pub fn switch_in(&mut self, time: u64, cpu: u32, output: &mut Output) {
        if let State::Running { .. } = self.state {
            self.forget_until(time);
        }
        self.enter(State::Running { cpu }, time, output);
    }

    /// The opposite switch was lost, so nobody knows how the time was spent. The loss is counted where it was seen.
    fn forget_until(&mut self, time: u64) {
        self.since = self.since.max(time);
    }

    /// Stores the CPU time so far, so that the file is right even if this is its last batch.
    pub fn checkpoint(&mut self, time: u64, output: &mut Output) {
        if let State::Running { .. } = self.state {
            self.enter(self.state, time, output);
        }
    }

    /// Stores the open interval up to `time`, whatever its kind, and lets it go on.
    pub fn split(&mut self, time: u64, output: &mut Output) {
        let rest = match self.state {
            State::Off { reason, .. } => State::Off { reason, switches: 0 },
            other => other,
        };
        let cause = self.cause;
        self.enter(rest, time, output);
        self.cause = cause;
    }

    /// The time up to which its intervals are stored, and the CPU that it was last seen on.
    pub fn progress(&self) -> (u64, u32) {
        (self.since, self.last_cpu)
    }

    /// Stores the last interval, and ignores all later switches.
    pub fn close(&mut self, time: u64, output: &mut Output) {
        self.enter(State::Untracked, time, output);
    }

    /// Stores the open interval, which ends at `time`, and begins one in the `next` state.
    fn enter(&mut self, next: State, time: u64, output: &mut Output) {
        let (start, thread) = (self.since, self.thread);
        let duration = time.saturating_sub(start);
        let cause = self.cause.take().or(self.syscall_cause);
        let (reason, switches) = match std::mem::replace(&mut self.state, next) {
            State::Untracked => return self.state = State::Untracked,
            State::Running { cpu } => {
                self.since += duration;
                self.cpu_time += duration;
                return output.slice(Slice { start, thread, cpu, duration });
            }
            State::Unknown => (WaitReason::Unknown, 0),
            State::Off { reason, switches } => (reason, switches),
        };
        // Switch records do not say when a blocked thread was woken, so its time on the run queue counts as blocked.
        let blocked = if reason == WaitReason::Unknown { duration } else { 0 };
        self.since += duration;
        self.blocked_time += blocked;
        if duration > 0 || switches > 0 {
            self.switches_since_held = self.switches_since_held.saturating_add(switches);
            let described = cause.filter(|_| reason == WaitReason::Unknown);
            let row = described.unwrap_or(Cause::undescribed(Marker::NoStack, reason)).row(thread, start);
            output.rows.waits.push(Wait { blocked, runqueue: duration - blocked, switches, ..row });
        }
    }
}
