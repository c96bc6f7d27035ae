//! The few functions and waits that a summary names.

use super::causes::WaitCause;
use super::trails::own_functions;
use crate::profile::{Language, StackId, WaitReason, Waker};
use crate::query::amount::add;
use crate::query::measure::{critical_path, layer_of, skipped_functions};
use crate::query::tally::WaitKey;
use crate::query::{
    Amount, Detail, FunctionId, Layer, Query, Result, State, Weights, has_wakers, program_name, subcommand,
};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::hash::Hash;

/// How many callers are named.
const CALLERS: usize = 3;

/// A function with a large own cost, and where that cost came from.
#[derive(Clone, Debug)]
pub struct HotFunction {
    pub function: FunctionId,
    pub own: Amount,
    /// Its heaviest chain of callers in user code, innermost first, with the part of `own` that came through each.
    pub callers: Vec<(FunctionId, u64)>,
    /// Its heaviest direct callers in user code, with their parts of `own`.
    pub direct_callers: Vec<(FunctionId, Amount)>,
}

/// A place where threads wait: in which program, at which call site, and for what.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct LongWait<'p> {
    pub program: &'p str,
    /// The program's subcommand, or empty if it has none.
    pub subcommand: &'p str,
    pub cause: WaitCause<'p>,
    /// Whether it is for a lock in a JVM, and not for a condition or a semaphore.
    pub is_jvm_lock: bool,
    /// The innermost few functions of the waiter, innermost first. It is empty if there is no stack.
    pub site: Vec<FunctionId>,
    /// The same for the waker, if that is a recorded thread.
    pub waker_site: Vec<FunctionId>,
}

impl<'p> LongWait<'p> {
    pub fn of(query: &Query<'p>, key: &WaitKey) -> Self {
        let process = &query.catalog[query.catalog[key.thread].process];
        Self {
            program: program_name(process),
            subcommand: subcommand(process),
            cause: WaitCause::of(query, key),
            is_jvm_lock: query.is_in_jvm(key.thread) && query.idleness().is_ok_and(|it| it.is_lock(key)),
            site: call_site(query, key.stack),
            waker_site: if let Waker::Thread(_, stack) = key.waker { call_site(query, stack) } else { Vec::new() },
        }
    }

    /// What is left of it among the parts of the critical path. A JVM's pause falls anywhere, so it has no site.
    pub fn on_path(self) -> Self {
        match self.cause.reason.is_pause() {
            true => Self { site: Vec::new(), waker_site: Vec::new(), is_jvm_lock: false, ..self },
            false => Self { waker_site: Vec::new(), ..self },
        }
    }
}

/// The functions with the largest own amounts.
pub fn hot_functions(query: &Query, weights: &Weights, count: usize) -> Vec<HotFunction> {
    let leaf = |stack| query.functions_of(stack).next();
    let by_leaf = largest(weights.by_stack().filter_map(|(stack, amount)| Some((leaf(stack)?, amount))), count);
    let hot = by_leaf.into_iter().map(|(function, own)| {
        let callers_of = |stack| {
            let (mut previous, own) =
                (&query.functions[function].name, own_functions(query, stack, CALLERS + 1).into_iter());
            let callers = own.filter(|&id| {
                let name = &query.functions[id].name;
                std::mem::replace(&mut previous, name) != name
            });
            callers.take(CALLERS).collect::<Vec<_>>()
        };
        let stacks = weights.by_stack().filter(|&(stack, _)| leaf(stack) == Some(function));
        let mut chains: Vec<_> = stacks.map(|(stack, amount)| (callers_of(stack), amount)).collect();
        let direct = chains.iter().filter_map(|(chain, amount)| Some((*chain.first()?, *amount)));
        let direct_callers = largest(direct, CALLERS);
        let mut callers = Vec::new();
        for depth in 0..CALLERS {
            let next = chains.iter().filter_map(|(chain, amount)| Some((*chain.get(depth)?, *amount)));
            let Some(&(caller, amount)) = largest(next, 1).first() else { break };
            chains.retain(|(chain, _)| chain.get(depth) == Some(&caller));
            callers.push((caller, amount.weight));
        }
        HotFunction { function, own, callers, direct_callers }
    });
    hot.collect()
}

/// The amount of all stacks whose innermost script function is in that language, and the largest parts of it by that
/// function. So each has the native code and the kernel's that it calls.
pub fn hot_scripts(
    query: &Query,
    weights: &Weights,
    language: Language,
    count: usize,
) -> (Amount, Vec<(FunctionId, Amount)>) {
    if !query.catalog.modules.iter().any(|module| module.language == Some(language)) {
        return Default::default();
    }
    let language_of = |id: FunctionId| query.catalog[query.functions[id].module].language;
    let innermost = |stack| query.functions_of(stack).find(|&id| language_of(id).is_some());
    let parts = weights.by_stack().filter_map(|(stack, amount)| Some((innermost(stack)?, amount)));
    let parts = Vec::from_iter(parts.filter(|&(id, _)| language_of(id) == Some(language)));
    (parts.iter().map(|part| part.1).sum(), largest(parts.into_iter(), count))
}

