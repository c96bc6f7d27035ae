//! Tells waits for work from waits that delay work, by the shape of stacks and not by the names of programs.
//!
//! `sightings` sums each thread's waits by stack, and `kinds` says what each could be. Threads of one program that
//! wait at one place run the same loop, so they form a pool and share their evidence. `main_loop` then picks, of a
//! pool's places, those of its main loop. All of it covers the whole recording, so that no other filter changes it.

mod goroutines;
mod java;
mod kinds;
mod main_loop;
mod paths;
mod sightings;

use super::functions::{FunctionId, Functions};
use super::jvm::{JvmStack, thread_stem};
use super::node::Node;
use crate::profile::{Catalog, Metric, Sample, StackId, ThreadId, WaitReason};
use crate::query::Result;
use crate::query::amount::add;
use crate::query::tally::{IdleWaits, Tallies, Tally, WaitKey};
use java::Dispatchers;
use kinds::WaitKind;
use main_loop::{Place, Work};
use paths::Path;
use sightings::{Seen, Sighting};

/// Which waits of a recording are idle, and which threads do like work.
#[derive(Default)]
pub struct Idleness {
    pub waits: IdleWaits,
    /// For each thread, a number that the threads of one pool share.
    pub pools: Vec<usize>,
    /// Whether any wait has a user stack. Without one, nothing is known to be idle.
    pub has_stacks: bool,
    /// Whether any thread waits in Go's scheduler.
    pub has_scheduler: bool,
    /// The first thread of each `java`, which only waits for the one that runs `main`.
    pub launchers: Vec<ThreadId>,
    /// For each process, whether it has a JVM.
    pub is_jvm: Vec<bool>,
    kinds: Tally<(StackId, WaitReason, Option<u32>), WaitKind>,
}

/// The places at which one pool waits, and what was seen at each.
#[derive(Default)]
struct Pool<'s> {
    places: Vec<Place<'s>>,
    sightings: Vec<Vec<&'s Sighting>>,
    threads: Vec<ThreadId>,
    /// Whether it is one of Node's, whose wait for work is known by name.
    is_known: bool,
}

impl Idleness {
    pub fn new(catalog: &Catalog, functions: &Functions, tallies: &Tallies) -> Result<Self> {
        let mut seen = Vec::from_iter(sightings::gather(catalog, tallies)?);
        seen.sort_unstable_by_key(|&(sighting, _)| sighting);
        let mut paths: Tally<StackId, Path> = Tally::default();
        for (sighting, _) in &seen {
            paths.entry(sighting.stack).or_insert_with(|| Path::of(catalog, functions, sighting.stack));
        }
        seen.retain(|(sighting, _)| !paths[&sighting.stack].functions.is_empty());
        let (is_jvm, launchers) = find_jvms(catalog, functions, &seen);
        let pool_of = pools_of_threads(catalog, &seen, &paths, &is_jvm);

        let dispatchers = Dispatchers::new(catalog, functions);
        let turns = java::turns(catalog, functions, tallies, &pool_of, &dispatchers)?;
        let mut pools: Tally<usize, Pool> = Tally::default();
        let (mut kinds, mut indexes) = (Tally::<_, WaitKind>::default(), Tally::default());
        let (mut waits, mut verdicts) = (IdleWaits::default(), Tally::default());
        for (sighting, sums) in &seen {
            let Sighting { thread, stack, reason, syscall } = *sighting;
            let (path, id) = (&paths[&stack], pool_of[thread.index()]);
            let node = Node { catalog, functions };
            let verdict = *verdicts.entry(stack).or_insert_with(|| node.waits_for_work(&path.functions));
            if verdict == Some(true) && matches!(reason, WaitReason::Poll | WaitReason::Lock) {
                pools.entry(id).or_default().is_known = true;
                waits.insert(thread, stack, path.user_stack, reason);
                continue;
            }
            let kind = *kinds.entry((stack, reason, syscall)).or_insert_with(|| {
                let in_jvm = JvmStack::of(catalog, functions, stack).and_then(|it| dispatchers.kind(&it, reason));
                in_jvm.unwrap_or_else(|| WaitKind::of(catalog, functions, path, reason, syscall))
            });
            if !kind.may_be_idle() || verdict.is_some() || turns.contains(&(thread, stack)) {
                continue;
            }
            let pool = pools.entry(id).or_default();
            let index = *indexes.entry((id, &path.functions, kind)).or_insert_with(|| {
                pool.places.push(Place { path, kind, seen: Seen::default() });
                pool.sightings.push(Vec::new());
                pool.places.len() - 1
            });
            pool.places[index].seen.absorb(sums);
            pool.sightings[index].push(sighting);
            if pool.threads.last() != Some(&thread) {
                pool.threads.push(thread);
            }
        }

        pools.retain(|_, pool| !pool.is_known);
        let samples = samples_in_loops(catalog, tallies, &pools)?;
        for (id, pool) in &pools {
            let stacks = samples.get(id).into_iter().flatten();
            let work = stacks.map(|(&stack, &samples)| Work { path: Path::of(catalog, functions, stack), samples });
            for index in main_loop::idle_places(functions, &pool.places, work.collect(), pool.threads.len()) {
                for &&Sighting { thread, stack, reason, .. } in &pool.sightings[index] {
                    waits.insert(thread, stack, paths[&stack].user_stack, reason);
                }
            }
        }
        waits.goroutines.extend(goroutines::idle_stacks(catalog, functions, tallies)?);
        let has_scheduler = kinds.values().any(|&kind| kind == WaitKind::Scheduler);
        Ok(Self { waits, pools: pool_of, has_stacks: !seen.is_empty(), has_scheduler, launchers, is_jvm, kinds })
    }

