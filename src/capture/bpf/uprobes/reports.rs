//! Hands on what the uprobes find: allocations and goroutine waits from the ring, and calls from their table in the kernel.

use super::super::layout::{self, Edge, Head, Report, reported};
use super::super::loader::Probes;
use super::super::maps::SharedArray;
use super::go::ReasonTables;
use super::returns::ReturnProber;
use super::source::UprobeSource;
use super::spans::SpanReports;
use crate::capture::Sink;
use crate::events::{Event, EventKind, GoroutineEvent, Greeting, HeapEvent, ReportSink, Reporter, UserStack};
use anyhow::Result;
use aya::maps::{HashMap, MapData};
use rustc_hash::FxHashMap;
use std::sync::atomic::Ordering;

const LOSSES: [(usize, &str); layout::LOSS_COUNT] = [
    (layout::LOST_CALL, "calls were not counted, since the table of callers was full; narrow --calls"),
    (layout::LOST_BLOCK, "uprobes found the buffer full, so heap figures are incomplete; raise --buffer-size"),
    (layout::LOST_HOLD, "a thread that blocks SIGURG loaded libraries, which may lack their uprobes"),
    (layout::LOST_GOROUTINE, "the buffer was full, so goroutine waits are missing or too long; raise --buffer-size"),
    (layout::LOST_SPAN, "spans are missing, since the buffer was full when they began; raise --buffer-size"),
];

/// Makes a reporter of each thread that hits a uprobe, and passes on what it does.
pub struct Reports {
    /// The reporter for each owner, which is the probes' number for a thread and its program.
    by_owner: FxHashMap<u64, Reporter>,
    /// The probes' count of calls for each edge from a caller to a callee.
    edges: HashMap<MapData, Edge, u64>,
    /// Counts only grow, and we report each one's growth. Emptying one could lose what a probe adds meanwhile.
    reported: FxHashMap<(u64, u64, u64), u64>,
    losses: SharedArray<u64>,
    reason_tables: ReasonTables,
    pub spans: SpanReports,
}

fn id_of(stack: UserStack, time: u64, reporters: &mut dyn ReportSink) -> u32 {
    match stack {
        UserStack::Known(known) => known.id,
        _ => reporters.dropped_stack(time),
    }
}

impl Reports {
    pub fn new(probes: &Probes, source: &UprobeSource) -> Result<Self> {
        let (by_owner, reported) = Default::default();
        Ok(Self {
            by_owner,
            reported,
            reason_tables: source.reason_tables.clone(),
            spans: SpanReports::new(
                source.span_sites.clone(),
                ReturnProber::new(source.programs.clone()),
                probes.array("span_losses", layout::span::SPAN_PLACES as usize)?,
            ),
            edges: probes.hash("edges")?,
            losses: probes.array("probe_losses", LOSSES.len())?,
        })
    }

    pub fn add(&mut self, head: &Head, report: &Report, stack: UserStack, sink: &mut dyn Sink) {
        let reporters = sink.reporters();
        if matches!(report.what, reported::PARKED | reported::RESUMED) {
            return self.add_goroutine(head, report, stack, reporters);
        }
        let join = || reporters.join(head.time, head.pid, head.tid, &Greeting { own_code: 0..0, sees_heap: false });
        let reporter = *self.by_owner.entry(report.owner).or_insert_with(join);
        let &Report { address, bytes, count, .. } = report;
        let event = match report.what {
            reported::ALLOCATED => {
                HeapEvent::Allocated { address, bytes, count, stack: id_of(stack, head.time, reporters) }
            }
            reported::COLLECTABLE => HeapEvent::Collectable { bytes, count, stack: id_of(stack, head.time, reporters) },
            reported::FREED => HeapEvent::Freed { address, temporary: false },
            reported::FREED_TEMPORARY => HeapEvent::Freed { address, temporary: true },
            reported::MOVING => HeapEvent::Moving { address },
            reported::MOVED => HeapEvent::Moved,
            reported::KEPT => HeapEvent::Kept,
            _ => return,
        };
        reporters.heap(head.time, reporter, event);
    }

    fn add_goroutine(&self, head: &Head, report: &Report, stack: UserStack, reporters: &mut dyn ReportSink) {
        let table;
        let event = if report.what == reported::PARKED {
            table = self.reason_tables.get(report.bytes).unwrap_or_default();
            let reason = table.get(report.count as usize).map_or("", String::as_str);
            GoroutineEvent::Parked { reason, stack: id_of(stack, head.time, reporters) }
        } else {
            GoroutineEvent::Resumed
        };
        reporters.goroutine(head.time, head.pid, head.tid, report.address, event);
    }

    pub fn checkpoint(&mut self, now: u64, sink: &mut dyn Sink) {
        for (tid, pid) in sink.reporters().live_threads() {
            self.spans.report_losses(now, pid, tid, sink);
        }
        let reporters = sink.reporters();
        for (Edge { owner, return_address, callee }, count) in self.edges.iter().flatten() {
            // An unknown owner's first record is still in the ring, so its counts wait for the next checkpoint.
            let Some(&reporter) = self.by_owner.get(&owner) else { continue };
            let before = self.reported.insert((owner, return_address, callee), count).unwrap_or(0);
            if count > before {
                reporters.calls(now, reporter, return_address, callee + 1, count - before);
            }
        }
        let gone: Vec<_> = self.by_owner.extract_if(|_, reporter| reporters.is_gone(*reporter)).collect();
        gone.into_iter().for_each(|(_, reporter)| reporters.leave(reporter));
        for ((owner, return_address, callee), _) in
            self.reported.extract_if(|key, _| !self.by_owner.contains_key(&key.0))
        {
            let _ = self.edges.remove(&Edge { owner, return_address, callee });
        }
        for (index, reason) in LOSSES {
            if let count @ 1.. = self.losses.word(index).swap(0, Ordering::Relaxed) {
                sink.event(&Event::global(now, EventKind::Lost { count, reason }));
            }
        }
    }
}
