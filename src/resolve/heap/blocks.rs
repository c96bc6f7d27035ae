//! One program's heap, and the rows that say how it changed.
//!
//! Changes are summed by site over a short period, so the file grows with time and not with allocations. Each period
//! is divided at its highest point, which keeps the peak and its make-up exact. A site is a thread and a stack.

use super::live_blocks::{Block, LiveBlocks};
use crate::profile::{HeapChange, StackId, ThreadId};
use rustc_hash::FxHashMap;

/// How long changes are summed before they become rows, in nanoseconds.
const PERIOD: u64 = 20_000_000;

struct Site {
    thread: ThreadId,
    stack: StackId,
    /// Its place among the changed sites, or `UNCHANGED`.
    change: u32,
}

const UNCHANGED: u32 = u32::MAX;

/// Few sites change in one period, so only those have room for sums.
struct ChangedSite {
    id: u32,
    /// The site's changes since the period began: up to its highest point, and after that.
    before_peak: HeapChange,
    after_peak: HeapChange,
    /// Which highest point the two are divided at. A growing heap reaches a new one with each allocation, so a site
    /// catches up only when it is next looked at.
    peak_number: u64,
}

impl ChangedSite {
    /// If the heap has reached a new highest point, all of the site's changes so far came before it.
    #[inline]
    fn catch_up(&mut self, peak_number: u64) {
        if std::mem::replace(&mut self.peak_number, peak_number) != peak_number {
            let (sum, more) = (&mut self.before_peak, &self.after_peak);
            sum.allocations += more.allocations;
            sum.allocated_bytes = sum.allocated_bytes.saturating_add(more.allocated_bytes);
            sum.frees += more.frees;
            sum.freed_bytes = sum.freed_bytes.saturating_add(more.freed_bytes);
            sum.temporary += more.temporary;
            self.after_peak = blank(more);
        }
    }
}

/// A row for the same site, with no changes.
fn blank(row: &HeapChange) -> HeapChange {
    HeapChange { thread: row.thread, stack: row.stack, ..HeapChange::default() }
}

/// One program's heap.
#[derive(Default)]
pub struct Heap {
    blocks: LiveBlocks,
    site_ids: FxHashMap<(ThreadId, StackId), u32>,
    sites: Vec<Site>,
    /// The sites that have changed in this period.
    changed: Vec<ChangedSite>,
    /// What each site has taken from a garbage collector in this period. It is no part of the size.
    collectable: FxHashMap<(ThreadId, StackId), HeapChange>,
    size: u64,
    /// The largest size in this period.
    peak: u64,
    peak_number: u64,
    peak_time: u64,
    period_start: u64,
    time: u64,
}

impl Heap {
    /// Moves the clock on for the changes that follow, and ends the period if it is over.
    #[inline]
    pub fn advance(&mut self, time: u64, rows: &mut Vec<HeapChange>) {
        if time > self.time {
            if time - self.period_start >= PERIOD {
                self.flush(rows);
                (self.period_start, self.peak_time) = (time, time);
            }
            self.time = time;
        }
    }

    /// The sums that a site's next change is added to.
    #[inline]
    fn change(&mut self, id: u32) -> &mut HeapChange {
        let site = &mut self.sites[id as usize];
        if site.change == UNCHANGED {
            site.change = self.changed.len() as u32;
            let row = HeapChange { thread: site.thread, stack: site.stack, ..HeapChange::default() };
            self.changed.push(ChangedSite { id, before_peak: row, after_peak: row, peak_number: self.peak_number });
        }
        let changed = &mut self.changed[site.change as usize];
        changed.catch_up(self.peak_number);
        &mut changed.after_peak
    }

    #[inline]
    pub fn allocate(&mut self, address: u64, bytes: u64, count: u32, thread: ThreadId, stack: StackId) {
        let site = *self.site_ids.entry((thread, stack)).or_insert_with(|| {
            self.sites.push(Site { thread, stack, change: UNCHANGED });
            self.sites.len() as u32 - 1
        });
        self.put_back(address, Block { site, count, bytes });
        let change = self.change(site);
        change.allocations += u64::from(count);
        change.allocated_bytes = change.allocated_bytes.saturating_add(bytes);
        self.size = self.size.saturating_add(bytes);
        if self.size > self.peak {
            (self.peak, self.peak_time) = (self.size, self.time);
            self.peak_number += 1;
        }
    }

