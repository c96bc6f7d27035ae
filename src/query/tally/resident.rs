//! The pass over the shares of resident memory, which finds each process's peak on the way.

use super::sums::{Tally, ThreadStack};
use super::window::Window;
use crate::profile::{Catalog, ResidentShare};

/// What one site, a thread and a stack, had resident.
#[derive(Clone, Copy, Default)]
pub struct ResidentSums {
    /// At the end of the window, or of its process.
    pub bytes: u64,
    /// When its process peaked.
    pub peak_bytes: u64,
    /// The peak that `peak_bytes` belongs to. As with the heap, a site catches up when it next changes.
    peak_number: u64,
}

impl ResidentSums {
    fn catch_up(&mut self, size: &Size) {
        if self.peak_number != size.peak_number {
            (self.peak_bytes, self.peak_number) = (self.bytes, size.peak_number);
        }
    }
}

/// The size of one process. `peak_number` goes up at each new peak.
#[derive(Clone, Copy, Default)]
struct Size {
    bytes: u64,
    peak_bytes: u64,
    peak_number: u64,
}

/// Follows the rows, which it must be given in file order.
pub struct ResidentCounter<'t> {
    tally: &'t mut Tally<ThreadStack, ResidentSums>,
    catalog: &'t Catalog,
    window: Window,
    sizes: Vec<Size>,
}

impl<'t> ResidentCounter<'t> {
    pub fn new(tally: &'t mut Tally<ThreadStack, ResidentSums>, catalog: &'t Catalog, window: Window) -> Self {
        Self { tally, catalog, window, sizes: vec![Size::default(); catalog.processes.len()] }
    }

    pub fn count(&mut self, row: &ResidentShare) {
        if row.time >= self.window.end {
            return;
        }
        let size = &mut self.sizes[self.catalog[row.thread].process.index()];
        let site = self.tally.entry((row.thread, row.stack)).or_default();
        site.catch_up(size);
        size.bytes = size.bytes.saturating_sub(site.bytes).saturating_add(row.bytes);
        site.bytes = row.bytes;
        // The size when the window opens is the first candidate for the peak.
        if row.time < self.window.start || size.bytes > size.peak_bytes {
            size.peak_bytes = size.bytes;
            size.peak_number += 1;
        }
    }

    /// A process that ended before the window has nothing in it.
    pub fn finish(self) {
        for (&(thread, _), site) in self.tally {
            let process = self.catalog[thread].process;
            site.catch_up(&self.sizes[process.index()]);
            if self.catalog[process].end.is_some_and(|end| end < self.window.start) {
                *site = ResidentSums::default();
            }
        }
    }
}
