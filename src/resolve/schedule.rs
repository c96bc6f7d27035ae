//! Turns one thread's context switches into slices and waits that add up to its lifetime.

use super::output::Output;
use crate::profile::{Marker, Slice, ThreadId, Wait, WaitReason};

#[derive(Clone, Copy)]
pub enum State {
    /// The thread was there before the recording. Its first event says what it was doing.
    Unknown,
    Running {
        cpu: u32,
    },
    Off {
        reason: WaitReason,
        switches: u32,
    },
    /// The thread has ended, or the source reports no switches.
    Untracked,
}

pub struct Schedule {
    thread: ThreadId,
    state: State,
    since: u64,
    cpu_time: u64,
    pub blocked_time: u64,
}

impl Schedule {
    pub fn new(thread: ThreadId, state: State, since: u64) -> Self {
        Self { thread, state, since, cpu_time: 0, blocked_time: 0 }
    }

    pub fn is_only_found(&self) -> bool {
        matches!(self.state, State::Unknown)
    }

    pub fn cpu_time_if_running_until(&self, time: u64) -> u64 {
        self.cpu_time + time.saturating_sub(self.since)
    }

    /// For sources that measure intervals themselves.
    pub fn add_interval(&mut self, end: u64, cpu_time: u64, blocked_time: u64) {
        self.since = self.since.max(end);
        self.cpu_time += cpu_time;
        self.blocked_time += blocked_time;
    }

    pub fn seen_running(&mut self, cpu: u32) {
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

    pub fn close(&mut self, time: u64, output: &mut Output) {
        self.enter(State::Untracked, time, output);
    }

    fn enter(&mut self, next: State, time: u64, output: &mut Output) {
        let (start, thread) = (self.since, self.thread);
        let duration = time.saturating_sub(start);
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
            let (stack, runqueue) = (Marker::NoStack.stack(), duration - blocked);
            output.rows.waits.push(Wait {
                start,
                thread,
                stack,
                blocked,
                runqueue,
                switches,
                reason,
                ..Wait::default()
            });
        }
    }
}
