//! Hands on what the uprobes find: allocations from the ring, and calls from their table in the kernel.

use super::super::layout::{Arc, Head, Report, reported};
use super::super::loader::Probes;
use super::super::maps::SharedArray;
use crate::capture::Sink;
use crate::events::{Event, EventKind, Greeting, HeapEvent, Member, UserStack};
use anyhow::Result;
use aya::maps::{HashMap, MapData};
use rustc_hash::FxHashMap;
use std::sync::atomic::Ordering;

const LOSSES: [&str; 3] = [
    "calls were not counted, since the table of callers was full; narrow --calls",
    "uprobes found the buffer full, so heap figures are incomplete; raise --buffer-size",
    "a thread that blocks SIGURG loaded libraries, which may lack their uprobes",
];

pub struct Reports {
    /// By owner.
    members: FxHashMap<u64, Member>,
    arcs: HashMap<MapData, Arc, u64>,
    /// Counts only grow, and we report each one's growth. Emptying one could lose what a probe adds meanwhile.
    reported: FxHashMap<(u64, u64, u64), u64>,
    losses: SharedArray<u64>,
}

impl Reports {
    pub fn new(probes: &mut Probes) -> Result<Self> {
        let (members, reported) = Default::default();
        Ok(Self {
            members,
            reported,
            arcs: probes.take_hash("arcs")?,
            losses: probes.array("probe_losses", LOSSES.len())?,
        })
    }

    pub fn add(&mut self, head: &Head, report: &Report, stack: UserStack, sink: &mut dyn Sink) {
        let members = sink.members();
        let join = || members.join(head.time, head.pid, head.tid, &Greeting { own_code: 0..0, sees_heap: false });
        let member = *self.members.entry(report.owner).or_insert_with(join);
        let &Report { address, bytes, count, .. } = report;
        let event = match report.what {
            reported::ALLOCATED => {
                let stack = match stack {
                    UserStack::Known(known) => known.id,
                    _ => members.dropped_stack(head.time),
                };
                HeapEvent::Allocated { address, bytes, count, stack }
            }
            reported::FREED => HeapEvent::Freed { address, temporary: false },
            reported::FREED_TEMPORARY => HeapEvent::Freed { address, temporary: true },
            reported::MOVING => HeapEvent::Moving { address },
            reported::MOVED => HeapEvent::Moved,
            reported::KEPT => HeapEvent::Kept,
            _ => return,
        };
        members.heap(head.time, member, event);
    }

    pub fn checkpoint(&mut self, now: u64, sink: &mut dyn Sink) {
        let members = sink.members();
        for (Arc { owner, return_address, callee }, count) in self.arcs.iter().flatten() {
            // Otherwise its greeting is still in the ring.
            let Some(&member) = self.members.get(&owner) else { continue };
            let before = self.reported.insert((owner, return_address, callee), count).unwrap_or(0);
            if count > before {
                members.calls(now, member, return_address, callee + 1, count - before);
            }
        }
        let gone: Vec<_> = self.members.extract_if(|_, member| members.is_gone(*member)).collect();
        gone.into_iter().for_each(|(_, member)| members.leave(member));
        for ((owner, return_address, callee), _) in
            self.reported.extract_if(|key, _| !self.members.contains_key(&key.0))
        {
            let _ = self.arcs.remove(&Arc { owner, return_address, callee });
        }
        for (index, reason) in LOSSES.into_iter().enumerate() {
            if let count @ 1.. = self.losses.word(index).swap(0, Ordering::Relaxed) {
                sink.event(&Event::global(now, EventKind::Lost { count, reason }));
            }
        }
    }
}
