//! The resident size of each process over time, and their sum.

use super::heap_history::HeapSpan;
use crate::profile::{ProcessId, ResidentSize};
use crate::query::{Query, Result};

/// One process's sizes in the time window.
pub struct ProcessSizes {
    pub process: ProcessId,
    /// In time order. The first may be its size when the window opened.
    pub sizes: Vec<ResidentSize>,
    pub peak_bytes: u64,
    pub peak_time: u64,
    /// Its last reading. `None` if only its peak is known.
    pub final_bytes: Option<u64>,
}

/// The sum of the sizes over time. A page that several processes share counts for each.
pub struct ResidentHistory {
    pub peak_bytes: u64,
    pub peak_time: u64,
    pub rows: Vec<HeapSpan>,
    /// The processes that were measured, the highest peak first.
    pub processes: Vec<ProcessSizes>,
    /// How many others the filter keeps.
    pub unmeasured: usize,
}

impl ProcessSizes {
    /// `rows` are all that the process has up to the window's end.
    fn new(query: &Query, process: ProcessId, mut rows: Vec<ResidentSize>) -> Option<Self> {
        let (start, end) = query.time_window();
        // The row for an end is missing if recording was off then.
        if let (Some(time), Some(&last)) = (query.catalog[process].end.filter(|&time| time < end), rows.last()) {
            let time = time.max(last.time);
            rows.extend((last.bytes > 0).then_some(ResidentSize { time, bytes: 0, highest_bytes: 0, ..last }));
        }
        let earlier = rows.drain(..rows.partition_point(|row| row.time < start)).next_back();
        let opening = earlier.map(|row| ResidentSize { time: start, highest_bytes: row.bytes, ..row });
        let sizes = Vec::from_iter(opening.into_iter().chain(rows));
        let peak = sizes.iter().rev().max_by_key(|row| row.highest_bytes).filter(|row| row.highest_bytes > 0)?;
        let final_bytes = sizes.iter().map(|row| row.bytes).rfind(|&bytes| bytes > 0);
        Some(Self { process, peak_bytes: peak.highest_bytes, peak_time: peak.time, final_bytes, sizes })
    }
}

impl ResidentHistory {
    /// Divides the time window into `spans` equal spans. Filters on stacks have no effect.
    pub fn new(query: &Query, spans: usize) -> Result<Self> {
        let mut rows = vec![Vec::new(); query.catalog.processes.len()];
        query.tallies.scan(|row: &ResidentSize| {
            if row.time < query.window.end {
                rows[query.catalog[row.thread].process.index()].push(*row);
            }
        })?;
        let kept = query.processes();
        let sizes_of = |id: ProcessId| ProcessSizes::new(query, id, std::mem::take(&mut rows[id.index()]));
        let mut processes = Vec::from_iter(kept.iter().map(|(id, _)| *id).filter_map(sizes_of));
        processes.sort_by_key(|process| std::cmp::Reverse(process.peak_bytes));

        let numbered = processes.iter().enumerate();
        let mut changes =
            Vec::from_iter(numbered.flat_map(|(index, it)| it.sizes.iter().map(move |row| (index, *row))));
        // Of two programs that meet at an `exec`, the old one goes first.
        changes.sort_by_key(|&(index, row)| (row.time, processes[index].process));
        let (mut changes, mut held, mut size) = (changes.into_iter().peekable(), vec![0; processes.len()], 0_u64);
        let end = query.catalog.runs.iter().map(|run| run.duration).max().unwrap_or(0).min(query.window.end);
        let start = query.window.start.min(end);
        let unmeasured = kept.len() - processes.len();
        let mut history = Self { peak_bytes: 0, peak_time: start, rows: Vec::new(), processes, unmeasured };
        let edge = |index: usize| start + (u128::from(end - start) * index as u128 / spans as u128) as u64;
        for span in 0..spans {
            let (start, end, mut highest_bytes) = (edge(span), edge(span + 1), size);
            while let Some((index, row)) = changes.next_if(|(_, row)| row.time < end || span + 1 == spans) {
                let others = size.saturating_sub(std::mem::replace(&mut held[index], row.bytes));
                highest_bytes = highest_bytes.max(others.saturating_add(row.highest_bytes));
                size = others.saturating_add(row.bytes);
                if highest_bytes > history.peak_bytes {
                    (history.peak_bytes, history.peak_time) = (highest_bytes, row.time);
                }
            }
            history.rows.push(HeapSpan { start, end, highest_bytes, final_bytes: size });
        }
        Ok(history)
    }
}