/// The call sites with the most blocked time, leaving out waits of which nothing is known. Where there is a
/// critical path, waits for work are left out too, and of a thread that has next to no part in the path, only the
/// waits for locks and the disk count. The pauses of a JVM fall anywhere, and are summed elsewhere.
pub fn long_waits<'p>(query: &Query<'p>, count: usize) -> Result<Vec<(LongWait<'p>, Amount)>> {
    let mut on_path = vec![0; query.catalog.threads.len()];
    if has_wakers(query)? && !query.filter.picks_tasks() {
        for step in critical_path(query)? {
            add(&mut on_path[step.entry.thread.index()], step.entry.amount.weight);
        }
    }
    let least = on_path.iter().copied().fold(0, u64::saturating_add) / 100;
    let kept = query
        .tallies
        .waits()?
        .iter()
        .filter(|(key, sums)| sums.blocked > 0 && query.select(key.thread, key.stack, None).is_some());
    let idleness = query.idleness()?;
    let is_never_idle = |key| idleness.is_lock(key) || key.reason == WaitReason::Disk;
    let matters = |key: &WaitKey| on_path[key.thread.index()] >= least && !(least > 0 && idleness.waits.has(key));
    let kept = kept.filter(|(key, _)| !key.reason.is_pause() && (matters(key) || is_never_idle(key)));
    let waits = kept.map(|(key, sums)| (LongWait::of(query, key), Amount::exact(sums.blocked)));
    Ok(largest(waits.filter(|(wait, _)| wait.cause.reason != WaitReason::Unknown || !wait.site.is_empty()), count))
}

/// The largest parts of the critical path. Waits go by call site, and the other states by program.
pub fn path_parts<'p>(query: &Query<'p>, count: usize) -> Result<Vec<((State, LongWait<'p>), Amount)>> {
    let parts = path_sites(query)?.into_iter().map(|((state, part), time)| match state {
        State::Blocked(_) => ((state, part.on_path()), time),
        _ => ((state, LongWait { site: Vec::new(), is_jvm_lock: false, ..part }), Amount::exact(time.weight)),
    });
    Ok(largest(parts, count))
}

/// The critical path by state and call site, the largest first.
pub fn path_sites<'p>(query: &Query<'p>) -> Result<Vec<((State, LongWait<'p>), Amount)>> {
    let parts = critical_path(query)?.iter().filter_map(|step| {
        let Detail::State(state) = step.entry.detail else { return None };
        let part = LongWait {
            program: program_name(&query.catalog[query.catalog[step.entry.thread].process]),
            subcommand: subcommand(&query.catalog[query.catalog[step.entry.thread].process]),
            cause: step.wait.map(|key| WaitCause::of(query, &key)).unwrap_or_default(),
            is_jvm_lock: step
                .wait
                .is_some_and(|key| query.is_in_jvm(key.thread) && query.idleness().is_ok_and(|it| it.is_lock(&key))),
            site: call_site(query, query.select_stack(step.entry.stack, None)?),
            waker_site: Vec::new(),
        };
        Some(((state, part), step.entry.amount))
    });
    Ok(largest(parts, usize::MAX))
}

/// The call sites with the largest amounts.
pub fn top_sites(query: &Query, weights: &Weights, count: usize) -> Vec<(Vec<FunctionId>, Amount)> {
    // Memory that no stack accounts for is often most of it, as after attaching.
    let is_named_rest =
        |stack: StackId| weights.measure.is_of_resident_memory() && query.catalog[stack].caller == StackId::EMPTY;
    let site = |stack| match skipped_functions(query, &weights.measure, stack) {
        0 if !is_named_rest(stack) => call_site(query, stack),
        skipped => query.functions_of(stack).skip(skipped).take(CALLERS).collect(),
    };
    let sites = weights.by_stack().map(|(stack, amount)| (site(stack), amount));
    largest(sites.filter(|(site, _)| !site.is_empty()), count)
}

/// Amounts by the layer of the innermost frame, the largest first.
pub fn own_by_layer(query: &Query, weights: &Weights) -> Vec<(Layer, Amount)> {
    largest(weights.entries.iter().map(|entry| (layer_of(query, entry), entry.amount)), usize::MAX)
}

/// The number of context switches that threads did not ask for.
pub fn preemptions(query: &Query) -> Result<u64> {
    let mut count = 0;
    for (key, sums) in query.tallies.waits()? {
        if key.reason == WaitReason::Preempted && query.select(key.thread, key.stack, None).is_some() {
            add(&mut count, sums.switches);
        }
    }
    Ok(count)
}

/// The innermost few user functions. The C library's inner workings are left out, since they are the same at
/// every site.
pub fn call_site(query: &Query, stack: StackId) -> Vec<FunctionId> {
    own_functions(query, stack, CALLERS).into_iter().take(CALLERS).collect()
}

/// Sums amounts by key, and returns the largest.
fn largest<Key: Hash + Ord>(amounts: impl Iterator<Item = (Key, Amount)>, count: usize) -> Vec<(Key, Amount)> {
    let mut sums: FxHashMap<Key, Amount> = FxHashMap::default();
    amounts.for_each(|(key, amount)| *sums.entry(key).or_default() += amount);
    let mut sums: Vec<_> = sums.into_iter().collect();
    sums.sort_unstable_by(|a, b| (Reverse(a.1.weight), &a.0).cmp(&(Reverse(b.1.weight), &b.0)));
    sums.truncate(count);
    sums
}
