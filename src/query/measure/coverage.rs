//! How much of an event was counted, and how much is scaled up.

use crate::profile::Catalog;

/// The share of its time in which a metric had a hardware counter, over the whole of all runs. `None` if it needs none,
/// or the file does not say.
pub fn coverage(catalog: &Catalog, metric: &str) -> Option<f64> {
    let times = catalog.runs.iter().flat_map(|run| &run.counters).filter(|time| time.metric == metric);
    let times = times.map(|time| (time.wanted_ns as f64, time.counted_ns as f64));
    let (wanted, counted) = times.reduce(|sum, time| (sum.0 + time.0, sum.1 + time.1))?;
    Some(if counted < wanted { counted / wanted } else { 1.0 })
}
