//! Makes the samples of each metric add up to what its counter counted.

use crate::profile::Sample;
use rustc_hash::FxHashMap;

#[derive(Clone, Default)]
struct Tally {
    /// The weight of the samples that have left in batches.
    sampled: u64,
    /// For each kind of core, known by its first CPU: the pending samples before this index have been scaled.
    scaled_up_to: FxHashMap<Option<u32>, usize>,
    /// The time for which it wanted a hardware counter, and for which it had one.
    coverage: Option<(u64, u64)>,
}

/// A tally for each metric that the source declared. `pending` is always the samples of the batch in the making.
pub struct Counters(Vec<Tally>);

impl Counters {
    pub fn new(metrics: usize) -> Self {
        Self(vec![Tally::default(); metrics])
    }

    /// Scales up the metric's samples since it was last scaled, because its counter ran for only part of that time.
    pub fn scale(&mut self, metric: usize, cpus: Option<&[u32]>, factor: f64, pending: &mut [Sample]) {
        let kind = cpus.and_then(|cpus| cpus.first().copied());
        let first = self.0[metric].scaled_up_to.insert(kind, pending.len()).unwrap_or(0);
        let is_meant =
            |sample: &Sample| sample.metric.index() == metric && cpus.is_none_or(|cpus| cpus.contains(&sample.cpu));
        for sample in pending.iter_mut().skip(first).filter(|sample| is_meant(sample)) {
            sample.weight = (sample.weight as f64 * factor).round() as u64;
        }
    }

    pub fn set_coverage(&mut self, metric: usize, wanted: u64, counted: u64) {
        self.0[metric].coverage = Some((wanted, counted));
    }

    pub fn coverage(&self) -> Vec<(usize, u64, u64)> {
        let of = |(metric, tally): (usize, &Tally)| tally.coverage.map(|(wanted, counted)| (metric, wanted, counted));
        self.0.iter().enumerate().filter_map(of).collect()
    }

    /// The part of the counter's `total` that no sample stands for. Each thread ends partway through a sampling
    /// period, and a full buffer loses whole samples.
    pub fn unsampled(&self, metric: usize, total: u64, pending: &[Sample]) -> u64 {
        let pending = pending.iter().filter(|sample| sample.metric.index() == metric);
        total.saturating_sub(self.0[metric].sampled + pending.map(|sample| sample.weight).sum::<u64>())
    }

    /// Counts the pending samples as they leave in a batch.
    pub fn end_batch(&mut self, pending: &[Sample]) {
        for sample in pending {
            let tally = &mut self.0[sample.metric.index()];
            tally.sampled = tally.sampled.saturating_add(sample.weight);
        }
        self.0.iter_mut().for_each(|tally| tally.scaled_up_to.clear());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_is_scaled_once_and_by_the_factor_of_its_kind_of_core() {
        let sample = |metric: usize, cpu| Sample { metric: metric.into(), cpu, weight: 10, ..Sample::default() };
        let (mut counters, mut pending) = (Counters::new(2), vec![sample(0, 0), sample(1, 1), sample(1, 4)]);
        counters.scale(1, Some(&[0, 1]), 2.0, &mut pending);
        counters.scale(1, Some(&[4, 5]), 3.0, &mut pending);
        pending.push(sample(1, 0));
        counters.scale(1, Some(&[0, 1]), 5.0, &mut pending);
        assert_eq!(Vec::from_iter(pending.iter().map(|sample| sample.weight)), [10, 20, 30, 50]);
    }
}
