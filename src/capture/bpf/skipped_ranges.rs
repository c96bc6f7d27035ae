//! Tells the probes which parts of a thread's stack are not worth copying: the insides of very large frames.

use super::layout::{self, MAX_SKIPPED, SKIP_OWNERS, SkippedRange, SkippedRanges};
use super::maps::SharedArray;
use crate::events::Unwound;

/// The smallest frame whose inside is skipped. Other frames may reuse a skipped range while its stale guard stays in
/// place, which truncates their stacks until we notice. So frames of a usual size are always copied.
const SMALLEST_SKIPPED: u64 = 128 << 10;
/// This much is still copied at each end. A frame's saved registers lie at its top, and a later walk may need some that
/// this one did not.
const MARGIN: u64 = 512;

/// The thread that an entry of the table belongs to.
#[derive(Clone, Copy, Default)]
struct Holder {
    owner: u64,
    /// A walk needed a word in one of its skipped ranges, so its large frames must vary in size. Nothing is skipped for
    /// it again.
    is_banned: bool,
}

/// The probes' table of skipped ranges, which has one entry for each of a few threads.
pub struct RangeSkipper {
    table: SharedArray<SkippedRanges>,
    holders: [Holder; SKIP_OWNERS],
}

impl RangeSkipper {
    pub fn new(table: SharedArray<SkippedRanges>) -> Self {
        Self { table, holders: [Holder::default(); SKIP_OWNERS] }
    }

    /// Finds the large frames of a stack that has just been unwound. `had_holes` says that the copy was not all of one
    /// piece.
    pub fn learn(&mut self, owner: u64, sp: u64, unwound: &Unwound, had_holes: bool) {
        let index = layout::place(owner, SKIP_OWNERS);
        let holder = &mut self.holders[index];
        let mut entry: SkippedRanges = layout::zeroed();
        if holder.owner == owner && (holder.is_banned || (had_holes && unwound.lacked_memory)) {
            holder.is_banned = true;
            return self.table.set(index, &entry);
        }
        let lower_ends = [sp].into_iter().chain(unwound.words.iter().map(|word| word.0));
        let large =
            lower_ends.zip(unwound.words).filter(|(below, above)| above.0.saturating_sub(*below) >= SMALLEST_SKIPPED);
        let range = |(below, &(above, guard)): (u64, &(u64, u64))| SkippedRange {
            start: below + MARGIN,
            end: above - MARGIN,
            guard_address: above,
            guard,
        };
        let mut ranges: Vec<_> = large.map(range).collect();
        if !ranges.is_empty() && unwound.stack.is_whole {
            ranges.sort_by_key(|range| std::cmp::Reverse(range.end - range.start));
            ranges.truncate(MAX_SKIPPED);
            ranges.sort_by_key(|range| range.start);
            entry.owner = owner;
            entry.ranges[..ranges.len()].copy_from_slice(&ranges);
            *holder = Holder { owner, is_banned: false };
            self.table.set(index, &entry);
        }
    }
}
