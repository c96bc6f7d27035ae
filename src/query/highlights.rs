//! The few functions and waits that a summary names.

use super::amount::add;
use super::labels::{program_name, subcommand};
use super::{Amount, FunctionId, Layer, Query, Result, State, WaitCause, Weights};
use crate::profile::{ModuleKind, StackId, WaitReason, Waker};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::hash::Hash;

/// How many callers are named.
const CALLERS: usize = 3;

#[derive(Clone, Debug)]
pub struct HotFunction {
    pub function: FunctionId,
    pub own: Amount,
    /// Its heaviest chain of callers in user code, innermost first, with the part of `own` that came through each.
    pub callers: Vec<(FunctionId, u64)>,
    /// Its heaviest direct callers in user code, with their parts of `own`.
    pub direct_callers: Vec<(FunctionId, Amount)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct LongWait<'p> {
    pub program: &'p str,
    /// May be empty.
    pub subcommand: &'p str,
    pub cause: WaitCause<'p>,
    /// Innermost first; empty if there is no stack.
    pub site: Vec<FunctionId>,
    pub waker_site: Vec<FunctionId>,
}

impl<'p> Query<'p> {
    /// The functions with the largest own amounts.
    pub fn hot_functions(&self, weights: &Weights, count: usize) -> Vec<HotFunction> {
        let leaf = |stack| self.functions_of(stack).next();
        let by_leaf = largest(weights.by_stack().filter_map(|(stack, amount)| Some((leaf(stack)?, amount))), count);
        let hot = by_leaf.into_iter().map(|(function, own)| {
            let callers_of = |stack| {
                let user = self.user_part(stack);
                let mut previous = function;
                let callers = self.functions_of(user).filter(|&id| std::mem::replace(&mut previous, id) != id);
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

    /// The call sites with the most blocked time, leaving out waits of which nothing is known. Where there is a
    /// critical path, threads that have next to no part in it are idle, and only their waits for the disk count.
    pub fn long_waits(&self, count: usize) -> Result<Vec<(LongWait<'p>, Amount)>> {
        let mut on_path = vec![0; self.catalog.threads.len()];
        if self.has_wakers()? && !self.filter.picks_tasks() {
            for step in self.critical_path()? {
                add(&mut on_path[step.entry.thread.index()], step.entry.amount.weight);
            }
        }
        let least = on_path.iter().copied().fold(0, u64::saturating_add) / 100;
        let kept = self
            .waits()?
            .iter()
            .filter(|(key, sums)| sums.blocked > 0 && self.select(key.thread, key.stack, None).is_some());
        let kept = kept.filter(|(key, _)| on_path[key.thread.index()] >= least || key.reason == WaitReason::Disk);
        let waits = kept.map(|(key, sums)| {
            let wait = LongWait {
                program: program_name(&self.catalog[self.catalog[key.thread].process]),
                subcommand: subcommand(&self.catalog[self.catalog[key.thread].process]),
                cause: self.cause(key),
                site: self.call_site(key.stack),
                waker_site: if let Waker::Thread(_, stack) = key.waker { self.call_site(stack) } else { Vec::new() },
            };
            (wait, Amount::exact(sums.blocked))
        });
        Ok(largest(waits.filter(|(wait, _)| wait.cause.reason != WaitReason::Unknown || !wait.site.is_empty()), count))
    }

    /// The largest parts of the critical path. Waits go by call site, and the other states by program.
    pub fn path_parts(&self, count: usize) -> Result<Vec<((State, LongWait<'p>), Amount)>> {
        let parts = self.path_sites()?.into_iter().map(|((state, part), time)| match state {
            State::Blocked(_) => ((state, part), time),
            _ => ((state, LongWait { site: Vec::new(), ..part }), Amount::exact(time.weight)),
        });
        Ok(largest(parts, count))
    }

    /// The critical path by state and call site, the largest first.
    pub fn path_sites(&self) -> Result<Vec<((State, LongWait<'p>), Amount)>> {
        let parts = self.critical_path()?.iter().filter_map(|step| {
            let super::Detail::State(state) = step.entry.detail else { return None };
            let part = LongWait {
                program: program_name(&self.catalog[self.catalog[step.entry.thread].process]),
                subcommand: subcommand(&self.catalog[self.catalog[step.entry.thread].process]),
                cause: step.wait.map(|key| self.cause(&key)).unwrap_or_default(),
                site: self.call_site(self.select_stack(step.entry.stack, None)?),
                waker_site: Vec::new(),
            };
            Some(((state, part), step.entry.amount))
        });
        Ok(largest(parts, usize::MAX))
    }

    /// The call sites with the largest amounts.
    pub fn top_sites(&self, weights: &Weights, count: usize) -> Vec<(Vec<FunctionId>, Amount)> {
        let site = |stack| match self.skipped_functions(&weights.measure, stack) {
            0 => self.call_site(stack),
            skipped => self.functions_of(stack).skip(skipped).take(CALLERS).collect(),
        };
        let sites = weights.by_stack().map(|(stack, amount)| (site(stack), amount));
        largest(sites.filter(|(site, _)| !site.is_empty()), count)
    }

    /// Amounts by the layer of the innermost frame, the largest first.
    pub fn own_by_layer(&self, weights: &Weights) -> Vec<(Layer, Amount)> {
        largest(weights.entries.iter().map(|entry| (self.layer_of(entry), entry.amount)), usize::MAX)
    }

    /// Context switches that the thread did not ask for.
    pub fn preemptions(&self) -> Result<u64> {
        let mut count = 0;
        for (key, sums) in self.waits()? {
            if key.reason == WaitReason::Preempted && self.select(key.thread, key.stack, None).is_some() {
                add(&mut count, sums.switches);
            }
        }
        Ok(count)
    }

    /// The innermost few user functions. The C library's inner workings are left out, since they are the same at
    /// every site.
    fn call_site(&self, stack: StackId) -> Vec<FunctionId> {
        let user =
            || self.functions_of(self.user_part(stack)).filter(|&id| self.functions[id].kind != ModuleKind::Marker);
        // Below `exit`, the C library goes on to the root of the stack.
        let runs_main = |id: FunctionId| self.functions[id].name.starts_with("__libc_start_");
        let entry = user().position(|id| !self.is_in_libc(id) || runs_main(id)).unwrap_or(0).saturating_sub(1);
        user().skip(entry).take(CALLERS).collect()
    }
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
