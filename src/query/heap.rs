//! The pass over heap rows, which finds each process's peak on the way.

use super::amount::add;
use super::tally::{Site, Tally, cached};
use super::{Query, Result};
use crate::profile::HeapChange;

#[derive(Clone, Copy, Default)]
pub(super) struct HeapSums {
    pub allocations: u64,
    pub allocated_bytes: u64,
    freed_bytes: u64,
    pub temporary: u64,
    /// What the site held when its process peaked.
    pub peak_bytes: u64,
    live_bytes: u64,
    /// The peak that `peak_bytes` belongs to. Copying every site at each new peak would take quadratic time, so a
    /// site catches up when it next changes: until then, what it holds is what it held at the peak.
    peak_number: u64,
}

impl HeapSums {
    pub fn leaked_bytes(&self) -> u64 {
        self.allocated_bytes.saturating_sub(self.freed_bytes)
    }

    fn catch_up(&mut self, heap: &Heap) {
        if self.peak_number != heap.peak_number {
            (self.peak_bytes, self.peak_number) = (self.live_bytes, heap.peak_number);
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Heap {
    live_bytes: u64,
    peak_bytes: u64,
    peak_number: u64,
}

impl Query<'_> {
    pub(super) fn heap(&self) -> Result<&Tally<Site, HeapSums>> {
        cached(&self.tallies.heap, |tally| {
            let mut heaps = vec![Heap::default(); self.catalog.processes.len()];
            self.scan(|row: &HeapChange| {
                if row.time >= self.window.end {
                    return;
                }
                let heap = &mut heaps[self.catalog[row.thread].process.index()];
                let site = tally.entry((row.thread, row.stack)).or_default();
                site.catch_up(heap);
                let before = site.live_bytes;
                site.live_bytes = before.saturating_add(row.allocated_bytes).saturating_sub(row.freed_bytes);
                heap.live_bytes = heap.live_bytes.saturating_sub(before).saturating_add(site.live_bytes);

                let is_inside = row.time >= self.window.start;
                // The heap's size when the window opens is the first candidate.
                if !is_inside || heap.live_bytes > heap.peak_bytes {
                    heap.peak_bytes = heap.live_bytes;
                    heap.peak_number += 1;
                }
                if is_inside {
                    add(&mut site.allocations, row.allocations);
                    add(&mut site.allocated_bytes, row.allocated_bytes);
                    add(&mut site.freed_bytes, row.freed_bytes);
                    add(&mut site.temporary, row.temporary);
                }
            })?;
            for (&(thread, _), site) in tally {
                let process = self.catalog[thread].process;
                site.catch_up(&heaps[process.index()]);
                if self.catalog[process].end.is_some_and(|end| end < self.window.start) {
                    site.peak_bytes = 0;
                }
            }
            Ok(())
        })
    }
}
