//! Pools of like threads and processes, and how busy each was.

use super::serving::serving_pools;
use super::trails::own_functions;
use crate::profile::{Marker, StackId, ThreadId};
use crate::query::amount::add;
use crate::query::{FunctionId, Query, Result, Weights, process_label, program_name};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

/// Threads that run the same loop, in one process or in many. Times are in nanoseconds, summed over the threads.
#[derive(Clone, Debug, Default)]
pub struct Pool {
    pub id: usize,
    /// What its processes are called. It is not escaped.
    pub program: String,
    /// What tells its threads from the program's others; empty if there is no need or no way.
    pub role: String,
    /// Whether its program waits for work somewhere. A script's other programs only start or load the server.
    pub serves: bool,
    pub threads: usize,
    pub life: u64,
    pub cpu: u64,
    pub runqueue: u64,
    /// The time in waits that delay work.
    pub delayed: u64,
    pub idle: u64,
    /// The time in waits without a stack, which could be either.
    pub unknown: u64,
}

impl Pool {
    /// The time in which its threads are known to have had work.
    pub fn busy(&self) -> u64 {
        self.cpu.saturating_add(self.runqueue).saturating_add(self.delayed)
    }

    pub fn absorb(&mut self, other: &Self) {
        self.threads += other.threads;
        add(&mut self.life, other.life);
        add(&mut self.cpu, other.cpu);
        add(&mut self.runqueue, other.runqueue);
        add(&mut self.delayed, other.delayed);
        add(&mut self.idle, other.idle);
        add(&mut self.unknown, other.unknown);
    }
}

/// The pools of the threads that the filter keeps, the busiest of the serving ones first. `cpu` holds the weights of CPU time.
pub fn pools(query: &Query, cpu: &Weights) -> Result<Vec<Pool>> {
    let (catalog, idleness) = (query.catalog, query.idleness()?);
    let pool_of = |thread: ThreadId| idleness.pools[thread.index()];
    let mut members: BTreeMap<usize, Vec<ThreadId>> = BTreeMap::new();
    for thread in query.processes().into_iter().flat_map(|(_, threads)| threads) {
        members.entry(pool_of(thread)).or_default().push(thread);
    }
    let mut pools = BTreeMap::from_iter(members.keys().map(|&id| (id, Pool { id, ..Pool::default() })));
    // For each pool, the stack with the most time, which says what its threads were started for.
    let mut usual: BTreeMap<usize, (u64, StackId)> = BTreeMap::new();
    let mut note = |thread, time, stack: StackId| {
        if query.catalog[stack].caller != StackId::EMPTY {
            let usual = usual.entry(pool_of(thread)).or_default();
            *usual = (time, stack).max(*usual);
        }
    };
    for entry in &cpu.entries {
        pools.entry(pool_of(entry.thread)).and_modify(|pool| add(&mut pool.cpu, entry.amount.weight));
        note(entry.thread, entry.amount.weight, entry.stack);
    }
    for (key, sums) in query.tallies.waits()? {
        let kept = query.select(key.thread, key.stack, None);
        if let Some((pool, stack)) = pools.get_mut(&pool_of(key.thread)).zip(kept) {
            add(&mut pool.runqueue, sums.runqueue);
            let part = match idleness.waits.has(key) {
                true => &mut pool.idle,
                false if is_unexplained(key.stack) => &mut pool.unknown,
                false => &mut pool.delayed,
            };
            add(part, sums.blocked);
            note(key.thread, sums.blocked.saturating_add(sums.runqueue), stack);
        }
    }
    let mut has_threads = vec![false; catalog.processes.len()];
    for thread in &catalog.threads {
        has_threads[thread.process.index()] |= thread.tid != catalog[thread.process].pid;
    }
    for (pool, threads) in pools.values_mut().zip(members.values()) {
        pool.life = threads.iter().map(|&id| life(query, id)).fold(0, u64::saturating_add);
        let first = &catalog[catalog[threads[0]].process];
        pool.threads = threads.len();
        if has_threads[catalog[threads[0]].process.index()] {
            pool.program = program_name(first).split(' ').next().unwrap_or_default().trim_end_matches(':').into();
            pool.role = role(query, threads, usual.get(&pool.id).map(|usual| usual.1));
        } else {
            // A process that was soon gone may not have been seen with its title.
            let lasting = threads.iter().filter(|&&id| life(query, id) >= pool.life / threads.len() as u64 / 2);
            pool.program = shared_words(lasting.map(|&id| process_label(&catalog[catalog[id].process])))
                .unwrap_or_else(|| format!("{} …", first.name));
        }
    }
    // A thread that never blocked has no place to go by, but it may have been started for the same work as others.
    let (mut pools, unplaced): (Vec<_>, Vec<_>) = pools.into_values().partition(|pool| pool.delayed | pool.idle != 0);
    let mut by_name =
        BTreeMap::from_iter((0..pools.len()).map(|at| ((pools[at].program.clone(), pools[at].role.clone()), at)));
    for pool in unplaced.into_iter().filter(|pool| pool.busy() | pool.unknown != 0) {
        match *by_name.entry((pool.program.clone(), pool.role.clone())).or_insert(pools.len()) {
            index if index < pools.len() => pools[index].absorb(&pool),
            _ => pools.push(pool),
        }
    }
    let serving = serving_pools(query)?;
    pools.iter_mut().for_each(|pool| pool.serves = serving.contains(&pool.id));
    pools.sort_by_key(|pool| Reverse((pool.serves, pool.busy())));
    Ok(pools)
}

