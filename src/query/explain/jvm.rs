//! What a JVM costs its program: the time for which it stops threads, and the CPU time of its own.

use crate::profile::{Wait, WaitReason};
use crate::query::amount::add;
use crate::query::select::{JvmStack, thread_stem};
use crate::query::tally::{Tally, Window};
use crate::query::{Amount, Query, Result, Weights};
use rustc_hash::FxHashSet;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// The waits that have one reason, in nanoseconds.
#[derive(Default)]
pub struct Stops {
    /// The time in which at least one thread was in such a wait.
    pub wall: u64,
    /// The longest unbroken stretch of that.
    pub longest: u64,
    /// The sum over all threads.
    pub blocked: u64,
}

pub fn stops(query: &Query, reason: WaitReason) -> Result<Stops> {
    let (catalog, mut stretches, mut stops) = (query.catalog, Vec::new(), Stops::default());
    if !query.tallies.waits()?.keys().any(|key| key.reason == reason) {
        return Ok(stops);
    }
    query.for_each_row(|wait: &Wait| {
        if wait.reason == reason && query.select(wait.thread, wait.stack, None).is_some() {
            let stretch = Window::of(wait.start, wait.blocked).within(query.window);
            add(&mut stops.blocked, stretch.length());
            if wait.is_total() {
                return;
            }
            stretches.push((catalog[catalog[wait.thread].process].run.index(), stretch.start, stretch.length()));
        }
    })?;
    stretches.sort_unstable();
    for of_run in stretches.chunk_by(|one, other| one.0 == other.0) {
        let (mut since, mut until) = (0, 0);
        for &(_, start, length) in of_run.iter().filter(|stretch| stretch.2 > 0) {
            if start > until {
                (since, until) = (start, start);
            }
            let more = start.saturating_add(length).saturating_sub(until);
            until += more;
            add(&mut stops.wall, more);
            stops.longest = stops.longest.max(until - since);
        }
    }
    Ok(stops)
}

/// The CPU time of the JVM's own threads, by what their names have in common, the largest first.
pub fn own_threads_of_jvm(query: &Query, cpu: &Weights) -> Result<Vec<(String, Amount)>> {
    if !query.functions.has_jvm {
        return Ok(Vec::new());
    }
    let (mut by_thread, mut of_program) = (Tally::<_, Amount>::default(), FxHashSet::default());
    let waits = query.tallies.waits()?.keys().map(|key| (key.thread, key.stack, Amount::default()));
    for (thread, stack, amount) in cpu.entries.iter().map(|it| (it.thread, it.stack, it.amount)).chain(waits) {
        // A thread of the program looks like one of the JVM's as it starts and ends.
        let stack = (!of_program.contains(&thread)).then(|| JvmStack::of(query.catalog, &query.functions, stack));
        match stack.flatten() {
            Some(stack) if stack.runs_java() => _ = of_program.insert(thread),
            Some(stack) if stack.is_of_own_thread() => *by_thread.entry(thread).or_default() += amount,
            _ => {}
        }
    }
    by_thread.retain(|thread, _| !of_program.contains(thread));
    let mut by_name: BTreeMap<String, Amount> = BTreeMap::new();
    for (thread, amount) in by_thread {
        *by_name.entry(thread_stem(&query.catalog[thread].name)).or_default() += amount;
    }
    let mut by_name = Vec::from_iter(by_name);
    by_name.sort_by_key(|(_, amount)| Reverse(amount.weight));
    Ok(by_name)
}
