//! Where each process's wall time went, with similar processes summed so that the tree fits a screen.

use super::causes::WaitCause;
use crate::profile::{ProcessId, TextId, ThreadId, WaitReason};
use crate::query::amount::add;
use crate::query::{Query, Result, Weights, process_label, program_name};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

/// More siblings than this that run one program are summed.
const MAX_SIMILAR: usize = 4;

/// How some threads spent their lives, in nanoseconds summed over them.
#[derive(Clone, Debug, Default)]
pub struct ThreadTimes<'p> {
    pub threads: usize,
    pub life: u64,
    pub cpu: u64,
    pub runqueue: u64,
    /// The time for which they were blocked.
    pub wait: u64,
    /// The part of that in which threads other than main ones awaited work, in what the kernel calls a lock.
    pub parked: u64,
    pub samples: u64,
    /// The blocked time by its cause.
    causes: FxHashMap<WaitCause<'p>, u64>,
}

impl<'p> ThreadTimes<'p> {
    /// The cause with the most blocked time.
    pub fn main_cause(&self) -> Option<WaitCause<'p>> {
        self.causes.iter().max_by_key(|&(cause, time)| (time, cause)).map(|(&cause, _)| cause)
    }

    fn absorb(&mut self, other: &Self) {
        self.threads += other.threads;
        add(&mut self.life, other.life);
        add(&mut self.cpu, other.cpu);
        add(&mut self.runqueue, other.runqueue);
        add(&mut self.wait, other.wait);
        add(&mut self.samples, other.samples);
    }
}

/// One process, or several similar ones, in a list in which each is followed by its children.
#[derive(Clone, Debug, Default)]
pub struct ProcessGroup<'p> {
    /// The command line, not escaped. It is empty for a last row that sums all that did not fit.
    pub label: String,
    pub processes: usize,
    pub depth: usize,
    /// Whether it is the last child of its parent.
    pub is_last: bool,
    /// Main threads stand apart, so that a process's times add up to its life.
    pub main: ThreadTimes<'p>,
    pub others: ThreadTimes<'p>,
    parent: Option<usize>,
}

/// How many processes and threads [`Query::processes`] lists. One that goes on through `exec` counts once.
pub fn task_counts(query: &Query) -> (u64, u64) {
    let listed = query.processes();
    let goes_on = |&&(id, _): &&(ProcessId, _)| {
        let process = &query.catalog[id];
        process.parent.is_some_and(|parent| {
            let is_listed = listed.binary_search_by_key(&parent, |&(id, _)| id).is_ok();
            is_listed && query.catalog[parent].replaced && query.catalog[parent].pid == process.pid
        })
    };
    let repeats = listed.iter().filter(goes_on).count();
    let threads: usize = listed.iter().map(|(_, threads)| threads.len()).sum();
    ((listed.len() - repeats) as u64, (threads - repeats) as u64)
}

/// For each process of the catalog, its number of samples of all events.
pub fn samples_by_process(query: &Query) -> Result<Vec<u64>> {
    let mut samples = vec![0; query.catalog.processes.len()];
    for (key, sums) in query.tallies.any_samples()? {
        if query.select(key.thread, key.stack, None).is_some() {
            samples[query.catalog[key.thread].process.index()] += sums.samples;
        }
    }
    Ok(samples)
}

/// The processes in tree order: at most `max_groups` groups, and then one for the rest. `cpu` holds the weights of CPU
/// time.
pub fn process_tree<'p>(query: &Query<'p>, cpu: &Weights, max_groups: usize) -> Result<Vec<ProcessGroup<'p>>> {
    let processes = query.processes();
    let (mut groups, group_of) = group_processes(query, &processes);
    // For each listed thread: its group, and whether it is a main thread.
    let mut seats = vec![None; query.catalog.threads.len()];
    for (process, threads) in &processes {
        let process_entry = &query.catalog[*process];
        let mut main = threads.iter().find(|&&id| query.catalog[id].tid == process_entry.pid).unwrap_or(&threads[0]);
        if query.functions.has_jvm && query.idleness()?.launchers.contains(main) {
            main = threads.iter().find(|&id| id != main).unwrap_or(main);
        }
        for id in threads {
            let seat = group_of[process.index()].map(|group| (group, id == main));
            seats[id.index()] = seat;
            let thread = &query.catalog[*id];
            let end = thread.end.or(process_entry.end).unwrap_or(query.catalog[process_entry.run].duration);
            if let Some(times) = times_at(&mut groups, seat) {
                times.threads += 1;
                add(&mut times.life, query.time_left(*id, thread.start, end.saturating_sub(thread.start)));
            }
        }
    }
    for entry in &cpu.entries {
        if let Some(times) = times_at(&mut groups, seats[entry.thread.index()]) {
            add(&mut times.cpu, entry.amount.weight);
            add(&mut times.samples, entry.amount.samples);
        }
    }
    for (key, sums) in
        query.tallies.waits()?.iter().filter(|(key, _)| query.select(key.thread, key.stack, None).is_some())
    {
        if let Some(times) = times_at(&mut groups, seats[key.thread.index()]) {
            add(&mut times.runqueue, sums.runqueue);
            add(&mut times.wait, sums.blocked);
            let is_main = seats[key.thread.index()].is_some_and(|(_, is_main)| is_main);
            let is_parked = !is_main && key.reason == WaitReason::Lock && query.idleness()?.waits.has(key);
            add(&mut times.parked, if is_parked { sums.blocked } else { 0 });
            if sums.blocked > 0 {
                let mut cause = WaitCause::of(query, key);
                if key.reason == WaitReason::Lock && !query.idleness()?.is_lock(key) {
                    cause.object = TextId::default();
                }
                add(times.causes.entry(cause).or_default(), sums.blocked);
            }
        }
    }
    Ok(arrange(groups, max_groups))
}

