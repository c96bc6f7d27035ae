//! Counts the samples of an imported file whose rows are sums.

use super::sums::{SampleKey, SampleSums, Tally};
use crate::profile::{Catalog, Metric, Totals};
use rustc_hash::FxHashMap;

/// Corrects the number of samples in each sum. A row of such a file stands for many samples: as many as the file
/// states, or as its sampling period implies. An unknown number counts as none.
pub fn count_summed_samples(catalog: &Catalog, tally: &mut Tally<SampleKey, SampleSums>) {
    // The remainder of each division is carried to the next sum, so that the total stays right. The viewer goes through
    // the sums in the same order, and so rounds alike.
    let mut carried = 0_u64;
    let mut sites = Vec::from_iter(tally);
    let counts = sites.iter().filter_map(|(key, sums)| {
        let sampled = catalog[key.metric].name.strip_prefix(Metric::SAMPLES_PREFIX)?;
        Some(((key.thread, key.stack, sampled), sums.weight))
    });
    let counts: FxHashMap<_, _> = counts.collect();
    sites.sort_unstable_by_key(|(key, _)| (key.stack, key.thread));
    for (key, sums) in sites {
        let (run, name) = (catalog.run_of(key.thread), &catalog[key.metric].name);
        let Some(Totals { sample_counts, .. }) = &run.totals else { continue };
        sums.samples = if sample_counts.contains(name) {
            sums.weight
        } else if sample_counts.iter().any(|count| count.strip_prefix(Metric::SAMPLES_PREFIX) == Some(name)) {
            counts.get(&(key.thread, key.stack, name.as_str())).copied().unwrap_or(0)
        } else if name == Metric::CPU && run.cpu_period > 0 {
            let weight = sums.weight.saturating_add(carried);
            carried = weight % run.cpu_period;
            weight / run.cpu_period
        } else {
            0
        };
    }
}
