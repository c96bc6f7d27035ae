//! Finds the events that a row overlaps. Spans nest, so there can be several.

use crate::profile::ThreadId;
use crate::query::tally::{Tally, Window};

pub struct Finder(Tally<ThreadId, Vec<Placed>>);

/// One event among those of its thread, which are in the order of their starts.
struct Placed {
    time: Window,
    index: usize,
    /// How many events are left to look at if this one ends too early: those up to the last that ends later.
    outer: usize,
}

impl Finder {
    pub fn new(events: impl Iterator<Item = (ThreadId, Window)>) -> Self {
        let mut by_start = Vec::from_iter(events.enumerate());
        by_start.sort_by_key(|(_, (_, time))| time.start);
        let mut threads: Tally<ThreadId, Vec<Placed>> = Tally::default();
        for (index, (thread, time)) in by_start {
            let placed = threads.entry(thread).or_default();
            let mut outer = placed.len();
            while let Some(earlier) = placed[..outer].last().filter(|earlier| earlier.time.end <= time.end) {
                outer = earlier.outer;
            }
            placed.push(Placed { time, index, outer });
        }
        Self(threads)
    }

    pub fn visit(&self, thread: ThreadId, row: Window, mut visit: impl FnMut(usize, Window)) {
        let Some(placed) = self.0.get(&thread) else { return };
        let mut left = placed.partition_point(|event| event.time.start < row.end);
        while let Some(event) = placed[..left].last() {
            if event.time.end > row.start {
                visit(event.index, event.time);
                left -= 1;
            } else {
                left = event.outer;
            }
        }
    }
}