    /// Whether a wait is for a lock, and not for a condition or a semaphore, which the kernel cannot tell from one.
    pub fn is_lock(&self, key: &WaitKey) -> bool {
        self.kinds.get(&(key.stack, key.reason, key.syscall)) == Some(&WaitKind::Lock)
    }
}

/// For each process, whether it has a JVM, and the threads that only launch one.
fn find_jvms(catalog: &Catalog, functions: &Functions, seen: &[(Sighting, Seen)]) -> (Vec<bool>, Vec<ThreadId>) {
    let (mut is_jvm, mut launchers) = (vec![false; catalog.processes.len()], Vec::new());
    for &(Sighting { thread, stack, reason, .. }, _) in seen {
        let process = catalog[thread].process;
        let is_first = catalog[thread].tid == catalog[process].pid;
        if let Some(stack) = JvmStack::of(catalog, functions, stack) {
            is_jvm[process.index()] |= stack.is_in_jvm();
            launchers.extend((is_first && reason == WaitReason::Lock && stack.is_of_launcher()).then_some(thread));
        }
    }
    (is_jvm, launchers)
}

/// Joins the threads of one program that wait under the same functions. Those that never wait go by their names.
fn pools_of_threads(
    catalog: &Catalog,
    seen: &[(Sighting, Seen)],
    paths: &Tally<StackId, Path>,
    is_jvm: &[bool],
) -> Vec<usize> {
    fn leader(leaders: &mut [usize], mut thread: usize) -> usize {
        while leaders[thread] != thread {
            leaders[thread] = leaders[leaders[thread]];
            thread = leaders[thread];
        }
        thread
    }
    let program = |thread: ThreadId| {
        let process = &catalog[catalog[thread].process];
        if process.executable.is_empty() { &*process.name } else { &*process.executable }
    };
    let mut leaders = Vec::from_iter(0..catalog.threads.len());
    let mut has_waited = vec![false; leaders.len()];
    let mut first_at: Tally<(&str, Option<String>, &[FunctionId]), usize> = Tally::default();
    let mut blocked = vec![0; leaders.len()];
    seen.iter().for_each(|(sighting, sums)| add(&mut blocked[sighting.thread.index()], sums.blocked));
    for (Sighting { thread, stack, .. }, sums) in seen {
        let path = &paths[stack];
        // All threads start and end in the same functions, and can wait there for a moment.
        if !path.own().is_empty() && (sums.recurs() || sums.blocked >= blocked[thread.index()] / 10) {
            has_waited[thread.index()] = true;
            // In Java, the threads of different executors wait at one place, but each executor names its own.
            let stem = is_jvm[catalog[*thread].process.index()].then(|| thread_stem(&catalog[*thread].name));
            let first = *first_at.entry((program(*thread), stem, &path.functions)).or_insert(thread.index());
            let (one, other) = (leader(&mut leaders, first), leader(&mut leaders, thread.index()));
            leaders[one.max(other)] = one.min(other);
        }
    }
    let mut first_named = Tally::default();
    for (index, thread) in catalog.threads.iter().enumerate().filter(|&(index, _)| !has_waited[index]) {
        let stem = thread.name.trim_end_matches(|letter: char| letter.is_ascii_digit());
        let is_main = thread.tid == catalog[thread.process].pid;
        leaders[index] = *first_named.entry((program(index.into()), stem, is_main)).or_insert(index);
    }
    (0..leaders.len()).map(|thread| leader(&mut leaders, thread)).collect()
}

/// The samples of CPU time by pool and stack. Those from before a pool first waits in a loop are left out, since
/// starting up can cost more than all the work after it.
fn samples_in_loops(
    catalog: &Catalog,
    tallies: &Tallies,
    pools: &Tally<usize, Pool>,
) -> Result<Tally<usize, Tally<StackId, u64>>> {
    let mut loops = vec![None; catalog.threads.len()];
    for (&id, pool) in pools {
        let since = pool.places.iter().filter(|place| place.may_be_loop()).map(|place| place.seen.first).min();
        pool.threads.iter().for_each(|thread| loops[thread.index()] = since.map(|since| (id, since)));
    }
    let mut samples: Tally<usize, Tally<StackId, u64>> = Tally::default();
    if loops.iter().any(Option::is_some) {
        let is_cpu = Vec::from_iter(catalog.metrics.iter().map(|metric| metric.name == Metric::CPU));
        tallies.scan_whole(|sample: &Sample| {
            if let Some((pool, since)) = loops[sample.thread.index()]
                && sample.time >= since
                && is_cpu[sample.metric.index()]
            {
                *samples.entry(pool).or_default().entry(sample.stack).or_default() += 1;
            }
        })?;
    }
    Ok(samples)
}
