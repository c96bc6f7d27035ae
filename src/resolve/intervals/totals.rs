//! Rows from the scheduler's totals: the third of the [models of time](super).

use super::cause::Cause;
use super::schedule::Schedule;
use crate::events::Spent;
use crate::profile::{Marker, Slice, Wait, WaitReason};
use crate::resolve::output::Output;
use std::ops::Range;

/// Lays the totals for one stretch of time end to end: first the waits, then the time on a CPU. `seen_in` describes
/// the wait that the thread was last seen in.
pub fn add_totals(
    spent: &Spent,
    Range { mut start, end }: Range<u64>,
    cpu: u32,
    seen_in: Option<Cause>,
    schedule: &mut Schedule,
    output: &mut Output,
) {
    schedule.add_interval(end, spent.cpu, spent.known_wait + spent.other_waits);
    let thread = schedule.thread();
    let bare = |reason| Cause::undescribed(Marker::NoStack, reason);
    let [began_known, began_others, preemptions] = spent.switches.map(|count| count.try_into().unwrap_or(u32::MAX));
    // The tracer takes its last totals when it gets to leave, which may be well after the recording's end.
    let waits_end = end.saturating_sub(spent.cpu);
    for (cause, blocked, runqueue, switches) in [
        (seen_in.unwrap_or(bare(WaitReason::Unknown)), spent.known_wait, 0, began_known),
        (bare(WaitReason::Unknown), spent.other_waits, 0, began_others),
        (bare(WaitReason::Preempted), 0, spent.runqueue, preemptions),
        (bare(WaitReason::Traced), 0, spent.held, 0),
    ] {
        let room = waits_end.saturating_sub(start);
        let (blocked, runqueue) = (blocked.min(room), runqueue.min(room));
        if blocked + runqueue > 0 || switches > 0 {
            output.rows.waits.push(Wait { blocked, runqueue, switches, ..cause.row(thread, start) });
            start += blocked + runqueue;
        }
    }
    output.slice(Slice { start, thread, cpu, duration: spent.cpu });
}
