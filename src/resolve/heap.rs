//! One process's live blocks, and the rows that say how its heap changed.
//!
//! Changes are summed by site over a short period, so the file grows with time and not with allocations. Each period
//! is cut at its highest point, which keeps the peak and its make-up exact.

use crate::profile::{HeapChange, StackId, ThreadId};
use rustc_hash::FxHashMap;

/// In nanoseconds.
const PERIOD: u64 = 20_000_000;

#[derive(Clone, Copy)]
pub struct Block {
    site: u32,
    count: u32,
    bytes: u64,
}

#[derive(Default)]
struct Site {
    /// Since the period began, up to its highest point and after it.
    before_peak: HeapChange,
    after_peak: HeapChange,
    /// The highest point that the two are split at. A site catches up only when it is next looked at.
    peak_number: u64,
    is_changed: bool,
}

impl Site {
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

fn blank(row: &HeapChange) -> HeapChange {
    HeapChange { thread: row.thread, stack: row.stack, ..HeapChange::default() }
}

#[derive(Default)]
pub struct Heap {
    blocks: FxHashMap<u64, Block>,
    site_ids: FxHashMap<(ThreadId, StackId), u32>,
    sites: Vec<Site>,
    changed: Vec<u32>,
    size: u64,
    /// Of this period.
    peak: u64,
    peak_number: u64,
    peak_time: u64,
    period_start: u64,
    time: u64,
}

impl Heap {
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

    #[inline]
    fn change(&mut self, id: u32) -> &mut HeapChange {
        let site = &mut self.sites[id as usize];
        site.catch_up(self.peak_number);
        if !std::mem::replace(&mut site.is_changed, true) {
            self.changed.push(id);
        }
        &mut site.after_peak
    }

    #[inline]
    pub fn allocate(&mut self, address: u64, bytes: u64, count: u32, thread: ThreadId, stack: StackId) {
        let site = *self.site_ids.entry((thread, stack)).or_insert_with(|| {
            let row = HeapChange { thread, stack, ..HeapChange::default() };
            self.sites.push(Site { before_peak: row, after_peak: row, ..Site::default() });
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

    /// `None` for a block that was inherited, not sampled, or allocated before we came.
    #[inline]
    pub fn take(&mut self, address: u64) -> Option<Block> {
        self.blocks.remove(&address)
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

    pub fn flush(&mut self, rows: &mut Vec<HeapChange>) {
        let (mut before, mut after) = (Vec::new(), Vec::new());
        for id in self.changed.drain(..) {
            let site = &mut self.sites[id as usize];
            site.catch_up(self.peak_number);
            before.push(HeapChange { time: self.peak_time, ..site.before_peak });
            after.push(HeapChange { time: self.time, ..site.after_peak });
            (site.before_peak, site.after_peak) = (blank(&site.before_peak), blank(&site.after_peak));
            site.is_changed = false;
        }
        for mut part in [before, after] {
            part.retain(|row| row.allocations + row.frees > 0);
            // With the shrinking sites first, the running sum is never higher than the heap really was.
            part.sort_by_key(|row| row.allocated_bytes > row.freed_bytes);
            rows.append(&mut part);
        }
        (self.peak, self.peak_time) = (self.size, self.time);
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
