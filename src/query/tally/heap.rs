//! The pass over heap rows, which finds each process's peak on the way.

use super::sums::{Tally, ThreadStack};
use super::window::Window;
use crate::profile::{Catalog, HeapChange};
use crate::query::amount::add;

/// What one site, a thread and a stack, did to the heap.
#[derive(Clone, Copy, Default)]
pub struct HeapSums {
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
    /// The sums of one row alone, which has no peak.
    pub fn of(&HeapChange { allocations, allocated_bytes, freed_bytes, temporary, .. }: &HeapChange) -> Self {
        Self { allocations, allocated_bytes, freed_bytes, temporary, ..Self::default() }
    }

    /// What was allocated in the window, less what was freed in it.
    pub fn leaked_bytes(&self) -> u64 {
        self.allocated_bytes.saturating_sub(self.freed_bytes)
    }

    /// If the process has had a new peak since this site last changed, notes what the site held then.
    fn catch_up(&mut self, heap: &Heap) {
        if self.peak_number != heap.peak_number {
            (self.peak_bytes, self.peak_number) = (self.live_bytes, heap.peak_number);
        }
    }
}

/// The heap of one process. `peak_number` goes up at each new peak.
#[derive(Clone, Copy, Default)]
struct Heap {
    live_bytes: u64,
    peak_bytes: u64,
    peak_number: u64,
}

/// Sums heap rows, which it must be given in file order.
pub struct HeapCounter<'t> {
    tally: &'t mut Tally<ThreadStack, HeapSums>,
    catalog: &'t Catalog,
    window: Window,
    /// One for each process.
    heaps: Vec<Heap>,
}

impl<'t> HeapCounter<'t> {
    pub fn new(tally: &'t mut Tally<ThreadStack, HeapSums>, catalog: &'t Catalog, window: Window) -> Self {
        Self { tally, catalog, window, heaps: vec![Heap::default(); catalog.processes.len()] }
    }

    #[inline]
    pub fn count(&mut self, row: &HeapChange) {
        if row.time >= self.window.end {
            return;
        }
        let heap = &mut self.heaps[self.catalog[row.thread].process.index()];
        let site = self.tally.entry((row.thread, row.stack)).or_default();
        site.catch_up(heap);
        let before = site.live_bytes;
        site.live_bytes = before.saturating_add(row.allocated_bytes).saturating_sub(row.freed_bytes);
        heap.live_bytes = heap.live_bytes.saturating_sub(before).saturating_add(site.live_bytes);

        let is_inside = row.time >= self.window.start;
        // The heap's size when the window opens is the first candidate for the peak.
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
    }

    /// Brings every site up to its process's last peak. A process that ended before the window has no peak in it.
    pub fn finish(self) {
        for (&(thread, _), site) in self.tally {
            let process = self.catalog[thread].process;
            site.catch_up(&self.heaps[process.index()]);
            if self.catalog[process].end.is_some_and(|end| end < self.window.start) {
                site.peak_bytes = 0;
            }
        }
    }
}