    pub fn allocate_collectable(&mut self, bytes: u64, count: u32, thread: ThreadId, stack: StackId) {
        let blank = HeapChange { thread, stack, is_collectable: true, ..HeapChange::default() };
        let row = self.collectable.entry((thread, stack)).or_insert(blank);
        row.allocations += u64::from(count);
        row.allocated_bytes = row.allocated_bytes.saturating_add(bytes);
        row.freed_bytes = row.allocated_bytes;
    }

    /// Takes a block out of the table, for `free` or `put_back`. Gives `None` for a block that was inherited, not
    /// sampled, or allocated before we came.
    #[inline]
    pub fn take(&mut self, address: u64) -> Option<Block> {
        self.blocks.remove(address)
    }

    #[inline]
    pub fn put_back(&mut self, address: u64, block: Block) {
        // The address can be in use only if its block was freed by a function that we do not see.
        if let Some(old) = self.blocks.insert(address, block) {
            self.free(old, false);
        }
    }

    #[inline]
    pub fn free(&mut self, block: Block, temporary: bool) {
        let change = self.change(block.site);
        change.frees += u64::from(block.count);
        change.freed_bytes = change.freed_bytes.saturating_add(block.bytes);
        change.temporary += if temporary { block.count.into() } else { 0 };
        self.size = self.size.saturating_sub(block.bytes);
    }

    /// Ends the period, with up to two rows for each changed site: one at the highest point, and one at the end.
    pub fn flush(&mut self, rows: &mut Vec<HeapChange>) {
        let (mut before, mut after) = (Vec::new(), Vec::new());
        for mut site in self.changed.drain(..) {
            site.catch_up(self.peak_number);
            before.push(HeapChange { time: self.peak_time, ..site.before_peak });
            after.push(HeapChange { time: self.time, ..site.after_peak });
            self.sites[site.id as usize].change = UNCHANGED;
        }
        for mut part in [before, after] {
            part.retain(|row| row.allocations + row.frees > 0);
            // With the shrinking sites first, the running sum is never higher than the heap really was.
            part.sort_by_key(|row| row.allocated_bytes > row.freed_bytes);
            rows.append(&mut part);
        }
        rows.extend(self.collectable.drain().map(|(_, row)| HeapChange { time: self.time, ..row }));
        (self.peak, self.peak_time) = (self.size, self.time);
        self.blocks.tidy();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn rows_reach_the_true_peak_with_its_true_make_up(
            steps in prop::collection::vec((0..12u64, 0..4u32, 1..1000u64, 0..PERIOD / 4), 1..200),
        ) {
            let (mut heap, mut rows, mut time) = (Heap::default(), Vec::new(), 0);
            let (mut live, mut held, mut at_peak) = (FxHashMap::default(), [0; 4], [0; 4]);
            let note_peak = |held: [u64; 4], at_peak: &mut [u64; 4]| {
                if held.iter().sum::<u64>() > at_peak.iter().sum() {
                    *at_peak = held;
                }
            };
            for (address, stack, bytes, pause) in steps {
                time += pause;
                heap.advance(time, &mut rows);
                if let Some((stack, bytes)) = live.remove(&address) {
                    held[stack as usize] -= bytes;
                    let block = heap.take(address).unwrap();
                    heap.free(block, false);
                } else {
                    live.insert(address, (stack, bytes));
                    held[stack as usize] += bytes;
                    heap.allocate(address, bytes, 1, ThreadId(0), StackId(stack));
                }
                note_peak(held, &mut at_peak);
            }
            heap.flush(&mut rows);

            let (mut replayed, mut replayed_peak) = ([0; 4], [0; 4]);
            for row in &rows {
                replayed[row.stack.index()] = replayed[row.stack.index()] + row.allocated_bytes - row.freed_bytes;
                note_peak(replayed, &mut replayed_peak);
            }
            prop_assert_eq!((replayed, replayed_peak), (held, at_peak));
            prop_assert!(rows.is_sorted_by_key(|row| row.time));
        }
    }
}