fn life(query: &Query, thread: ThreadId) -> u64 {
    let (thread, run) = (&query.catalog[thread], query.catalog.run_of(thread));
    let end = thread.end.or(query.catalog[thread.process].end).unwrap_or(run.duration);
    query.window.overlap(thread.start, end.saturating_sub(thread.start))
}

/// Whether a wait with this stack could be for work as well as not.
pub(super) fn is_unexplained(stack: StackId) -> bool {
    [StackId::EMPTY, Marker::NoStack.stack(), Marker::Dropped.stack()].contains(&stack)
}

/// The words with which all labels begin, and `…` if some go on.
fn shared_words(labels: impl Iterator<Item = String>) -> Option<String> {
    let labels = BTreeSet::from_iter(labels);
    let (first, last) = (labels.first()?, labels.last()?);
    let shared = Vec::from_iter(first.split(' ').zip(last.split(' ')).take_while(|(a, b)| a == b).map(|pair| pair.0));
    (!shared.is_empty()).then(|| shared.join(" ") + if first == last { "" } else { " …" })
}

/// The threads' own name if they have one, or else the function that they were started for.
fn role(query: &Query, threads: &[ThreadId], stack: Option<StackId>) -> String {
    let catalog = query.catalog;
    if query.idleness().is_ok_and(|idleness| idleness.launchers.contains(&threads[0])) {
        return "launcher".into();
    }
    match threads.iter().filter(|&&id| catalog[id].tid == catalog[catalog[id].process].pid).count() {
        0 => {}
        mains if mains == threads.len() => return "main thread".into(),
        _ => return String::new(),
    }
    let named = threads.iter().map(|&id| &catalog[id]).filter(|thread| thread.name != catalog[thread.process].name);
    let names = BTreeSet::from_iter(named.map(|thread| &*thread.name));
    if let Some((first, last)) = names.first().zip(names.last()) {
        let shared = String::from_iter(first.chars().zip(last.chars()).take_while(|(a, b)| a == b).map(|pair| pair.0));
        return if first == last {
            shared
        } else if shared.is_empty() {
            format!("{first}, …")
        } else {
            shared + "…"
        };
    }
    let functions = stack.map(|stack| own_functions(query, stack, usize::MAX)).unwrap_or_default();
    let entry = functions.into_iter().rev().find(|&id| !starts_any_thread(query, id));
    let name = entry.map_or("", |id| &query.functions[id].name);
    let name =
        name.strip_prefix("node::").map_or(name, |name| name.rsplit("(anonymous namespace)::").next().unwrap_or(name));
    // The name of a class or a package would take the room of the function's own.
    let last = name.rsplit(['.', ':']).next().filter(|_| !name.contains(['+', '<', '{', '(']));
    last.unwrap_or(name).into()
}

/// Whether a function belongs to the way in which a language starts all its threads.
fn starts_any_thread(query: &Query, id: FunctionId) -> bool {
    let function = &query.functions[id];
    let module = &query.catalog[function.module];
    let is_plumbing = function.is_plumbing && !function.name.starts_with("runtime.");
    is_plumbing
        || module.has_interpreter
        || module.name() == "threading.py"
        || function.name.starts_with("runtime.mstart")
}
