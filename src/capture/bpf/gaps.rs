//! Tells the probes which parts of a thread's stack are not worth copying: the insides of very large frames.

use super::layout::{self, GAP_OWNERS, Gap, Gaps, MAX_GAPS};
use super::maps::SharedArray;
use crate::events::Unwound;

/// Other frames may reuse a gap while its stale guard stays in place, which cuts their stacks until we notice.
/// So frames of a usual size are always copied.
const SMALLEST_GAP: u64 = 128 << 10;
/// A frame's saved registers lie at its top, and a later walk may need some that this one did not.
const MARGIN: u64 = 512;

#[derive(Clone, Copy, Default)]
struct Holder {
    owner: u64,
    /// A walk needed a word in one of its gaps, so its large frames must vary in size.
    is_banned: bool,
}

pub struct StackGaps {
    table: SharedArray<Gaps>,
    holders: [Holder; GAP_OWNERS],
}

impl StackGaps {
    pub fn new(table: SharedArray<Gaps>) -> Self {
        Self { table, holders: [Holder::default(); GAP_OWNERS] }
    }

    /// `had_holes` says that the copy was not all of one piece.
    pub fn learn(&mut self, owner: u64, sp: u64, unwound: &Unwound, had_holes: bool) {
        let index = layout::place(owner, GAP_OWNERS);
        let holder = &mut self.holders[index];
        let mut entry: Gaps = layout::zeroed();
        if holder.owner == owner && (holder.is_banned || (had_holes && unwound.lacked_memory)) {
            holder.is_banned = true;
            return self.table.set(index, &entry);
        }
        let lower_ends = [sp].into_iter().chain(unwound.words.iter().map(|word| word.0));
        let large =
            lower_ends.zip(unwound.words).filter(|(below, above)| above.0.saturating_sub(*below) >= SMALLEST_GAP);
        let gap = |(below, &(above, guard)): (u64, &(u64, u64))| Gap {
            start: below + MARGIN,
            end: above - MARGIN,
            guard_address: above,
            guard,
        };
        let mut gaps: Vec<_> = large.map(gap).collect();
        if !gaps.is_empty() && unwound.stack.is_whole {
            gaps.sort_by_key(|gap| std::cmp::Reverse(gap.end - gap.start));
            gaps.truncate(MAX_GAPS);
            gaps.sort_by_key(|gap| gap.start);
            entry.owner = owner;
            entry.gaps[..gaps.len()].copy_from_slice(&gaps);
            *holder = Holder { owner, is_banned: false };
            self.table.set(index, &entry);
        }
    }
}
