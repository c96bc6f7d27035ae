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
        let mut stack = None;
        if let Paging::Gained { kind, charge: charge @ (Charge::Place(user) | Charge::Sample(user)), .. } =
            change.paging
        {
            let taken = user.map(|user| {
                let (raw, owner) = (RawStack { kernel: &[], user }, thread.stack_owner(process));
                self.stacks.resolve(&raw, owner, &mut self.locations, &mut self.host)
            });
            taken.into_iter().for_each(|taken| self.output.count_if_dropped(time, taken, 1));
            let last = match charge {
                Charge::Place(_) => &mut thread.paging_stacks.place,
                Charge::Sample(_) => &mut thread.paging_stacks.samples[kind as usize],
            };
            *last = taken.or(*last);
            stack = *last;
        }
        let site = (thread.id, stack.unwrap_or(Marker::Unsampled.stack()));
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
