//! Where each process's wall time went, with similar processes summed so that the tree fits a screen.

use super::amount::add;
use super::labels::{process_label, program_name, subcommand};
use super::tally::WaitKey;
use super::{Query, Result, Weights};
use crate::profile::{ProcessId, TextId, ThreadId, WaitReason, Waker};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

/// More siblings than this that run one program are summed.
const MAX_SIMILAR: usize = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum WokenBy<'p> {
    #[default]
    Unknown,
    Interrupt,
    Timer,
    Outside,
    /// A thread of the waiter's own process, by name.
    Thread(&'p str),
    /// A program and its subcommand, which may be empty.
    Process(&'p str, &'p str),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct WaitCause<'p> {
    pub call: Option<u32>,
    pub reason: WaitReason,
    pub object: TextId,
    pub waker: WokenBy<'p>,
}

/// Sums over some threads.
#[derive(Clone, Debug, Default)]
pub struct ThreadTimes<'p> {
    pub threads: usize,
    pub life: u64,
    pub cpu: u64,
    pub runqueue: u64,
    pub wait: u64,
    pub samples: u64,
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
    /// Not escaped. Empty for the last row if it sums all that did not fit.
    pub label: String,
    pub processes: usize,
    pub depth: usize,
    pub is_last: bool,
    /// Main threads stand apart, so that a process's times add up to its life.
    pub main: ThreadTimes<'p>,
    pub others: ThreadTimes<'p>,
    parent: Option<usize>,
}

impl<'p> Query<'p> {
    /// The processes that have a kept thread alive in the time window, without placeholders.
    pub fn processes(&self) -> Vec<(ProcessId, Vec<ThreadId>)> {
        let mut threads = vec![Vec::new(); self.catalog.processes.len()];
        for (id, thread) in self.catalog.threads.iter().enumerate() {
            let is_alive =
                self.window.touches(thread.start, thread.end.unwrap_or(u64::MAX).saturating_sub(thread.start));
            if self.keeps_thread(id.into()) && is_alive && !self.catalog[thread.process].placeholder {
                threads[thread.process.index()].push(ThreadId::from(id));
            }
        }
        let all = threads.into_iter().enumerate().map(|(id, threads)| (id.into(), threads));
        all.filter(|(_, threads)| !threads.is_empty()).collect()
    }

    /// How many processes and threads [`Query::processes`] lists. One that goes on through `exec` counts once.
    pub fn task_counts(&self) -> (u64, u64) {
        let listed = self.processes();
        let goes_on = |&&(id, _): &&(ProcessId, _)| {
            let process = &self.catalog[id];
            process.parent.is_some_and(|parent| {
                let is_listed = listed.binary_search_by_key(&parent, |&(id, _)| id).is_ok();
                is_listed && self.catalog[parent].replaced && self.catalog[parent].pid == process.pid
            })
        };
        let repeats = listed.iter().filter(goes_on).count();
        let threads: usize = listed.iter().map(|(_, threads)| threads.len()).sum();
        ((listed.len() - repeats) as u64, (threads - repeats) as u64)
    }

    /// Of all sampled events, for each process of the catalog.
    pub fn samples_by_process(&self) -> Result<Vec<u64>> {
        let mut samples = vec![0; self.catalog.processes.len()];
        for (key, sums) in self.any_samples()? {
            if self.select(key.thread, key.stack, None).is_some() {
                samples[self.catalog[key.thread].process.index()] += sums.samples;
            }
        }
        Ok(samples)
    }

    /// At most `max_groups` groups, and then one for the rest.
    pub fn process_tree(&self, cpu: &Weights, max_groups: usize) -> Result<Vec<ProcessGroup<'p>>> {
        let processes = self.processes();
        let (mut groups, group_of) = self.group_processes(&processes);
        // For each listed thread: its group, and whether it is a main thread.
        let mut seats = vec![None; self.catalog.threads.len()];
        for (process, threads) in &processes {
            let process_entry = &self.catalog[*process];
            let main = threads.iter().find(|&&id| self.catalog[id].tid == process_entry.pid).unwrap_or(&threads[0]);
            for id in threads {
                let seat = group_of[process.index()].map(|group| (group, id == main));
                seats[id.index()] = seat;
                let thread = &self.catalog[*id];
                let end = thread.end.or(process_entry.end).unwrap_or(self.catalog[process_entry.run].duration);
                if let Some(times) = times_at(&mut groups, seat) {
                    times.threads += 1;
                    add(&mut times.life, self.window.overlap(thread.start, end.saturating_sub(thread.start)));
                }
            }
        }
        for entry in &cpu.entries {
            if let Some(times) = times_at(&mut groups, seats[entry.thread.index()]) {
                add(&mut times.cpu, entry.amount.weight);
                add(&mut times.samples, entry.amount.samples);
            }
        }
        for (key, sums) in self.waits()?.iter().filter(|(key, _)| self.select(key.thread, key.stack, None).is_some()) {
            if let Some(times) = times_at(&mut groups, seats[key.thread.index()]) {
                add(&mut times.runqueue, sums.runqueue);
                add(&mut times.wait, sums.blocked);
                if sums.blocked > 0 {
                    add(times.causes.entry(self.cause(key)).or_default(), sums.blocked);
                }
            }
        }
        Ok(arrange(groups, max_groups))
    }

    pub(super) fn cause(&self, key: &WaitKey) -> WaitCause<'p> {
        let catalog = self.catalog;
        let waker = match key.waker {
            Waker::Unknown => WokenBy::Unknown,
            Waker::Interrupt => WokenBy::Interrupt,
            Waker::Timer => WokenBy::Timer,
            Waker::Outside => WokenBy::Outside,
            Waker::Thread(waker, _) => match &catalog[waker] {
                waker if waker.process == catalog[key.thread].process => WokenBy::Thread(&waker.name),
                waker => WokenBy::Process(program_name(&catalog[waker.process]), subcommand(&catalog[waker.process])),
            },
        };
        // An inode number tells people nothing, and would keep like waits apart.
        let object = if catalog[key.object].starts_with("pipe:[") { TextId::default() } else { key.object };
        WaitCause { call: key.call, reason: key.reason, object, waker }
    }

    /// Groups come after their parents. A process that is not listed maps to the group of its nearest ancestor.
    fn group_processes(&self, listed: &[(ProcessId, Vec<ThreadId>)]) -> (Vec<ProcessGroup<'p>>, Vec<Option<usize>>) {
        let mut similar: FxHashMap<_, usize> = FxHashMap::default();
        let mut is_listed = vec![false; self.catalog.processes.len()];
        for &(id, _) in listed {
            is_listed[id.index()] = true;
            *similar.entry((self.catalog[id].parent, program_name(&self.catalog[id]))).or_default() += 1;
        }
        let mut groups: Vec<ProcessGroup> = Vec::new();
        let mut sums: FxHashMap<(Option<usize>, &str), usize> = FxHashMap::default();
        let mut is_sum: Vec<bool> = Vec::new();
        let mut group_of: Vec<Option<usize>> = Vec::new();
        for (id, process) in self.catalog.processes.iter().enumerate() {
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
}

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
