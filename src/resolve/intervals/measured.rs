//! Rows from the intervals that the probes measure: the second of the [models of time](super).

use super::cause::Cause;
use super::schedule::Schedule;
use crate::events::{WaitKind, Waited, WokenBy};
use crate::profile::{Marker, Slice, ThreadId, Wait, WaitReason, Waker};
use crate::resolve::clock::Clock;
use crate::resolve::output::Output;
use std::ops::Range;

/// Stores a time on a CPU. For a thread that has called `exec`, `before_exec` is its earlier entry and the time of the
/// `exec`, and that entry gets the part before it.
#[inline]
pub fn add_run(
    Range { mut start, end }: Range<u64>,
    cpu: u32,
    before_exec: Option<(ThreadId, u64)>,
    schedule: &mut Schedule,
    output: &mut Output,
) {
    schedule.add_interval(end, end.saturating_sub(start), 0);
    if let Some((thread, exec_time)) = before_exec
        && start < exec_time
    {
        output.slice(Slice { start, thread, cpu, duration: exec_time.min(end).saturating_sub(start) });
        start = exec_time;
    }
    output.slice(Slice { start, thread: schedule.thread(), cpu, duration: end.saturating_sub(start) });
}

/// What is known of the wait that a thread is in. Either part may be left over from an earlier wait whose end was
/// lost, so each has the time of its event.
#[derive(Clone, Copy, Default)]
pub struct OpenWait {
    began: Option<(u64, Cause)>,
    woken: Option<(u64, Waker)>,
}

impl OpenWait {
    pub fn begin(&mut self, event_time: u64, cause: Cause) {
        self.began = Some((event_time, cause));
    }

    pub fn wake(&mut self, event_time: u64, waker: Waker) {
        self.woken = Some((event_time, waker));
    }

    /// The cause that the thread's last `Leave` gave.
    pub fn cause(&self) -> Option<Cause> {
        self.began.map(|(_, cause)| cause)
    }

    /// Stores the wait that `waited` measures and that ends at time `end`, with its stack and waker if they came.
    #[inline]
    pub fn end(
        &mut self,
        waited: &Waited,
        thread: ThreadId,
        end: u64,
        clock: Clock,
        schedule: &mut Schedule,
        output: &mut Output,
    ) {
        // Time that a hypervisor withheld is reported just before a real wait, whose waker may be known already and
        // must be kept for it.
        let is_withheld = waited.kind == WaitKind::Preempted && !waited.switched;
        let open = if is_withheld { Self::default() } else { std::mem::take(self) };
        let (cause, waker) = (open.cause_of(waited), open.waker_of(waited));
        let (start, woken) = (clock.since_origin(waited.since), clock.since_origin(waited.woken));
        let (blocked, runqueue) = (woken.saturating_sub(start), end.saturating_sub(woken));
        schedule.add_interval(end, 0, blocked);
        output.count_if_dropped(end, cause.stack, 1);
        let switches = waited.switched.into();
        output.rows.waits.push(Wait { blocked, runqueue, switches, waker, ..cause.row(thread, start) });
    }

    #[inline]
    fn cause_of(&self, waited: &Waited) -> Cause {
        let mut cause = match self.began {
            Some((time, cause)) if time == waited.since => cause,
            // Every switch sends a `Leave`, so this one's found the buffer full.
            _ if waited.switched => Cause::undescribed(Marker::Dropped, WaitReason::Unknown),
            _ => Cause::undescribed(Marker::NoStack, WaitReason::Unknown),
        };
        cause.reason = match waited.kind {
            WaitKind::Blocked => cause.reason,
            WaitKind::Preempted => WaitReason::Preempted,
            WaitKind::NewThread => WaitReason::Starting,
        };
        cause
    }

    #[inline]
    fn waker_of(&self, waited: &Waited) -> Waker {
        match waited.by {
            WokenBy::Unknown => Waker::Unknown,
            WokenBy::Timer => Waker::Timer,
            WokenBy::Interrupt => Waker::Interrupt,
            WokenBy::Outsider => Waker::Outside,
            // A waker that came just before the switch has an earlier time than the wait.
            WokenBy::Target => match self.woken {
                Some((time, waker)) if time == waited.woken || waited.woken == waited.since => waker,
                _ => Waker::Unknown,
            },
        }
    }
}
