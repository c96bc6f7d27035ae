//! Rows from overflow totals: what a probe sums in the kernel when its ring is full.

use super::cause::Cause;
use super::syscalls::PendingSyscalls;
use crate::events::OverflowTotal;
use crate::profile::{Marker, Sample, Slice, Syscall, ThreadId, UNKNOWN_CPU, Wait, WaitReason};
use crate::resolve::output::Output;

fn narrow(count: u64) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}

/// Stores one row, ending at `time`, for all the events in `total`. Their counts and durations are exact, but their
/// stacks are gone, which is counted as a loss.
pub fn add_overflow_total(
    total: &OverflowTotal,
    time: u64,
    thread: ThreadId,
    tid: u32,
    pending: &mut PendingSyscalls,
    output: &mut Output,
) {
    let (stack, cpu) = (Marker::Dropped.stack(), UNKNOWN_CPU);
    match *total {
        OverflowTotal::Cpu { duration } => {
            output.slice(Slice { start: time.saturating_sub(duration), thread, cpu, duration })
        }
        OverflowTotal::Waits { preempted, switches, blocked, runqueue } => {
            output.count_if_dropped(time, stack, switches);
            let reason = if preempted { WaitReason::Preempted } else { WaitReason::Unknown };
            let row = Cause::undescribed(Marker::Dropped, reason).row(thread, time.saturating_sub(blocked + runqueue));
            output.rows.waits.push(Wait { blocked, runqueue, switches: narrow(switches), ..row });
        }
        OverflowTotal::Syscalls { number, calls, errors, duration, switches } => {
            output.count_if_dropped(time, stack, calls);
            pending.end(tid);
            let [calls, errors, switches] = [calls, errors, switches].map(narrow);
            let start = time.saturating_sub(duration);
            let row =
                Syscall { start, thread, stack, number, duration, calls, errors, switches, ..<Syscall>::default() };
            output.rows.syscalls.push(row);
        }
        OverflowTotal::Samples { metric, samples, weight } => {
            output.count_if_dropped(time, stack, samples);
            output.rows.samples.push(Sample { time, thread, cpu, stack, metric: metric.into(), weight });
        }
    }
}
