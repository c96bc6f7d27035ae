//! Where the path ends, and where it goes on at the start of a thread.

use crate::profile::{Catalog, RunId, Slice, ThreadId};
use crate::query::{Query, Result};
use rustc_hash::FxHashMap;

/// For each run, the thread and the time to walk back from.
pub fn path_ends(query: &Query) -> Result<Vec<(ThreadId, u64)>> {
    let catalog = query.catalog;
    let mut last_ran = vec![0; catalog.threads.len()];
    query.tallies.scan(|slice: &Slice| last_ran[slice.thread.index()] = slice.start.saturating_add(slice.duration))?;
    let runs = catalog.runs.iter().enumerate().filter(|(_, run)| run.recorded.switches);
    Ok(runs.filter_map(|(id, _)| end_of_run(query, id.into(), &last_ran)).collect())
}

/// The path ends with the launched command. If there is none, or a filter picks tasks, it ends with the kept thread
/// that was active last. `last_ran` holds the end of each thread's last slice.
fn end_of_run(query: &Query, id: RunId, last_ran: &[u64]) -> Option<(ThreadId, u64)> {
    let (catalog, is_chosen) = (query.catalog, query.filter.picks_tasks());
    let run = &catalog[id];
    let owner = |thread: ThreadId| &catalog[catalog[thread].process];
    let is_kept =
        |&thread: &ThreadId| owner(thread).run == id && !owner(thread).placeholder && query.keeps_thread(thread);
    let threads = (0..catalog.threads.len()).map(ThreadId::from).filter(is_kept);

    let root_pid = owner(threads.clone().next()?).pid;
    let root_threads = threads.clone().filter(|&thread| owner(thread).pid == root_pid);
    // A root that was still waiting at the end has no waker to follow.
    let root_has_ended = root_threads.clone().all(|thread| catalog[thread].end.is_some());
    let last_active = |&thread: &ThreadId| catalog[thread].end.unwrap_or(last_ran[thread.index()]);
    let thread = match !is_chosen && !run.command.is_empty() && root_has_ended {
        true => root_threads.max_by_key(last_active)?,
        false => threads.max_by_key(last_active)?,
    };
    Some((thread, catalog[thread].end.filter(|_| is_chosen).unwrap_or(run.duration)))
}

/// For each thread, the one that started it. Tids are reused, so that is the latest earlier thread with its creator's
/// tid.
pub fn creators(catalog: &Catalog) -> Vec<Option<ThreadId>> {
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
