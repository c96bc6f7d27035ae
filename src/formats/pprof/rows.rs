//! Joins the weights of several metrics into the samples of a profile.

use crate::profile::{StackId, ThreadId};
use crate::query::{Amount, Detail, Entry, Weights};

/// What keeps samples apart.
pub type Key = (Option<ThreadId>, StackId, Detail);

/// Where an entry is: the index of its metric, and its index among that metric's entries.
type Place = (u32, u32);

/// Each distinct sample, with its amount in each metric. They are in the order of first use, so that the same recording
/// gives the same bytes.
pub struct Rows<'w> {
    weights: &'w [&'w Weights],
    by_thread: bool,
    /// For each entry, the place of the first one that has its key, and its own place. It is sorted.
    entries: Vec<(Place, Place)>,
}

impl<'w> Rows<'w> {
    pub fn new(weights: &'w [&'w Weights], by_thread: bool, is_kept: impl Fn(ThreadId) -> bool) -> Self {
        let mut entries = Vec::new();
        for (weights, metric) in weights.iter().zip(0..) {
            let kept = weights.entries.iter().zip(0..).filter(|(entry, _)| is_kept(entry.thread));
            entries.extend(kept.map(|(_, index)| ((metric, index), (metric, index))));
        }
        let rows = Self { weights, by_thread, entries: Vec::new() };
        // Sorting finds equal keys in no further memory.
        entries.sort_unstable_by_key(|&(_, place)| {
            let (thread, stack, detail) = rows.key(place);
            (stack, thread, detail.rank(), place)
        });
        for same in entries.chunk_by_mut(|a, b| rows.key(a.1) == rows.key(b.1)) {
            let first = same[0].1;
            same.iter_mut().for_each(|entry| entry.0 = first);
        }
        entries.sort_unstable();
        Self { entries, ..rows }
    }

    pub fn iter(&self) -> impl Iterator<Item = (Key, Vec<Amount>)> {
        self.entries.chunk_by(|a, b| a.0 == b.0).map(|same| {
            let mut amounts = vec![Amount::default(); self.weights.len()];
            same.iter().for_each(|&(_, place)| amounts[place.0 as usize] += self.entry(place).amount);
            (self.key(same[0].0), amounts)
        })
    }

    fn entry(&self, (metric, index): Place) -> &Entry {
        &self.weights[metric as usize].entries[index as usize]
    }

    fn key(&self, place: Place) -> Key {
        let entry = self.entry(place);
        (self.by_thread.then_some(entry.thread), entry.stack, entry.detail)
    }
}
