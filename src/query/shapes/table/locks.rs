//! The rows of `--by lock`.
//!
//! A lock's holder is whoever ended a wait for it, at the stack where it let go.

use super::lock_kinds::{LockKind, LockName, LockStacks};
use super::row::{LockFigures, LockSite, Release, TableRow};
use crate::profile::{LockHint, ThreadId, WaitReason, Waker};
use crate::query::amount::add;
use crate::query::measure::selected_waits;
use crate::query::tally::Tally;
use crate::query::{Amount, FunctionId, Measure, Query, QueryError, Result, Weights, program_name};
use rustc_hash::FxHashSet;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// A program, and the innermost of its own functions.
type Site<'q> = (&'q str, Vec<FunctionId>);

#[derive(Default)]
struct Lock<'q> {
    weight: u64,
    idle: u64,
    waits: u64,
    waiters: Tally<Site<'q>, u64>,
    holders: Tally<Site<'q>, u64>,
    unheld: BTreeMap<Release, u64>,
    waiting_threads: FxHashSet<ThreadId>,
    waking_threads: FxHashSet<ThreadId>,
}

pub fn lock_rows(query: &Query, weights: &Weights) -> Result<Vec<TableRow>> {
    let catalog = query.catalog;
    let program = |thread: ThreadId| program_name(&catalog[catalog[thread].process]);
    let (mut stacks, mut locks) = (LockStacks::new(query), Tally::<_, Lock>::default());
    let waits = selected_waits(query, &weights.measure)?.ok_or_else(|| not_kept(&weights.measure))?;
    for (key, sums, weight) in waits {
        let Some(name) = stacks.lock(key) else { continue };
        let kind = name.kind;
        let lock = locks.entry(name).or_default();
        add(&mut lock.weight, weight);
        add(&mut lock.idle, if kind.may_signal() && query.idleness()?.waits.has(key) { weight } else { 0 });
        add(&mut lock.waits, sums.switches);
        add(lock.waiters.entry((program(key.thread), stacks.site(key.stack))).or_default(), weight);
        lock.waiting_threads.insert(key.thread);
        let sum = match key.waker {
            Waker::Thread(thread, stack) => {
                lock.waking_threads.insert(thread);
                lock.holders.entry((program(thread), stacks.site(stack))).or_default()
            }
            Waker::Outside => lock.unheld.entry(Release::Outside).or_default(),
            Waker::Timer => lock.unheld.entry(Release::Timeout).or_default(),
            Waker::Interrupt | Waker::Unknown => lock.unheld.entry(Release::Unseen).or_default(),
        };
        add(sum, weight);
    }
    let rows = locks.into_iter().map(|(LockName { name, kind, owner }, lock)| {
        let amount = Amount::exact(lock.weight);
        let module = owner.map(String::from);
        TableRow {
            name,
            own: amount,
            total: amount,
            module,
            lock: Some(figures(query, kind, lock)),
            ..TableRow::default()
        }
    });
    Ok(rows.collect())
}

fn figures(query: &Query, kind: LockKind, lock: Lock) -> Box<LockFigures> {
    // Threads that take turns at a semaphore use it as a lock, even if they do nothing else.
    let takes_turns = !lock.waiting_threads.is_disjoint(&lock.waking_threads);
    let holders = largest_first(query, lock.holders);
    let mut by_function: BTreeMap<&str, u64> = BTreeMap::new();
    for site in &holders {
        add(by_function.entry(site.functions.first().unwrap_or(&site.program)).or_default(), site.weight);
    }
    Box::new(LockFigures {
        kind: kind.name(),
        waits: lock.waits,
        is_idle: lock.idle > lock.weight / 2 && !takes_turns,
        holder: by_function.into_iter().max_by_key(|&(_, weight)| weight).map(|(function, _)| function.into()),
        waiters: largest_first(query, lock.waiters),
        holders,
        unheld: lock.unheld.into_iter().filter(|&(_, weight)| weight > 0).collect(),
    })
}

fn largest_first(query: &Query, sites: Tally<Site, u64>) -> Vec<LockSite> {
    let mut sites =
        Vec::from_iter(sites.into_iter().filter(|&(_, weight)| weight > 0).map(|((program, ids), weight)| {
            let functions = ids.into_iter().map(|id| query.functions[id].name.to_string()).collect();
            LockSite { program: program.into(), functions, weight }
        }));
    sites.sort_by(|a, b| {
        (Reverse(a.weight), &a.functions, &a.program).cmp(&(Reverse(b.weight), &b.functions, &b.program))
    });
    sites
}

fn not_kept(measure: &Measure) -> QueryError {
    QueryError::Unanswerable(format!(
        "`{}` is not kept by lock; use --metric wait, runqueue or switches",
        measure.name()
    ))
}

/// What a table of locks leaves out.
#[derive(Clone, Debug, Default)]
pub struct BesideLocks {
    /// The waits on futexes that are not locks, by kind.
    pub others: BTreeMap<&'static str, u64>,
    /// The file is from a wallprof that did not record which lock.
    pub lacks_names: bool,
}

impl BesideLocks {
    pub fn new(query: &Query, measure: &Measure) -> Result<Self> {
        let (mut stacks, mut beside) = (LockStacks::new(query), Self::default());
        let waits = selected_waits(query, measure)?.unwrap_or_default();
        for (key, _, weight) in
            waits.into_iter().filter(|&(key, _, weight)| key.reason == WaitReason::Lock && weight > 0)
        {
            match stacks.kind(key) {
                LockKind::File => {}
                kind if kind.is_lock() => beside.lacks_names |= key.lock == LockHint::None,
                kind => add(beside.others.entry(kind.name()).or_default(), weight),
            }
        }
        Ok(beside)
    }
}
