//! The size of the heap over time, summed over the processes that were alive.

use crate::profile::HeapChange;
use crate::query::{Query, Result};
use serde::Serialize;

/// The heap during one span of time: its highest size, and its size at the end.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct HeapSpan {
    pub start: u64,
    pub end: u64,
    pub highest_bytes: u64,
    pub final_bytes: u64,
}

/// The heap's size over time, and its peak.
#[derive(Clone, Debug, Serialize)]
pub struct HeapHistory {
    pub peak_bytes: u64,
    pub peak_time: u64,
    /// The most resident memory of the largest process, over the whole run. It is unknown if the recorder attached, or
    /// a filter leaves something out.
    pub peak_rss_bytes: Option<u64>,
    pub rows: Vec<HeapSpan>,
}

impl HeapHistory {
    /// Divides the time window into `spans` equal spans.
    pub fn new(query: &Query, spans: usize) -> Result<Self> {
        let changes = heap_changes(query)?;
        let runs = &query.catalog.runs;
        let end = runs.iter().map(|run| run.duration).max().unwrap_or(0).min(query.window.end);
        let start = query.window.start.min(end);
        let mut changes = changes.into_iter().filter(|change| change.0 < query.window.end).peekable();
        let mut size = 0_u64;
        while let Some((_, change)) = changes.next_if(|change| change.0 < start) {
            size = size.saturating_add_signed(change);
        }
        // The kernel's account lacks processes that nobody waited for, such as all those in a sandbox. So its peak is
        // used only if it covers at least half of the CPU time that was seen.
        let counted =
            runs.iter().filter_map(|run| run.usage).map(|usage| usage.user_ns.saturating_add(usage.system_ns));
        let seen = query.tallies.slices()?.values().copied().fold(0, u64::saturating_add);
        let usage_is_whole = counted.fold(0, u64::saturating_add) >= seen / 2;
        let peak_rss_bytes = runs.iter().filter_map(|run| Some(run.usage?.peak_rss_bytes)).max();
        let peak_rss_bytes = peak_rss_bytes.filter(|_| !query.filter.is_partial() && usage_is_whole);
        let mut history = HeapHistory { peak_bytes: size, peak_time: start, peak_rss_bytes, rows: Vec::new() };
        let edge = |index: usize| start + (u128::from(end - start) * index as u128 / spans as u128) as u64;
        for index in 0..spans {
            let (start, end, mut highest_bytes) = (edge(index), edge(index + 1), size);
            while let Some((time, change)) = changes.next_if(|change| change.0 < end || index + 1 == spans) {
                size = size.saturating_add_signed(change);
                highest_bytes = highest_bytes.max(size);
                if size > history.peak_bytes {
                    (history.peak_bytes, history.peak_time) = (size, time);
                }
            }
            history.rows.push(HeapSpan { start, end, highest_bytes, final_bytes: size });
        }
        Ok(history)
    }
}

/// Each change in size, with its time. They are sorted, since the file keeps time order only within a process. A
/// process's end frees all that it holds.
fn heap_changes(query: &Query) -> Result<Vec<(u64, i64)>> {
    let signed = |bytes: u64| i64::try_from(bytes).unwrap_or(i64::MAX);
    let (mut changes, mut held) = (Vec::<(u64, i64)>::new(), vec![0_i64; query.catalog.processes.len()]);
    query.tallies.scan(|row: &HeapChange| {
        if query.select(row.thread, row.stack, None).is_some() {
            let process = query.catalog[row.thread].process;
            let time = row.time.min(query.catalog[process].end.unwrap_or(u64::MAX));
            let change = signed(row.allocated_bytes) - signed(row.freed_bytes);
            held[process.index()] = held[process.index()].saturating_add(change);
            match changes.last_mut() {
                Some(last) if last.0 == time && (change == 0 || (last.1 < 0) == (change < 0)) => {
                    last.1 = last.1.saturating_add(change)
                }
                _ => changes.push((time, change)),
            }
        }
    })?;
    let ends = query.catalog.processes.iter().zip(held);
    changes.extend(ends.filter_map(|(process, held)| Some((process.end?, held.saturating_neg()))));
    changes.sort_by_key(|change| change.0);
    Ok(changes)
}
