//! Counts and durations of system calls, by name and by call site.

use crate::profile::{StackId, Syscall};
use crate::query::{Query, Result, SyscallFilter};
use crate::syscalls::{self, errno_of};
use rustc_hash::FxHashMap;
use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

/// The figures of one system call, in all or at one call site. Times are in nanoseconds.
#[derive(Default)]
pub struct SyscallStats {
    pub name: Cow<'static, str>,
    /// The call site. It is empty where all sites are summed.
    pub stack: StackId,
    pub calls: u64,
    pub errors: u64,
    /// The time that all of them took.
    pub total: u64,
    /// How many have a duration of their own. The others are known only from overflow totals.
    pub timed: u64,
    /// `min`, `p99` and `max` cover only the timed ones. 99% of those took no longer than `p99`.
    pub min: Option<u64>,
    pub p99: Option<u64>,
    pub max: Option<u64>,
    /// Each errno with its count, the commonest first.
    pub errnos: Vec<(u32, u64)>,
    /// What one of them acted on, escaped. If any failed, it is one that failed with the commonest error.
    pub example: Option<String>,
}

impl SyscallStats {
    pub fn mean(&self) -> u64 {
        self.total / self.calls.max(1)
    }
}

/// System calls by name, and by name and call site. Each list has the largest total first.
pub struct SyscallSummary {
    pub by_syscall: Vec<SyscallStats>,
    pub by_site: Vec<SyscallStats>,
}

/// One row of the summary while it is being summed.
#[derive(Default)]
struct Group {
    stats: SyscallStats,
    /// A count and an example for each errno, and for success.
    outcomes: BTreeMap<Option<u32>, (u64, Option<String>)>,
    /// The longest hundredth of the durations.
    slowest: BinaryHeap<Reverse<u64>>,
}

impl Group {
    /// The first pass, which takes all figures but the percentile.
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
            // The first one is usually the dynamic loader's and is not typical, so later examples replace it.
            if (example.is_none() || count.is_power_of_two()) && !row.data.is_empty() {
                *example = row.invocation().subject().or(example.take());
            }
        }
    }

    /// The second pass, which keeps the longest hundredth. The shortest of those is the 99th percentile.
    fn rank(&mut self, row: &Syscall) {
        if self.slowest.len() as u64 <= self.stats.timed / 100 {
            self.slowest.push(Reverse(row.duration));
        } else if let Some(mut shortest) = self.slowest.peek_mut().filter(|shortest| shortest.0 < row.duration) {
            shortest.0 = row.duration;
        }
    }

    fn finish(self) -> SyscallStats {
        let mut outcomes = Vec::from_iter(self.outcomes);
        outcomes.sort_by_key(|(errno, (count, _))| (errno.is_none(), Reverse(*count)));
        SyscallStats {
            p99: self.slowest.peek().map(|shortest| shortest.0),
            errnos: outcomes.iter().filter_map(|(errno, (count, _))| Some(((*errno)?, *count))).collect(),
            example: outcomes.into_iter().next().and_then(|(_, (_, example))| example),
            ..self.stats
        }
    }
}

impl SyscallSummary {
    /// Call sites are told apart by their innermost `depth` frames, and named by the first stack that had them.
    pub fn new(query: &Query, filter: &SyscallFilter, depth: usize) -> Result<Self> {
        // An overflow total does not say which of its system calls would pass these filters, so they leave it out.
        let is_selective = filter.failures_only || filter.longer_than.is_some();
        let keep = |row: &Syscall| {
            let is_kept = filter.keeps(row) && query.window.touches(row.start, row.duration);
            query
                .select(row.thread, row.stack, Some(row.number))
                .filter(|_| is_kept && !(is_selective && row.is_total()))
        };
        let (mut groups, mut indexes, mut places) = (Vec::<Group>::new(), FxHashMap::default(), FxHashMap::default());
        query.tallies.scan(|row: &Syscall| {
            let Some(stack) = keep(row) else { return };
            let place = places.entry((row.number, stack)).or_insert_with(|| {
                [StackId::EMPTY, stack].map(|stack| {
                    let (name, catalog) = (syscalls::name(row.number), query.catalog);
                    // By line and not by address, since a compiler may copy one call to several places.
                    let symbols = catalog.frames_of(stack).flat_map(|frame| catalog[frame].symbols.iter().rev());
                    let site: Vec<_> = symbols.take(depth.max(1)).collect();
                    *indexes.entry((name.clone(), site)).or_insert_with(|| {
                        groups.push(Group {
                            stats: SyscallStats { name, stack, ..Default::default() },
                            ..Default::default()
                        });
                        groups.len() - 1
                    })
                })
            });
            place.iter().for_each(|&index| groups[index].count(row));
        })?;
        // The percentile needs a second pass, since only now is it known how many durations make a hundredth.
        query.tallies.scan(|row: &Syscall| {
            let place = keep(row).filter(|_| !row.is_total()).and_then(|stack| places.get(&(row.number, stack)));
            place.into_iter().flatten().for_each(|&index| groups[index].rank(row));
        })?;
        let mut all: Vec<_> = groups.into_iter().map(Group::finish).collect();
        all.sort_by_key(|stats| Reverse(stats.total));
        let (by_syscall, by_site) = all.into_iter().partition(|stats| stats.stack == StackId::EMPTY);
        Ok(SyscallSummary { by_syscall, by_site })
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
