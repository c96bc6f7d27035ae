//! Where the path ends, and where it goes on at the start of a thread.

use crate::profile::{Catalog, RunId, Slice, ThreadId};
use crate::query::{Query, Result};
use rustc_hash::FxHashMap;

impl Query<'_> {
    /// For each run, the thread and the time to walk back from.
    pub(super) fn path_ends(&self) -> Result<Vec<(ThreadId, u64)>> {
        let catalog = self.catalog;
        let mut last_ran = vec![0; catalog.threads.len()];
        self.scan(|slice: &Slice| last_ran[slice.thread.index()] = slice.start.saturating_add(slice.duration))?;
        let is_chosen = self.filter.picks_tasks();
        let runs = catalog.runs.iter().enumerate().filter(|(_, run)| run.recorded.switches);
        let ends = runs.filter_map(|(id, run)| {
            let owner = |thread: ThreadId| &catalog[catalog[thread].process];
            let threads = (0..catalog.threads.len()).map(ThreadId::from).filter(|&thread| {
                owner(thread).run == RunId::from(id) && !owner(thread).placeholder && self.keeps_thread(thread)
            });
            let root = owner(threads.clone().next()?).pid;
            let of_root = threads.clone().filter(|&thread| owner(thread).pid == root);
            // A root that was still waiting at the end has no waker to follow.
            let has_ended = of_root.clone().all(|thread| catalog[thread].end.is_some());
            let last = |&thread: &ThreadId| catalog[thread].end.unwrap_or(last_ran[thread.index()]);
            let thread = match !is_chosen && !run.command.is_empty() && has_ended {
                true => of_root.max_by_key(last)?,
                false => threads.max_by_key(last)?,
            };
            Some((thread, catalog[thread].end.filter(|_| is_chosen).unwrap_or(run.duration)))
        });
        Ok(ends.collect())
    }
}

/// For each thread, the one that started it. Tids are reused, so that is the latest holder of the creator's.
pub(super) fn creators(catalog: &Catalog) -> Vec<Option<ThreadId>> {
    let mut by_start: Vec<ThreadId> = (0..catalog.threads.len()).map(ThreadId::from).collect();
    by_start.sort_by_key(|&id| catalog[id].start);
    let mut holders = FxHashMap::default();
    let mut creators = vec![None; by_start.len()];
    for id in by_start {
        let (thread, run) = (&catalog[id], catalog[catalog[id].process].run);
        creators[id.index()] = thread.creator_tid.and_then(|tid| holders.get(&(run, tid)).copied());
        holders.insert((run, thread.tid), id);
    }
    creators
}
