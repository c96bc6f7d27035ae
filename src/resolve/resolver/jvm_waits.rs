//! Shows the events of a recording that has a JVM to the part that names its waits.

use super::Resolver;
use crate::events::{Event, EventKind};
use crate::resolve::host::Host;
use crate::resolve::intervals::Cause;
use crate::resolve::jvm_waits::Moment;

impl<H: Host> Resolver<H> {
    fn moment(&self, event: &Event) -> Moment {
        Moment { pid: event.pid, tid: event.tid, time: self.clock.since_origin(event.time) }
    }

    /// Call it when the stack of the wait has just been resolved.
    #[inline(never)]
    pub(super) fn refine_jvm_cause(&mut self, event: &Event, cause: &mut Cause) {
        let moment = self.moment(event);
        self.jvm_waits.begin(moment, cause, &mut self.stacks, &mut self.locations, &mut self.output);
    }

    /// Call it after each event. There were `waits_before` rows of waits before it.
    #[inline(never)]
    pub(super) fn follow_jvm_waits(&mut self, event: &Event, waits_before: usize) {
        let moment = self.moment(event);
        let has_own_stack = match event.kind {
            EventKind::Sample { .. } | EventKind::Leave(_) => true,
            EventKind::Wake(wake) => wake.entry.is_none(),
            _ => false,
        };
        if has_own_stack {
            self.jvm_waits.note_stack(moment, self.locations.jvm.of(self.stacks.last_user_stack()));
        }
        let waits = &mut self.output.rows.waits;
        for last in waits_before..waits.len() {
            self.jvm_waits.end(moment, &mut waits[..=last], &mut self.stacks, &mut self.locations);
        }
    }
}
