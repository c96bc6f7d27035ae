//! Whether a recording is of a server. Nothing waits for the end of a server's run, so its critical path means little.

use super::highlights::top_sites;
use crate::profile::{Catalog, Exit, ProcessId, TextId, WaitReason, Waker};
use crate::query::amount::add;
use crate::query::measure::critical_path;
use crate::query::tally::WaitKey;
use crate::query::{Detail, Entry, FunctionId, Measure, Query, Result, State, Weights, has_wakers};
use std::collections::{BTreeMap, BTreeSet};

/// A launched program that was given work so many times serves it.
const LEAST_REQUESTS: u64 = 10;
/// With fewer threads, a program whose time goes to one wait in a loop is more likely a client, such as a download.
const LEAST_THREADS: usize = 3;

/// It is if wallprof attached, if the command took requests from others, or if it has threads and mostly idled.
pub fn is_server(query: &Query) -> Result<bool> {
    let (catalog, runs) = (query.catalog, &query.catalog.runs);
    if runs.iter().any(|run| run.recorded.machine || !run.recorded.switches) {
        return Ok(false);
    }
    let mut threads = vec![0; catalog.processes.len()];
    catalog.threads.iter().for_each(|thread| threads[thread.process.index()] += 1);
    let idleness = query.idleness()?;
    if query.filter.no_idle || query.filter.picks_spans() || runs.iter().all(|run| run.command.is_empty()) {
        return Ok(idleness.has_stacks);
    }
    let (mut requests, mut idle, mut delayed) = (0, 0, 0);
    for (key, sums) in query.tallies.waits()? {
        let is_idle = idleness.waits.has(key);
        let has_threads = threads[catalog[key.thread].process.index()] >= LEAST_THREADS;
        add(&mut requests, if is_idle && awaits_clients(catalog, key, has_threads) { sums.switches } else { 0 });
        add(if is_idle { &mut idle } else { &mut delayed }, if has_threads { sums.blocked } else { 0 });
    }
    // Go's threads idle whenever its goroutines wait, whatever those wait for.
    if requests >= LEAST_REQUESTS || idle == 0 || idleness.has_scheduler {
        return Ok(requests >= LEAST_REQUESTS);
    }
    if has_wakers(query)? {
        let (idle, rest) = idle_part_of_path(query)?;
        return Ok(idle > rest);
    }
    let cpu = query.tallies.slices()?.values().copied().fold(0, u64::saturating_add);
    Ok(idle > delayed.saturating_add(cpu))
}

/// The idle time on the critical path, and its other time apart from the run queue, which a busy machine inflates.
pub fn idle_part_of_path(query: &Query) -> Result<(u64, u64)> {
    let (idleness, mut idle, mut rest) = (query.idleness()?, 0, 0);
    for step in critical_path(query)?.iter().filter(|step| step.entry.detail != Detail::State(State::Runqueue)) {
        let is_idle = step.wait.is_some_and(|key| idleness.waits.has(&key));
        add(if is_idle { &mut idle } else { &mut rest }, step.entry.amount.weight);
    }
    Ok((idle, rest))
}

/// Whether an idle wait is for another program, and not for a timer or for the program's own threads and children.
fn awaits_clients(catalog: &Catalog, key: &WaitKey, has_threads: bool) -> bool {
    let process = catalog[key.thread].process;
    let is_from_outside = match key.waker {
        Waker::Timer => false,
        Waker::Thread(waker, _) => !lineage(catalog, catalog[waker].process).any(|id| id == process),
        Waker::Unknown | Waker::Interrupt | Waker::Outside => true,
    };
    let name = key.syscall.map(crate::syscalls::name).unwrap_or_default();
    let was_stopped = !matches!(catalog[process].exit, Some(Exit::Code(_)));
    let is_for_many = name.starts_with("epoll") || name.starts_with("accept") || name == "io_uring_enter";
    let is_for_peers = matches!(key.reason, WaitReason::Poll | WaitReason::Socket);
    is_from_outside && is_for_peers && (is_for_many || has_threads || was_stopped)
}

/// A process and its ancestors.
fn lineage(catalog: &Catalog, process: ProcessId) -> impl Iterator<Item = ProcessId> {
    std::iter::successors(Some(process), |&id| catalog[id].parent)
}

/// The pools of the programs that wait for work.
pub(super) fn serving_pools(query: &Query) -> Result<BTreeSet<usize>> {
    let (catalog, idleness) = (query.catalog, query.idleness()?);
    let program = |process: ProcessId| &*catalog[process].executable;
    let waits = query.tallies.waits()?.keys().filter(|key| key.reason != WaitReason::Child && idleness.waits.has(key));
    let servers = BTreeSet::from_iter(waits.map(|key| program(catalog[key.thread].process)));
    let serving = catalog.threads.iter().zip(&idleness.pools).filter(|(one, _)| servers.contains(program(one.process)));
    Ok(serving.map(|(_, &pool)| pool).collect())
}

/// Whether some threads idle in Go's scheduler. Their program's own waits are then those of goroutines.
pub fn runs_goroutines(query: &Query) -> Result<bool> {
    Ok(query.idleness()?.has_scheduler)
}

/// The waits of goroutines, with those for work set apart.
#[derive(Default)]
pub struct GoroutineDelays {
    pub idle: u64,
    pub delayed: u64,
    /// The runtime's reason, the call site and the time of the longest delays.
    pub longest: Vec<(TextId, Vec<FunctionId>, u64)>,
}

pub fn goroutine_delays(query: &Query, count: usize) -> Result<GoroutineDelays> {
    let (idle, mut delays) = (&query.idleness()?.waits.goroutines, GoroutineDelays::default());
    let mut by_reason: BTreeMap<TextId, Vec<Entry>> = BTreeMap::new();
    for entry in query.weights(&Measure::GoroutineWait)?.entries {
        match entry.detail {
            Detail::Parked(reason) if !idle.contains(&entry.stack) => {
                add(&mut delays.delayed, entry.amount.weight);
                by_reason.entry(reason).or_default().push(entry);
            }
            _ => add(&mut delays.idle, entry.amount.weight),
        }
    }
    for (reason, entries) in by_reason {
        let sites = top_sites(query, &Weights::new(Measure::GoroutineWait, entries), count);
        delays.longest.extend(sites.into_iter().map(|(site, time)| (reason, site, time.weight)));
    }
    delays.longest.sort_by_key(|delay| std::cmp::Reverse(delay.2));
    delays.longest.truncate(count);
    Ok(delays)
}
