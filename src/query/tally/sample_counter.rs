//! Sums samples. A hash table with every stack of every thread misses the cache on each row, so runs of samples that
//! differ only in their stack are first counted in a small array.

use super::sums::{SampleKey, SampleSums, Tally};
use crate::profile::StackId;
use crate::query::amount::add;
use rustc_hash::FxHashMap;

/// Together these bound the arrays to 16 MB. Samples that get no array go straight to the hash table.
const MAX_COUNTS: usize = 8 << 20;
const MAX_ARRAYS: usize = 256;

/// What the samples of one array share: a key with no stack, and the weight of each sample.
type Kind = (SampleKey, u64);

pub struct SampleCounter<'t> {
    tally: &'t mut Tally<SampleKey, SampleSums>,
    stacks: usize,
    /// For each kind, a count for every stack.
    arrays: Vec<Vec<u16>>,
    indexes: FxHashMap<Kind, usize>,
    /// The previous sample's kind and array, which the next sample most likely shares.
    latest: Option<(Kind, Option<usize>)>,
}

impl<'t> SampleCounter<'t> {
    pub fn new(tally: &'t mut Tally<SampleKey, SampleSums>, stacks: usize) -> Self {
        Self { tally, stacks, arrays: Vec::new(), indexes: FxHashMap::default(), latest: None }
    }

    #[inline]
    pub fn count(&mut self, key: SampleKey, weight: u64) {
        let kind = (SampleKey { stack: StackId::EMPTY, ..key }, weight);
        let index = match self.latest {
            Some((latest, index)) if latest == kind => index,
            _ => self.switch_to(kind),
        };
        match index.map(|index| &mut self.arrays[index][key.stack.index()]) {
            Some(count) if *count < u16::MAX => *count += 1,
            _ => add_samples(self.tally, key, weight, 1),
        }
    }

    /// Finds or makes the array of `kind`. `None` if no more arrays are allowed.
    fn switch_to(&mut self, kind: Kind) -> Option<usize> {
        let (mut index, next) = (self.indexes.get(&kind).copied(), self.arrays.len());
        if index.is_none() && next < MAX_ARRAYS && (next + 1) * self.stacks <= MAX_COUNTS {
            self.arrays.push(vec![0; self.stacks]);
            self.indexes.insert(kind, next);
            index = Some(next);
        }
        self.latest = Some((kind, index));
        index
    }

    /// Moves the arrays' counts to the tally.
    pub fn finish(self) {
        self.tally.reserve(self.arrays.iter().flatten().filter(|&&count| count > 0).count());
        for ((key, weight), index) in self.indexes {
            for (stack, &count) in self.arrays[index].iter().enumerate().filter(|&(_, &count)| count > 0) {
                add_samples(self.tally, SampleKey { stack: stack.into(), ..key }, weight, count.into());
            }
        }
    }
}

#[inline]
fn add_samples(tally: &mut Tally<SampleKey, SampleSums>, key: SampleKey, each: u64, samples: u64) {
    let weight = each.saturating_mul(samples);
    // Unlike `entry`, this is inlined, which lets the cache misses of several rows overlap.
    if let Some(sums) = tally.get_mut(&key) {
        add(&mut sums.weight, weight);
        sums.samples += samples;
    } else {
        tally.insert(key, SampleSums { weight, samples });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::{MetricId, ThreadId};

    #[test]
    fn sums_stay_exact_when_a_count_is_full_and_when_no_array_is_left() {
        let key = |stack| SampleKey { thread: ThreadId(0), stack: StackId(stack), metric: MetricId(0), cpu: 0 };
        let mut tally = Tally::default();
        let mut counter = SampleCounter::new(&mut tally, 3);
        (0..70_000).for_each(|_| counter.count(key(1), 5));
        (1..=1000).for_each(|weight| counter.count(key(2), weight));
        counter.finish();
        let sums = |stack| (tally[&key(stack)].weight, tally[&key(stack)].samples);
        assert_eq!((tally.len(), sums(1), sums(2)), (2, (350_000, 70_000), (500_500, 1000)));
    }
}
