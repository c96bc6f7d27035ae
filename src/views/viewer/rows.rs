//! The rows of a recording that bear on the query's time window, as tables for the page.

use super::columns::Kind::{Amount, Id, NearId, Time};
use super::columns::{Numbering, SitedRows, Tables};
use crate::profile::{
    CallCount, HeapChange, Interval, IntervalKind, Mark, ResidentShare, Sample, Slice, StackId, Syscall, TextId, Wait,
    Waker,
};
use crate::query::{Query, Result};
use crate::syscalls;
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::borrow::Cow;

/// What the numbers in the rows stand for. In each list of names, 0 is none.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Listed {
    pub syscalls: Vec<Cow<'static, str>>,
    errnos: Vec<Cow<'static, str>>,
    objects: Vec<String>,
    /// Why goroutines waited.
    parks: Vec<String>,
    marks: Vec<(u64, String)>,
    /// For each thread, the end of its last slice, in the window or outside.
    last_ran: Vec<Option<u64>>,
}

struct Encoder<'a> {
    query: &'a Query<'a>,
    nodes: &'a [u32],
    tables: &'a mut Tables,
    syscalls: Numbering<Cow<'static, str>>,
}

/// Adds a table for each kind of row. `nodes` has the page's node for each stack.
pub fn add_all(query: &Query, nodes: &[u32], tables: &mut Tables) -> Result<Listed> {
    let mut encoder = Encoder { query, nodes, tables, syscalls: Numbering::new("".into()) };
    encoder.add_points()?;
    encoder.add_spans()?;
    let (last_ran, objects, errnos) = (encoder.add_slices()?, encoder.add_waits()?, encoder.add_syscalls()?);
    let (parks, mut marks) = (encoder.add_goroutine_waits()?, Vec::new());
    query.profile.for_each(|mark: &Mark| marks.push((mark.time, query.catalog[mark.name].to_string())))?;
    Ok(Listed { syscalls: encoder.syscalls.values, errnos, objects, parks, marks, last_ran })
}

