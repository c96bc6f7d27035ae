//! Where the path ends, and where it goes on at the start of a thread.

use crate::profile::{Catalog, RunId, Slice, ThreadId};
use crate::query::tally::Window;
use crate::query::{Query, Result};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

/// Each thread to walk back from, with the stretch of time to explain, the latest end first. There is one for each run,
/// or one for each slow span if the filter picks spans.
pub fn path_ends(query: &Query) -> Result<Vec<(ThreadId, Window)>> {
    let catalog = query.catalog;
    let mut ends = Vec::new();
    if let Some(tail) = &query.tallies.tail {
        for thread in (0..catalog.threads.len()).map(ThreadId::from).filter(|&thread| query.keeps_thread(thread)) {
            ends.extend(tail.parts(thread, query.window).map(|part| (thread, part)));
        }
    } else {
        // A path through one thread stops where the window does. Walked from later on, it may have left the thread.
        let window = if query.filter.tids.is_empty() { Window::ALL } else { query.window };
        let mut last_ran = vec![0; catalog.threads.len()];
        query.tallies.scan(|slice: &Slice| {
            if window.touches(slice.start, slice.duration) {
                last_ran[slice.thread.index()] = slice.start.saturating_add(slice.duration).min(window.end);
            }
        })?;
        let runs = catalog.runs.iter().enumerate().filter(|(_, run)| run.recorded.switches);
        let last_threads = runs.filter_map(|(id, _)| end_of_run(query, id.into(), window, &last_ran));
        ends.extend(last_threads.map(|(thread, end)| (thread, Window { start: query.window.start, end })));
    }
    ends.sort_by_key(|(_, stretch)| Reverse(stretch.end));
    Ok(ends)
}

/// The path ends with the launched command. If there is none, or a filter picks tasks, it ends with the kept thread
/// that was active last in `window`. `last_ran` holds the end of each thread's last slice there.
fn end_of_run(query: &Query, id: RunId, window: Window, last_ran: &[u64]) -> Option<(ThreadId, u64)> {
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
    let last_active = |&thread: &ThreadId| {
        catalog[thread].end.filter(|&end| window.contains(end)).unwrap_or(last_ran[thread.index()])
    };
    let thread = match !is_chosen && !run.command.is_empty() && root_has_ended {
        true => root_threads.max_by_key(last_active)?,
        false => threads.max_by_key(last_active)?,
    };
    Some((thread, catalog[thread].end.filter(|_| is_chosen).unwrap_or(run.duration).min(window.end)))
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
