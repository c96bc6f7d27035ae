//! Turns measured intervals into rows: slices, waits with their stacks and wakers, and system calls.

use super::kernel_roles::KernelRole;
use super::schedule::Cause;
use super::{Host, Resolver};
use crate::events::{Call, Event, Folded, Leave, Spent, WaitKind, Waited, Wake, WokenBy};
use crate::profile::{Marker, Sample, Slice, Syscall, TextId, UNKNOWN_CPU, Wait, WaitReason, Waker};

/// What is known of the wait that a thread is in. Either part may be left over from an earlier wait whose end was
/// lost, so each has its time.
#[derive(Clone, Copy, Default)]
pub struct OpenWait {
    began: Option<(u64, Cause)>,
    woken: Option<(u64, Waker)>,
}

fn narrow(count: u64) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}

impl<H: Host> Resolver<H> {
    pub(super) fn ran(&mut self, event: &Event, since: u64) {
        let (mut start, end) = (self.since_origin(since), self.since_origin(event.time));
        let (thread, _) = self.tasks.get(event.pid, event.tid, start);
        thread.schedule.add_interval(end, end.saturating_sub(start), 0);
        let (id, born, cpu) = (thread.id, thread.start(), event.cpu);
        match thread.predecessor {
            Some(thread) if start < born => {
                self.output.slice(Slice { start, thread, cpu, duration: born.min(end).saturating_sub(start) });
                start = born;
            }
            None if start < born => self.tasks.backdate(event.pid, event.tid, start),
            _ => {}
        }
        self.output.slice(Slice { start, thread: id, cpu, duration: end.saturating_sub(start) });
    }

    fn cause(&mut self, event: &Event, leave: &Leave) -> Cause {
        let (thread, process) = self.tasks.get(event.pid, event.tid, event.time.saturating_sub(self.origin));
        let stack = self.stacks.resolve(&leave.stack, thread, process, &mut self.locations, &mut self.host);
        let reason = self.wait_reasons.of(leave, self.stacks.kernel_roles());
        let file = leave.file.filter(|_| reason != WaitReason::PageFault);
        let object = file.map_or(TextId::default(), |file| self.output.text(&String::from_utf8_lossy(&file.name)));
        (stack, reason, object, leave.call)
    }

    pub(super) fn leave(&mut self, event: &Event, leave: &Leave) {
        let cause = self.cause(event, leave);
        let (thread, _) = self.tasks.get(event.pid, event.tid, event.time.saturating_sub(self.origin));
        thread.open_wait.began = Some((event.time, cause));
        thread.schedule.describe_wait(cause);
    }

    pub(super) fn held(&mut self, event: &Event, next: Option<&Leave>) {
        let cause = next.map(|leave| self.cause(event, leave));
        self.tasks.get(event.pid, event.tid, event.time.saturating_sub(self.origin)).0.schedule.hold(cause);
    }

    pub(super) fn spent(&mut self, event: &Event, spent: &Spent) {
        let (mut start, end) = (self.since_origin(spent.since), self.since_origin(event.time));
        let (thread, _) = self.tasks.get(event.pid, event.tid, start);
        thread.schedule.add_interval(end, spent.cpu, spent.known_wait + spent.other_waits);
        let bare = |reason| (Marker::NoStack.stack(), reason, TextId::default(), None);
        let known = thread.open_wait.began.map(|(_, cause)| cause);
        let [began_known, began_others, preemptions] = spent.switches.map(narrow);
        let thread = thread.id;
        for ((stack, reason, object, call), blocked, runqueue, switches) in [
            (known.unwrap_or(bare(WaitReason::Unknown)), spent.known_wait, 0, began_known),
            (bare(WaitReason::Unknown), spent.other_waits, 0, began_others),
            (bare(WaitReason::Preempted), 0, spent.runqueue, preemptions),
            (bare(WaitReason::Traced), 0, spent.held, 0),
        ] {
            if blocked + runqueue > 0 || switches > 0 {
                let waker = Waker::Unknown;
                self.output.rows.waits.push(Wait {
                    start,
                    thread,
                    stack,
                    blocked,
                    runqueue,
                    switches,
                    reason,
                    object,
                    waker,
                    call,
                });
                start += blocked + runqueue;
            }
        }
        if spent.cpu > 0 {
            self.output.slice(Slice { start, thread, cpu: event.cpu, duration: spent.cpu });
        }
    }

    pub(super) fn wake(&mut self, event: &Event, wake: &Wake) {
        let time = self.since_origin(event.time);
        let entry = wake.entry.map(|address| self.locations.kernel_frame(address).role);
        let waker = if entry.is_some_and(|role| role != Some(KernelRole::Exception)) {
            Waker::Interrupt
        } else {
            let (thread, process) = self.tasks.get(event.pid, event.tid, time);
            let stack = self.stacks.resolve(&wake.stack, thread, process, &mut self.locations, &mut self.host);
            Waker::Thread(thread.id, stack)
        };
        self.tasks.get(wake.woken_pid, wake.woken_tid, time).0.open_wait.woken = Some((event.time, waker));
    }

