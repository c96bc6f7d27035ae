//! The processes that the critical path passes through, in time order. For a build, these are the steps to shorten.

use crate::profile::ProcessId;
use crate::query::amount::add;
use crate::query::measure::{critical_path, path_visits};
use crate::query::{Detail, Query, Result, State};
use std::collections::BTreeMap;

/// One process's part of the path.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PathProcess {
    pub process: ProcessId,
    /// When the path first reaches it, and when it leaves it for the last time.
    pub start: u64,
    pub end: u64,
    /// The time on the path, of which the next three are parts.
    pub time: u64,
    pub cpu: u64,
    pub runqueue: u64,
    pub wait: u64,
}

/// In the order in which the path first reaches them.
pub fn path_processes(query: &Query) -> Result<Vec<PathProcess>> {
    let mut parts: BTreeMap<ProcessId, PathProcess> = BTreeMap::new();
    let visits = path_visits(query)?;
    for step in critical_path(query)?.iter().filter(|step| query.select_stack(step.entry.stack, None).is_some()) {
        let Some(visit) = visits.get(&step.entry.thread) else { continue };
        let process = query.catalog[step.entry.thread].process;
        let part = parts.entry(process).or_insert(PathProcess { process, start: visit.start, ..Default::default() });
        (part.start, part.end) = (part.start.min(visit.start), part.end.max(visit.end));
        let time = step.entry.amount.weight;
        add(&mut part.time, time);
        match step.entry.detail {
            Detail::State(State::Cpu) => add(&mut part.cpu, time),
            Detail::State(State::Runqueue) => add(&mut part.runqueue, time),
            Detail::State(State::Blocked(_)) => add(&mut part.wait, time),
            _ => {}
        }
    }
    let mut parts = Vec::from_iter(parts.into_values());
    parts.sort_by_key(|part| (query.catalog[part.process].run, part.start));
    Ok(parts)
}
