//! Hands on the records of the probes of `--spans`.

use super::super::layout::{Head, SpanRecord, span};
use super::super::maps::SharedArray;
use super::returns::ReturnProber;
use super::span_sites::SiteTable;
use crate::capture::{HOST, Sink};
use crate::events::{SpanEvent, SpanStep, UserStack};

/// Turns records into events.
pub struct SpanReports {
    table: SiteTable,
    /// Our copy of the table, which spares each record the lock.
    steps: Vec<Box<[SpanStep]>>,
    returns: ReturnProber,
    losses: SharedArray<u64>,
}

impl SpanReports {
    pub fn new(table: SiteTable, returns: ReturnProber, losses: SharedArray<u64>) -> Self {
        Self { table, steps: Vec::new(), returns, losses }
    }

    /// A thread's next record tells of those that were lost, but it may send no other.
    pub fn report_losses(&self, time: u64, pid: u32, tid: u32, sink: &mut dyn Sink) {
        if let losses @ 1.. = self.losses.get((tid % span::SPAN_PLACES) as usize) {
            sink.reporters().span(time, pid, tid, &SpanEvent { losses: losses as u16, ..SpanEvent::default() });
        }
    }

    pub fn add(&mut self, head: &Head, record: &SpanRecord, stack: UserStack, sink: &mut dyn Sink) -> Option<()> {
        if record.site as usize >= self.steps.len() {
            self.steps.extend(self.table.steps_from(self.steps.len()));
        }
        let (steps, has) = (&self.steps.get(record.site as usize)?[..], |flag| record.flags & flag != 0);
        let event = SpanEvent {
            steps: if has(span::SPAN_STAYS) { steps.strip_suffix(&[SpanStep::Leaves])? } else { steps },
            sp: record.sp,
            has_link_register: HOST.frames.link_register.is_some(),
            is_on_own_stack: has(span::SPAN_ON_OWN_STACK),
            is_return_probed: has(span::SPAN_RETURN_IS_PROBED),
            losses: record.losses,
            stack,
        };
        if sink.reporters().span(head.time, head.pid, head.tid, &event) {
            self.returns.ask(head.pid, record.return_address);
        }
        Some(())
    }
}
