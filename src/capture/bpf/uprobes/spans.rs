//! The probes of `--spans`: their cookies, and what their records mean.

use super::super::layout::{Head, SpanRecord, span};
use super::super::maps::SharedArray;
use super::links::Point;
use super::returns::ReturnProber;
use crate::capture::Sink;
use crate::capture::span_request::{Probed, SpanSite};
use crate::events::{SpanEvent, SpanStep, UserStack};
use std::sync::{Arc, Mutex};

/// The sites of every file that has been met. A site's number is its place in all of them, one after another.
#[derive(Clone, Default)]
pub struct SiteTable(Arc<Mutex<Vec<Arc<[SpanSite]>>>>);

fn cookie(site: &SpanSite, number: u64, serial: u32) -> u64 {
    let instruction = match site.instruction {
        Probed::Other => 0,
        Probed::Branch(condition) => span::SPAN_IS_CONDITIONAL | u64::from(condition) << span::SPAN_CONDITION_SHIFT,
        Probed::LongJump => span::SPAN_LONG_JUMPS,
    };
    let begins = if site.begins_span() { span::SPAN_BEGINS } else { 0 };
    let leaves = if site.steps.contains(&SpanStep::Leaves) { span::SPAN_LEAVES } else { 0 };
    u64::from(serial) << 32 | instruction | begins | leaves | number
}

impl SiteTable {
    /// The probes for one file, in two parts. The first must be in place before the second, so that no span is seen to
    /// begin whose end is missed. `None` if the table is full.
    pub fn points(&self, sites: &Arc<[SpanSite]>, serial: u32) -> Option<[Vec<Point>; 2]> {
        if sites.is_empty() {
            return Some(Default::default());
        }
        let mut files = self.0.lock().ok()?;
        let index = files.iter().position(|file| Arc::ptr_eq(file, sites)).unwrap_or(files.len());
        let first = files[..index].iter().map(|file| file.len() as u64).sum::<u64>();
        if first + sites.len() as u64 > span::MOST_SPAN_SITES {
            return None;
        }
        if index == files.len() {
            files.push(sites.clone());
        }
        Some([false, true].map(|begins| {
            let part = sites.iter().zip(first..).filter(|(site, _)| site.begins_span() == begins);
            part.map(|(site, number)| Point {
                offset: site.offset,
                cookie: cookie(site, number, serial),
                semaphore: site.semaphore,
            })
            .collect()
        }))
    }
}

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
            let files = self.table.0.lock().ok()?;
            let new = files.iter().flat_map(|file| file.iter()).skip(self.steps.len());
            self.steps.extend(new.map(|site| site.steps[..].into()));
        }
        let (steps, has) = (&self.steps.get(record.site as usize)?[..], |flag| record.flags & flag != 0);
        let event = SpanEvent {
            steps: if has(span::SPAN_STAYS) { steps.strip_suffix(&[SpanStep::Leaves])? } else { steps },
            sp: record.sp,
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