    pub(super) fn waited(&mut self, event: &Event, waited: &Waited) {
        let [start, woken, end] = [waited.since, waited.woken, event.time].map(|time| self.since_origin(time));
        let (thread, _) = self.tasks.get(event.pid, event.tid, start);
        // Time that a hypervisor withheld comes just before a switch, whose waker may be known already.
        let is_withheld = waited.kind == WaitKind::Preempted && !waited.switched;
        let open = if is_withheld { OpenWait::default() } else { std::mem::take(&mut thread.open_wait) };
        let missing = if waited.switched { Marker::Dropped } else { Marker::NoStack };
        let (stack, reason, object, call) = match open.began {
            Some((time, cause)) if time == waited.since => cause,
            _ => (missing.stack(), WaitReason::Unknown, TextId::default(), None),
        };
        let reason = match waited.kind {
            WaitKind::Blocked => reason,
            WaitKind::Preempted => WaitReason::Preempted,
            WaitKind::NewThread => WaitReason::Starting,
        };
        let waker = match waited.by {
            WokenBy::Unknown => Waker::Unknown,
            WokenBy::Timer => Waker::Timer,
            WokenBy::Interrupt => Waker::Interrupt,
            WokenBy::Outsider => Waker::Outside,
            // A waker that came just before the switch has an earlier time than the wait.
            WokenBy::Target => match open.woken {
                Some((time, waker)) if time == waited.woken || waited.woken == waited.since => waker,
                _ => Waker::Unknown,
            },
        };
        let (blocked, runqueue) = (woken.saturating_sub(start), end.saturating_sub(woken));
        thread.schedule.add_interval(end, 0, blocked);
        let (thread, switches) = (thread.id, waited.switched.into());
        self.output.count_if_dropped(end, stack, 1);
        self.output.rows.waits.push(Wait {
            start,
            thread,
            stack,
            blocked,
            runqueue,
            switches,
            reason,
            object,
            waker,
            call,
        });
    }

    #[inline]
    pub(super) fn call(&mut self, event: &Event, call: &Call) {
        let (start, end) = (self.since_origin(call.start), self.since_origin(event.time));
        let (thread, process) = self.tasks.get(event.pid, event.tid, start);
        let stack = self.stacks.resolve(&call.stack, thread, process, &mut self.locations, &mut self.host);
        self.output.count_if_dropped(end, stack, 1);
        self.pending.end(event.tid);
        // `execve` returns in another program than the one that called it.
        let caller = thread.predecessor.filter(|_| start < thread.start()).unwrap_or(thread.id);
        self.output.rows.syscalls.push(Syscall {
            start,
            thread: caller,
            stack,
            number: call.number,
            duration: end.saturating_sub(start),
            result: call.result,
            calls: 1,
            errors: call.result.is_some_and(|result| (-4095..0).contains(&result)).into(),
            switches: call.switches.max(thread.schedule.switches_in_call),
            arguments: call.arguments,
            data: call.data.into(),
        });
    }

    pub(super) fn folded(&mut self, event: &Event, total: &Folded) {
        let time = self.since_origin(event.time);
        let (thread, stack) = (self.tasks.get(event.pid, event.tid, time).0.id, Marker::Dropped.stack());
        let (output, cpu) = (&mut self.output, UNKNOWN_CPU);
        match *total {
            Folded::Cpu { duration } => {
                output.slice(Slice { start: time.saturating_sub(duration), thread, cpu, duration })
            }
            Folded::Waits { preempted, switches, blocked, runqueue } => {
                output.count_if_dropped(time, stack, switches);
                let reason = if preempted { WaitReason::Preempted } else { WaitReason::Unknown };
                let (start, switches) = (time.saturating_sub(blocked + runqueue), narrow(switches));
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
            Folded::Calls { number, calls, errors, duration, switches } => {
                output.count_if_dropped(time, stack, calls);
                self.pending.end(event.tid);
                let [calls, errors, switches] = [calls, errors, switches].map(narrow);
                let start = time.saturating_sub(duration);
                let total =
                    Syscall { start, thread, stack, number, duration, calls, errors, switches, ..Syscall::default() };
                output.rows.syscalls.push(total);
            }
            Folded::Samples { metric, samples, weight } => {
                output.count_if_dropped(time, stack, samples);
                output.rows.samples.push(Sample { time, thread, cpu, stack, metric: metric.into(), weight });
            }
        }
    }
}