impl Encoder<'_> {
    fn node(&self, stack: StackId) -> u32 {
        self.nodes[stack.index()]
    }

    /// Whether a span of time overlaps the query's window.
    fn touches(&self, start: u64, duration: u64) -> bool {
        let (from, until) = self.query.time_window();
        start < until && start.saturating_add(duration) >= from
    }

    fn add_points(&mut self) -> Result<()> {
        let query = self.query;
        let mut samples = SitedRows::by_site();
        query.for_each_row(|row: &Sample| {
            if self.touches(row.time, 0) {
                samples.push([self.node(row.stack), row.thread.0, row.metric.0], [0, row.time, row.weight]);
            }
        })?;
        let columns = [("site", NearId), ("time", Time), ("weight", Amount)];
        samples.add_to(self.tables, "samples", ["stack", "thread", "metric"], columns);

        let mut calls = SitedRows::default();
        query.for_each_row(|row: &CallCount| {
            if self.touches(row.time, 0) {
                calls.push([self.node(row.stack), row.thread.0], [0, row.time, row.calls]);
            }
        })?;
        calls.add_to(self.tables, "calls", ["stack", "thread"], columns);

        let mut heap = SitedRows::default();
        query.for_each_row(|row: &HeapChange| {
            // Earlier rows say what the heap held when the window opened.
            if self.touches(row.time, u64::MAX) {
                let values = [0, row.time, row.allocations, row.allocated_bytes, row.freed_bytes, row.temporary];
                heap.push([self.node(row.stack), row.thread.0], values);
            }
        })?;
        let [count, allocated, freed, temporary] =
            ["allocations", "allocated", "freed", "temporary"].map(|name| (name, Amount));
        let columns = [("site", Id), ("time", Time), count, allocated, freed, temporary];
        heap.add_to(self.tables, "heap", ["stack", "thread"], columns);

        let mut resident = SitedRows::default();
        query.for_each_row(|row: &ResidentShare| {
            if self.touches(row.time, u64::MAX) {
                resident.push([self.node(row.stack), row.thread.0], [0, row.time, row.bytes]);
            }
        })?;
        let columns = [("site", Id), ("time", Time), ("bytes", Amount)];
        resident.add_to(self.tables, "resident", ["stack", "thread"], columns);
        Ok(())
    }

    fn add_slices(&mut self) -> Result<Vec<Option<u64>>> {
        let (mut slices, mut last_ran) = (SitedRows::default(), vec![None; self.query.catalog.threads.len()]);
        self.query.for_each_row(|row: &Slice| {
            last_ran[row.thread.index()] = Some(row.start.saturating_add(row.duration));
            if self.touches(row.start, row.duration) {
                slices.push([row.thread.0, row.cpu], [0, row.start, row.duration]);
            }
        })?;
        slices.add_to(self.tables, "slices", ["thread", "cpu"], [("site", Id), ("start", Time), ("duration", Amount)]);
        Ok(last_ran)
    }

    fn add_waits(&mut self) -> Result<Vec<String>> {
        let (mut waits, mut objects) = (SitedRows::default(), Numbering::new(TextId::default()));
        let mut calls = FxHashMap::default();
        self.query.for_each_row(|row: &Wait| {
            let row = self.query.rest_of_wait(row);
            // Later waits stay, since the critical path is walked from the end of the run.
            if row.start.saturating_add(row.blocked).saturating_add(row.runqueue) < self.query.time_window().0 {
                return;
            }
            let [kind, waker, waker_stack] = match row.waker {
                Waker::Unknown => [0; 3],
                Waker::Interrupt => [1, 0, 0],
                Waker::Timer => [2, 0, 0],
                Waker::Outside => [3, 0, 0],
                Waker::Thread(thread, stack) => [4, thread.0, self.node(stack)],
            };
            let call =
                row.syscall.map_or(0, |n| *calls.entry(n).or_insert_with(|| self.syscalls.id(syscalls::name(n))));
            let (stack, object) = (self.node(row.stack), objects.id(row.object));
            let key = [stack, row.thread.0, row.reason as u32, object, call, kind, waker, waker_stack];
            waits.push(key, [0, row.start, row.blocked, row.runqueue, row.switches.into()]);
        })?;
        let keys = ["stack", "thread", "reason", "object", "call", "wakerKind", "waker", "wakerStack"];
        let columns = [("site", Id), ("start", Time), ("blocked", Amount), ("runqueue", Amount), ("switches", Amount)];
        waits.add_to(self.tables, "waits", keys, columns);
        Ok(objects.values.iter().map(|&id| self.query.catalog[id].to_string()).collect())
    }

    /// The page gets only each span's own parts, so it needs no case for nesting.
    fn add_spans(&mut self) -> Result<()> {
        let mut rows = SitedRows::default();
        self.query.for_each_span_part(|row, start, duration| {
            if self.touches(start, duration) {
                rows.push([self.node(row.stack), row.thread.0], [0, start, duration]);
            }
        })?;
        rows.add_to(self.tables, "spans", ["stack", "thread"], [("site", Id), ("start", Time), ("duration", Amount)]);
        Ok(())
    }

    fn add_goroutine_waits(&mut self) -> Result<Vec<String>> {
        let (mut rows, mut reasons) = (SitedRows::default(), Numbering::new(TextId::default()));
        self.query.for_each_row(|row: &Interval| {
            if row.kind == IntervalKind::GoroutineWait
                && self.touches(row.start, row.duration)
                && !self.query.leaves_out_interval(row)
            {
                rows.push([self.node(row.stack), row.thread.0, reasons.id(row.object)], [0, row.start, row.duration]);
            }
        })?;
        let columns = [("site", Id), ("start", Time), ("duration", Amount)];
        rows.add_to(self.tables, "goroutines", ["stack", "thread", "park"], columns);
        Ok(reasons.values.iter().map(|&id| self.query.catalog[id].to_string()).collect())
    }

    fn add_syscalls(&mut self) -> Result<Vec<Cow<'static, str>>> {
        let (mut rows, mut errnos, mut calls) = (SitedRows::default(), Numbering::new(0), FxHashMap::default());
        self.query.for_each_row(|row: &Syscall| {
            if self.touches(row.start, row.duration) && !self.query.leaves_out_as_idle(row.thread, row.stack) {
                let call = *calls.entry(row.number).or_insert_with(|| self.syscalls.id(syscalls::name(row.number)));
                let errno = errnos.id(row.result.and_then(syscalls::errno_of).unwrap_or(0));
                let [calls, errors, errno, is_total] =
                    [row.calls, row.errors, errno, row.is_total().into()].map(u64::from);
                let values = [0, row.start, row.duration, calls, errors, errno, is_total];
                rows.push([self.node(row.stack), row.thread.0, call], values);
            }
        })?;
        let [duration, calls, errors] = ["duration", "calls", "errors"].map(|name| (name, Amount));
        let columns = [("site", Id), ("start", Time), duration, calls, errors, ("errno", Id), ("isTotal", Id)];
        rows.add_to(self.tables, "syscalls", ["stack", "thread", "call"], columns);
        Ok(errnos.values.into_iter().map(syscalls::errno_name).collect())
    }
}
