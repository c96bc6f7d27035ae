//! The places at which pools wait, with what ended the waits.

use super::pools::is_unexplained;
use super::trails::{Trail, shared_trail, telling_part, trail};
use crate::profile::{StackId, TextId, WaitReason, Waker};
use crate::query::amount::add;
use crate::query::tally::{Tally, WaitKey, WaitSums};
use crate::query::{Query, Result};
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// The waits of one pool at one place, for one reason.
pub struct PoolWait {
    pub pool: usize,
    pub is_idle: bool,
    /// Whether it is for a lock, whatever the system call. Its wakers then held the lock.
    pub is_lock: bool,
    pub reason: WaitReason,
    pub syscall: Option<u32>,
    pub trail: Trail,
    pub blocked: u64,
    /// How many of the waits began inside the recording.
    pub count: u64,
    /// The locks, files or endpoints, with the longest waits first.
    pub objects: Vec<TextId>,
    /// With the longest waits first.
    pub wakers: Vec<PoolWaker>,
}

/// What ended some of a place's waits.
pub struct PoolWaker {
    /// One of the wakers. For a thread, the others have the same pool and trail.
    pub waker: Waker,
    pub pool: Option<usize>,
    pub trail: Trail,
    pub blocked: u64,
}

type Row<'q> = (&'q WaitKey, &'q WaitSums);

/// The places with stacks at which the kept threads were blocked, the longest first.
pub fn pool_waits(query: &Query) -> Result<Vec<PoolWait>> {
    let idleness = query.idleness()?;
    let is_kept = |(key, sums): &Row| {
        sums.blocked > 0 && !is_unexplained(key.stack) && query.select(key.thread, key.stack, None).is_some()
    };
    let rows = Vec::from_iter(query.tallies.waits()?.iter().filter(is_kept));
    let mut trails: Tally<StackId, Trail> = Tally::default();
    for stack in rows.iter().flat_map(|(key, _)| [key.stack, stack_of(key.waker)]) {
        trails.entry(stack).or_insert_with(|| trail(query, stack));
    }
    let mut places: BTreeMap<_, Vec<Row>> = BTreeMap::new();
    for (key, sums) in rows {
        let pool = idleness.pools[key.thread.index()];
        let place = if key.reason.is_pause() { Trail::new() } else { telling_part(&trails[&key.stack]) };
        let kind = (idleness.waits.has(key), idleness.is_lock(key));
        places.entry((pool, kind, key.reason, key.syscall, place)).or_default().push((key, sums));
    }
    let waits = places.into_iter().map(|((pool, (is_idle, is_lock), reason, syscall, _), rows)| PoolWait {
        pool,
        is_idle,
        is_lock,
        reason,
        syscall,
        trail: shared_trail(rows.iter().map(|(key, sums)| (&trails[&key.stack], sums.blocked)).collect()),
        blocked: blocked(&rows),
        count: rows.iter().map(|(_, sums)| sums.switches).fold(0, u64::saturating_add),
        objects: objects(&rows),
        wakers: wakers(&rows, &idleness.pools, &trails),
    });
    let mut waits = Vec::from_iter(waits);
    waits.sort_by_key(|wait| Reverse(wait.blocked));
    Ok(waits)
}

fn blocked(rows: &[Row]) -> u64 {
    rows.iter().map(|(_, sums)| sums.blocked).fold(0, u64::saturating_add)
}

fn stack_of(waker: Waker) -> StackId {
    if let Waker::Thread(_, stack) = waker { stack } else { StackId::EMPTY }
}

fn objects(rows: &[Row]) -> Vec<TextId> {
    let mut times: BTreeMap<TextId, u64> = BTreeMap::new();
    for (key, sums) in rows.iter().filter(|(key, _)| key.object != TextId::default()) {
        add(times.entry(key.object).or_default(), sums.blocked);
    }
    let mut objects = Vec::from_iter(times.keys().copied());
    objects.sort_by_key(|object| Reverse(times[object]));
    objects
}

fn wakers(rows: &[Row], pools: &[usize], trails: &Tally<StackId, Trail>) -> Vec<PoolWaker> {
    let mut groups: BTreeMap<_, Vec<Row>> = BTreeMap::new();
    for &(key, sums) in rows {
        let (rank, pool) = match key.waker {
            _ if key.reason.is_pause() => continue,
            Waker::Unknown => continue,
            Waker::Thread(thread, _) => (0, Some(pools[thread.index()])),
            Waker::Outside => (1, None),
            Waker::Interrupt => (2, None),
            Waker::Timer => (3, None),
        };
        groups.entry((rank, pool, telling_part(&trails[&stack_of(key.waker)]))).or_default().push((key, sums));
    }
    let wakers = groups.into_iter().map(|((_, pool, _), rows)| PoolWaker {
        waker: rows[0].0.waker,
        pool,
        trail: shared_trail(rows.iter().map(|(key, sums)| (&trails[&stack_of(key.waker)], sums.blocked)).collect()),
        blocked: blocked(&rows),
    });
    let mut wakers = Vec::from_iter(wakers);
    wakers.sort_by_key(|waker| Reverse(waker.blocked));
    wakers
}
