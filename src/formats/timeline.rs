//! What the formats with a timeline are written from.

use crate::profile::{Catalog, ProcessId, ThreadId};
use crate::query::{Track, Tracks};

/// The events of each thread in time order, with the names and notes to show beside them.
pub struct Timeline<'a> {
    pub tracks: &'a Tracks,
    /// If set, all other processes are left out.
    pub process: Option<ProcessId>,
    /// A name for each process of the catalog.
    pub labels: &'a [String],
    pub title: &'a str,
    pub notes: &'a [String],
}

impl Timeline<'_> {
    pub fn threads(&self, catalog: &Catalog) -> impl Iterator<Item = (ThreadId, &Track)> {
        let threads = self.tracks.threads.iter().map(|(&id, track)| (id, track));
        threads.filter(|&(id, _)| self.process.is_none_or(|process| process == catalog[id].process))
    }
}
