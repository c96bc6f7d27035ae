//! Takes the changes to resident pages, and the readings of resident sizes.

use super::Resolver;
use crate::events::{Charge, Event, PageChange, Paging, RawStack, SizeReading};
use crate::profile::Marker;
use crate::resolve::host::Host;

impl<H: Host> Resolver<H> {
    /// From now on, resident memory is charged to stacks.
    pub fn follow_pages(&mut self) {
        self.memory.follows_pages = true;
    }

    pub(super) fn change_pages(&mut self, event: &Event, change: &PageChange) {
        let time = self.clock.since_origin(event.time);
        let (thread, process) = self.tasks.get(event.pid, event.tid, time);
        if let Paging::Gained { charge: Charge::Own(user) | Charge::Sample(user), .. } = change.paging {
            let raw = RawStack { kernel: &[], user };
            let stack = self.stacks.resolve(&raw, thread.stack_owner(process), &mut self.locations, &mut self.host);
            self.output.count_if_dropped(time, stack, 1);
            thread.paging_stack = Some(stack);
        }
        let site = (thread.id, thread.paging_stack.unwrap_or(Marker::Dropped.stack()));
        self.memory.change(event.pid, time, change, site, &self.tasks);
    }

    /// The pid and one live tid of each process whose size is wanted.
    pub fn processes_to_measure(&self) -> Vec<(u32, u32)> {
        let pids = self.memory.pids().filter(|&pid| !self.gate.is_closed && !self.tasks.awaits_its_command(pid));
        pids.filter_map(|pid| Some((pid, self.tasks.process(pid)?.any_tid()?))).collect()
    }

    /// Every event up to the reading's time must have been handled.
    pub fn take_size(&mut self, reading: &SizeReading) {
        self.memory.read(self.clock.since_origin(reading.time), reading);
    }
}
