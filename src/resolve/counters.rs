//! Makes the samples of each metric add up to what its counter counted.

use crate::profile::Sample;

#[derive(Clone, Copy, Default)]
struct Tally {
    /// The weight of the samples that have left in batches.
    sampled: u64,
    /// The pending samples before this index have been scaled.
    scaled_up_to: usize,
}

/// A tally for each metric that the source declared. `pending` is always the samples of the batch in the making.
pub struct Counters(Vec<Tally>);

impl Counters {
    pub fn new(metrics: usize) -> Self {
        Self(vec![Tally::default(); metrics])
    }

    /// Scales up the metric's samples since it was last scaled, because its counter ran for only part of that time.
    pub fn scale(&mut self, metric: usize, factor: f64, pending: &mut [Sample]) {
        let first = std::mem::replace(&mut self.0[metric].scaled_up_to, pending.len());
        for sample in pending[first..].iter_mut().filter(|sample| sample.metric.index() == metric) {
            sample.weight = (sample.weight as f64 * factor).round() as u64;
        }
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
        self.0.iter_mut().for_each(|tally| tally.scaled_up_to = 0);
    }
}
