//! Takes the events of `--spans`.

use super::Resolver;
use crate::events::{RawStack, SpanEvent, UserStack};
use crate::profile::StackId;
use crate::resolve::host::Host;
use crate::resolve::spans::{Moment, Spans};

impl<H: Host> Resolver<H> {
    pub(super) fn add_span_event(&mut self, event_time: u64, pid: u32, tid: u32, span: &SpanEvent) -> bool {
        let time = self.clock.since_origin(event_time);
        self.end_epochs(time);
        let (thread, process) = self.tasks.get(pid, tid, time);
        let stack = match span.stack {
            UserStack::None => StackId::default(),
            user => {
                let (stack, owner) = (RawStack { kernel: &[], user }, thread.stack_owner(process));
                self.stacks.resolve(&stack, owner, &mut self.locations, &mut self.host)
            }
        };
        self.spans.add(&Moment { pid, tid, thread: thread.id, time }, span, stack, &mut self.output)
    }

    /// Ends the open spans at `now`. The probes report nothing in a pause, so no span can last through one.
    pub fn cut_spans(&mut self, now: u64) {
        self.spans.cut_all(self.clock.since_origin(now), &mut self.output);
    }

    pub fn spans(&mut self) -> &mut Spans {
        &mut self.spans
    }
}