/// Returns the groups, each after its parent, and the group of each process. A process that is not listed gets that of
/// its nearest listed ancestor.
fn group_processes<'p>(
    query: &Query<'p>,
    listed: &[(ProcessId, Vec<ThreadId>)],
) -> (Vec<ProcessGroup<'p>>, Vec<Option<usize>>) {
    let mut similar: FxHashMap<_, usize> = FxHashMap::default();
    let mut is_listed = vec![false; query.catalog.processes.len()];
    for &(id, _) in listed {
        is_listed[id.index()] = true;
        *similar.entry((query.catalog[id].parent, program_name(&query.catalog[id]))).or_default() += 1;
    }
    let mut groups: Vec<ProcessGroup> = Vec::new();
    let mut sums: FxHashMap<(Option<usize>, &str), usize> = FxHashMap::default();
    let mut is_sum: Vec<bool> = Vec::new();
    let mut group_of: Vec<Option<usize>> = Vec::new();
    for (id, process) in query.catalog.processes.iter().enumerate() {
        let parent = process.parent.and_then(|parent| *group_of.get(parent.index())?);
        if !is_listed[id] {
            group_of.push(parent);
            continue;
        }
        let name = program_name(process);
        let joins = similar[&(process.parent, name)] > MAX_SIMILAR || parent.is_some_and(|parent| is_sum[parent]);
        let group = if joins { *sums.entry((parent, name)).or_insert(groups.len()) } else { groups.len() };
        let label = process_label(process);
        if group == groups.len() {
            groups.push(ProcessGroup { label, parent, ..ProcessGroup::default() });
            is_sum.push(joins);
        } else if groups[group].label != label {
            groups[group].label = format!("{name} …");
        }
        groups[group].processes += 1;
        group_of.push(Some(group));
    }
    (groups, group_of)
}

/// The sums that a thread adds to. `seat` is its group, and whether it is a main thread.
fn times_at<'a, 'p>(
    groups: &'a mut [ProcessGroup<'p>],
    seat: Option<(usize, bool)>,
) -> Option<&'a mut ThreadTimes<'p>> {
    seat.map(|(group, is_main)| if is_main { &mut groups[group].main } else { &mut groups[group].others })
}

/// Keeps the groups whose subtrees have the most CPU time or live longest, and puts them in tree order.
fn arrange(mut groups: Vec<ProcessGroup>, max_groups: usize) -> Vec<ProcessGroup> {
    let own_size = |group: &ProcessGroup| group.main.cpu.saturating_add(group.others.cpu).max(group.main.life);
    let mut sizes: Vec<u64> = groups.iter().map(own_size).collect();
    for (id, group) in groups.iter().enumerate().rev() {
        if let Some(parent) = group.parent {
            sizes[parent] = sizes[parent].max(sizes[id]);
        }
    }
    let mut shown: Vec<usize> = (0..groups.len()).collect();
    shown.sort_by_key(|&id| Reverse(sizes[id]));
    let mut rest = ProcessGroup { is_last: true, ..ProcessGroup::default() };
    for id in shown.split_off(max_groups.min(shown.len())) {
        rest.processes += groups[id].processes;
        rest.main.absorb(&groups[id].main);
        rest.main.absorb(&groups[id].others);
    }
    shown.sort_unstable_by_key(|&id| Reverse(id));

    let parents: Vec<Option<usize>> = groups.iter().map(|group| group.parent).collect();
    let children = |parent: Option<usize>, depth: usize| {
        let ids = shown.iter().filter(|&&id| parents[id] == parent).enumerate();
        ids.map(|(from_end, &id)| (id, depth, from_end == 0)).collect::<Vec<_>>()
    };
    let mut ordered = Vec::new();
    let mut pending = children(None, 0);
    while let Some((id, depth, is_last)) = pending.pop() {
        ordered.push(ProcessGroup { depth, is_last, ..std::mem::take(&mut groups[id]) });
        pending.extend(children(Some(id), depth + 1));
    }
    ordered.extend((rest.processes > 0).then_some(rest));
    ordered
}
