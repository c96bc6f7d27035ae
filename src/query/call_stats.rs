//! Counts and durations of system calls, by call and by call site.

use super::{CallFilter, Query, Result};
use crate::profile::{StackId, Syscall};
use crate::syscalls::{self, errno_of};
use rustc_hash::FxHashMap;
use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

#[derive(Default)]
pub struct CallStats {
    pub name: Cow<'static, str>,
    /// Empty in the list by call.
    pub stack: StackId,
    pub calls: u64,
    pub errors: u64,
    pub total: u64,
    /// The calls whose own durations are known. The others are in totals that a full buffer left.
    pub timed: u64,
    /// These three are of the timed calls. 99% of them took no longer than `p99`.
    pub min: Option<u64>,
    pub p99: Option<u64>,
    pub max: Option<u64>,
    /// The commonest first.
    pub errnos: Vec<(u32, u64)>,
    /// What one of the calls was about, escaped. It is one that failed with the commonest error, if any did.
    pub example: Option<String>,
}

impl CallStats {
    pub fn mean(&self) -> u64 {
        self.total / self.calls.max(1)
    }
}

/// Each list has the largest total first.
pub struct CallSummary {
    pub by_call: Vec<CallStats>,
    pub by_site: Vec<CallStats>,
}

#[derive(Default)]
struct Group {
    stats: CallStats,
    /// A count and an example for each errno, and for success.
    outcomes: BTreeMap<Option<u32>, (u64, Option<String>)>,
    /// The longest hundredth of the durations.
    slowest: BinaryHeap<Reverse<u64>>,
}

impl Group {
    fn count(&mut self, row: &Syscall) {
        let stats = &mut self.stats;
        stats.calls += u64::from(row.calls);
        stats.errors += u64::from(row.errors);
        stats.total = stats.total.saturating_add(row.duration);
        if !row.is_total() {
            stats.timed += 1;
            stats.min = Some(stats.min.map_or(row.duration, |min| min.min(row.duration)));
            stats.max = stats.max.max(Some(row.duration));
            let (count, example) = self.outcomes.entry(row.result.and_then(errno_of)).or_default();
            *count += 1;
            // The first call is the loader's, which says little of the others.
            if (example.is_none() || count.is_power_of_two()) && !row.data.is_empty() {
                *example = row.invocation().subject().or(example.take());
            }
        }
    }

    fn rank(&mut self, row: &Syscall) {
        if self.slowest.len() as u64 <= self.stats.timed / 100 {
            self.slowest.push(Reverse(row.duration));
        } else if let Some(mut shortest) = self.slowest.peek_mut().filter(|shortest| shortest.0 < row.duration) {
            shortest.0 = row.duration;
        }
    }

    fn finish(self) -> CallStats {
        let mut outcomes = Vec::from_iter(self.outcomes);
        outcomes.sort_by_key(|(errno, (count, _))| (errno.is_none(), Reverse(*count)));
        CallStats {
            p99: self.slowest.peek().map(|shortest| shortest.0),
            errnos: outcomes.iter().filter_map(|(errno, (count, _))| Some(((*errno)?, *count))).collect(),
            example: outcomes.into_iter().next().and_then(|(_, (_, example))| example),
            ..self.stats
        }
    }
}

impl Query<'_> {
    /// Call sites are told apart by their innermost `depth` frames, and named by the first stack that had them.
    pub fn call_summary(&self, filter: &CallFilter, depth: usize) -> Result<CallSummary> {
        // A total does not say which of its calls would pass.
        let is_selective = filter.failures_only || filter.longer_than.is_some();
        let keep = |row: &Syscall| {
            let is_kept = filter.keeps(row) && self.window.touches(row.start, row.duration);
            self.select(row.thread, row.stack, Some(row.number))
                .filter(|_| is_kept && !(is_selective && row.is_total()))
        };
        let (mut groups, mut indexes, mut places) = (Vec::<Group>::new(), FxHashMap::default(), FxHashMap::default());
        self.scan(|row: &Syscall| {
            let Some(stack) = keep(row) else { return };
            let place = places.entry((row.number, stack)).or_insert_with(|| {
                [StackId::EMPTY, stack].map(|stack| {
                    let (name, catalog) = (syscalls::name(row.number), self.catalog);
                    // By line and not by address, since a compiler may copy one call to several places.
                    let symbols = catalog.frames_of(stack).flat_map(|frame| catalog[frame].symbols.iter().rev());
                    let site: Vec<_> = symbols.take(depth.max(1)).collect();
                    *indexes.entry((name.clone(), site)).or_insert_with(|| {
                        groups.push(Group {
                            stats: CallStats { name, stack, ..Default::default() },
                            ..Default::default()
                        });
                        groups.len() - 1
                    })
                })
            });
            place.iter().for_each(|&index| groups[index].count(row));
        })?;
        // The first pass said how many durations make a hundredth.
        self.scan(|row: &Syscall| {
            let place = keep(row).filter(|_| !row.is_total()).and_then(|stack| places.get(&(row.number, stack)));
            place.into_iter().flatten().for_each(|&index| groups[index].rank(row));
        })?;
        let mut all: Vec<_> = groups.into_iter().map(Group::finish).collect();
        all.sort_by_key(|stats| Reverse(stats.total));
        let (by_call, by_site) = all.into_iter().partition(|stats| stats.stack == StackId::EMPTY);
        Ok(CallSummary { by_call, by_site })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_percentile_is_the_nearest_rank_and_leaves_totals_out() {
        for (count, p99) in [(1, 1), (99, 99), (100, 99), (101, 100), (1000, 990)] {
            let row = |duration| Syscall { duration, calls: 1, result: Some(0), ..Syscall::default() };
            let (rows, mut group) = (Vec::from_iter((0..count).map(|n| row(n * 7 % count + 1))), Group::default());
            rows.iter().for_each(|row| group.count(row));
            group.count(&Syscall { duration: 1 << 30, calls: 500, ..Syscall::default() });
            rows.iter().for_each(|row| group.rank(row));
            let stats = group.finish();
            assert_eq!((stats.calls, stats.min, stats.p99, stats.max), (count + 500, Some(1), Some(p99), Some(count)));
        }
    }
}
