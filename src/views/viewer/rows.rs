//! The rows of a recording that bear on the query's time window, as tables for the page. `waits` and `syscalls` have
//! those two kinds.

use super::columns::Kind::{Amount, NearId, Time};
use super::columns::{Numbering, SitedRows, Sites};
use super::encoder::Encoder;
use crate::profile::{
    CallCount, HeapChange, Interval, IntervalKind, Mark, ResidentShare, ResidentSize, Sample, Slice, TextId,
};
use crate::query::Result;
use serde_json::json;

/// The samples of each thread lie together, and within those the samples of each stack. The page sums them in one sweep.
pub fn add_samples(encoder: &mut Encoder) -> Result<()> {
    let (mut sites, mut rows) = (Sites::default(), Vec::new());
    encoder.query.for_each_row(|row: &Sample| {
        if encoder.touches(row.time, 0) {
            rows.push([sites.id([row.metric.0, row.thread.0, encoder.node(row.stack)]).into(), row.time, row.weight]);
        }
    })?;
    let ranks = sites.add_to(encoder.tables, "samples", ["metric", "thread", "stack"]);
    rows.iter_mut().for_each(|row| row[0] = ranks[row[0] as usize].into());
    rows.sort_unstable();
    encoder.tables.add("samples", [("site", NearId), ("time", Time), ("weight", Amount)], rows);
    Ok(())
}

pub fn add_calls(encoder: &mut Encoder) -> Result<()> {
    let mut calls = SitedRows::new(["stack", "thread"], [("time", Time), ("weight", Amount)]);
    encoder.query.for_each_row(|row: &CallCount| {
        if encoder.touches(row.time, 0) {
            calls.push([encoder.node(row.stack), row.thread.0], [row.time, row.calls]);
        }
    })?;
    calls.add_to(encoder.tables, "calls");
    Ok(())
}

/// Rows from before the window stay, since they say what was held when it opened.
pub fn add_memory(encoder: &mut Encoder) -> Result<()> {
    let query = encoder.query;
    let [count, allocated, freed, temporary] =
        ["allocations", "allocated", "freed", "temporary"].map(|name| (name, Amount));
    let mut heap = SitedRows::new(["stack", "thread"], [("time", Time), count, allocated, freed, temporary]);
    query.for_each_row(|row: &HeapChange| {
        if encoder.touches(row.time, u64::MAX) {
            let values = [row.time, row.allocations, row.allocated_bytes, row.freed_bytes, row.temporary];
            heap.push([encoder.named_node(row.stack), row.thread.0], values);
        }
    })?;
    heap.add_to(encoder.tables, "heap");

    let mut resident = SitedRows::new(["stack", "thread"], [("time", Time), ("bytes", Amount)]);
    query.for_each_row(|row: &ResidentShare| {
        if encoder.touches(row.time, u64::MAX) {
            resident.push([encoder.named_node(row.stack), row.thread.0], [row.time, row.bytes]);
        }
    })?;
    resident.add_to(encoder.tables, "resident");

    let mut sizes = SitedRows::new(["process"], [("time", Time), ("bytes", Amount), ("highest", Amount)]);
    query.for_each_row(|row: &ResidentSize| {
        if encoder.touches(row.time, u64::MAX) {
            sizes.push([query.catalog[row.thread].process.0], [row.time, row.bytes, row.highest_bytes]);
        }
    })?;
    sizes.add_to(encoder.tables, "sizes");
    Ok(())
}

pub fn add_slices(encoder: &mut Encoder) -> Result<()> {
    let mut slices = SitedRows::new(["thread", "cpu"], [("start", Time), ("duration", Amount)]);
    let mut last_ran = vec![None; encoder.query.catalog.threads.len()];
    encoder.query.for_each_row(|row: &Slice| {
        last_ran[row.thread.index()] = Some(row.start.saturating_add(row.duration));
        if encoder.touches(row.start, row.duration) {
            slices.push([row.thread.0, row.cpu], [row.start, row.duration]);
        }
    })?;
    slices.add_to(encoder.tables, "slices");
    encoder.list("lastRan", last_ran);
    Ok(())
}

/// Beside each span, the page gets the parts of it that lie in no span inside it, so that sums need no case for nesting.
pub fn add_spans(encoder: &mut Encoder) -> Result<()> {
    let (query, mut names, mut parts) = (encoder.query, Numbering::<TextId>::default(), Vec::new());
    let mut spans = SitedRows::new(["stack", "thread", "name"], [("start", Time), ("duration", Amount)]);
    query.for_each_span(|row, own| {
        if encoder.touches(row.start, row.duration) {
            let key = [encoder.named_node(row.stack), row.thread.0, names.id(row.object)];
            let span = spans.push(key, [row.start, row.duration]);
            parts.extend(own.map(|(start, duration)| [span, start, duration]));
        }
    })?;
    spans.add_to(encoder.tables, "spans");
    encoder.tables.add("spanParts", [("span", NearId), ("start", Time), ("duration", Amount)], parts);
    encoder.list("spans", names.values.iter().map(|&id| &*query.catalog[id]));
    Ok(())
}

pub fn add_goroutine_waits(encoder: &mut Encoder) -> Result<()> {
    let (query, mut reasons) = (encoder.query, Numbering::<TextId>::default());
    let idle = query.idle_waits()?;
    let mut rows = SitedRows::new(["stack", "thread", "park", "isIdle"], [("start", Time), ("duration", Amount)]);
    query.for_each_row(|row: &Interval| {
        if row.kind == IntervalKind::GoroutineWait && encoder.touches(row.start, row.duration) {
            let key = [encoder.node(row.stack), row.thread.0, reasons.id(row.object), idle.has_interval(row).into()];
            rows.push(key, [row.start, row.duration]);
        }
    })?;
    rows.add_to(encoder.tables, "goroutines");
    encoder.list("parks", reasons.values.iter().map(|&id| &*query.catalog[id]));
    Ok(())
}

pub fn add_marks(encoder: &mut Encoder) -> Result<()> {
    let (query, mut marks) = (encoder.query, Vec::new());
    query.profile.for_each(|mark: &Mark| marks.push(json!([mark.time, &*query.catalog[mark.name]])))?;
    encoder.list("marks", marks);
    Ok(())
}
