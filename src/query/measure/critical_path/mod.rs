//! The critical path: the chain of work and waits that the end of the run had to wait for.
//!
//! The walk goes back in time on one thread. Where another target woke that thread, or started it, the walk moves to
//! that one. So each instant is booked exactly once, and a thread that nobody waited for is never visited.
//! If the filter picks spans, each has a walk of its own, from its end to its start, and their times are summed.

mod ends;
mod history;

pub use ends::creators;

use super::cpu::shrinker;
use crate::profile::{Marker, Metric, Sample, Slice, StackId, ThreadId, Wait, Waker};
use crate::query::amount::add;
use crate::query::tally::{Path, PathStep, Tally, WaitKey, Window, cached};
use crate::query::{Amount, Detail, Entry, Query, Result, State};
use ends::path_ends;
use history::{History, Pause, Place};
use std::collections::BTreeMap;

/// The state of the walks back in time, and the time that they have booked so far.
struct Walk {
    window: Window,
    /// For each thread, the place after which its waits are too late for any walk that is still to come, and the waits.
    histories: Vec<(Place, History)>,
    /// The distinct kinds of wait, which histories refer to by index.
    kinds: Vec<WaitKey>,
    /// For each thread, the one that started it.
    creators: Vec<Option<ThreadId>>,
    /// For each kind of wait, the blocked and run-queue time on the path.
    waited: Vec<[u64; 2]>,
    /// For each lane, the start of its earliest walk so far. Walks that overlap in time have different lanes.
    lanes: Vec<u64>,
    /// For each thread and lane, the stretches in which the path is on the thread and it is in no wait, the latest
    /// first.
    running: Vec<BTreeMap<usize, Vec<Window>>>,
    /// Time on the path before a first thread's start or after a last one's end.
    unrecorded: Tally<ThreadId, u64>,
    visits: Tally<ThreadId, Window>,
}

impl Walk {
    /// Walks from the end of `stretch` on `thread` back to its start. No earlier walk may have ended before this one.
    /// The loop ends, since each turn uses up a wait or moves to an older thread.
    fn back_from(&mut self, query: &Query, mut thread: ThreadId, stretch: Window) {
        let (window, lane, mut now) = (stretch.within(self.window), self.take_lane(stretch), stretch.end);
        let mut places = Tally::<ThreadId, Place>::default();
        // Moves `now` back to `time` on a thread, and gives the part of that step which is in the window.
        let mut rewind = |now: &mut u64, thread: ThreadId, time: u64| {
            let end = std::mem::replace(now, time.min(*now));
            let part = Window { start: *now, end }.within(window);
            if part.length() > 0 {
                let visit = self.visits.entry(thread).or_insert(part);
                *visit = Window { start: visit.start.min(part.start), end: visit.end.max(part.end) };
            }
            part
        };
        let after_exit = rewind(&mut now, thread, query.catalog[thread].end.unwrap_or(u64::MAX));
        add(self.unrecorded.entry(thread).or_default(), after_exit.length());
        while now > window.start {
            let (latest, history) = &mut self.histories[thread.index()];
            let place = places.entry(thread).or_insert_with(|| {
                history.rewind(latest, stretch.end);
                *latest
            });
            let pause = history.pop_before(place, now);
            let running = rewind(&mut now, thread, pause.map_or(query.catalog[thread].start, |pause| pause.end));
            if running.length() > 0 {
                self.running[thread.index()].entry(lane).or_default().push(running);
            }
            let Some(pause) = pause else {
                match self.creators[thread.index()] {
                    Some(creator) => thread = creator,
                    None => {
                        return add(self.unrecorded.entry(thread).or_default(), rewind(&mut now, thread, 0).length());
                    }
                }
                continue;
            };
            let [blocked, runqueue] = &mut self.waited[pause.kind];
            add(runqueue, rewind(&mut now, thread, pause.woken).length());
            // The thread that ends a JVM's pause may have slept until it began, which held up nobody.
            let key = &self.kinds[pause.kind];
            match if key.reason.is_pause() { Waker::Unknown } else { key.waker } {
                Waker::Thread(waker, _) if now == pause.woken && pause.woken > pause.start => thread = waker,
                _ => add(blocked, rewind(&mut now, thread, pause.start).length()),
            }
        }
    }

    fn take_lane(&mut self, stretch: Window) -> usize {
        let lane = self.lanes.iter().position(|&start| start >= stretch.end).unwrap_or(self.lanes.len());
        self.lanes.resize(self.lanes.len().max(lane + 1), 0);
        self.lanes[lane] = stretch.start;
        lane
    }

    /// How much of a thread's stretch of time the path spent running there. It counts once for each walk.
    fn time_running(&self, thread: ThreadId, stretch: Window) -> u64 {
        let in_lane = |lane: &Vec<Window>| -> u64 {
            let earlier = &lane[lane.partition_point(|held| held.start >= stretch.end)..];
            earlier.iter().map(|held| held.within(stretch).length()).take_while(|&length| length > 0).sum()
        };
        self.running[thread.index()].values().map(in_lane).fold(0, u64::saturating_add)
    }
}

fn step(thread: ThreadId, stack: StackId, state: State, amount: Amount) -> PathStep {
    PathStep { entry: Entry { thread, stack, detail: Detail::State(state), amount }, wait: None }
}

/// Whether the recording says what ended its waits. Without that, the path cannot leave a thread.
pub fn has_wakers(query: &Query) -> Result<bool> {
    Ok(query.tallies.waits()?.keys().any(|key| key.waker != Waker::Unknown))
}

/// Whether threads blocked, and the source saw neither their stacks nor what woke them.
pub fn lacks_wakers(query: &Query) -> Result<bool> {
    let is_blind = |key: &WaitKey| key.stack == Marker::NoStack.stack() && key.waker == Waker::Unknown;
    let waits = query.tallies.waits()?;
    Ok(waits.keys().all(is_blind) && waits.values().any(|sums| sums.blocked > 0))
}

/// The time on the path, by thread, stack and state. It is clipped to the time window, and filters on stacks are not
/// applied.
pub fn critical_path<'q>(query: &'q Query) -> Result<&'q Vec<PathStep>> {
    Ok(&path(query)?.steps)
}

/// For each thread on the path, from its first moment there to its last.
pub fn path_visits<'q>(query: &'q Query) -> Result<&'q Tally<ThreadId, Window>> {
    Ok(&path(query)?.visits)
}

fn path<'q>(query: &'q Query) -> Result<&'q Path> {
    cached(&query.critical_path, |Path { steps, visits }| {
        let mut walk = load_waits(query)?;
        for (thread, stretch) in path_ends(query)? {
            walk.back_from(query, thread, stretch);
        }
        walk.histories = Vec::new();
        for (key, &[blocked, runqueue]) in walk.kinds.iter().zip(&walk.waited) {
            let at = |state, time| step(key.thread, key.stack, state, Amount::exact(time));
            let blocked = if query.tallies.left_out.has(key) { 0 } else { blocked };
            steps.push(PathStep { wait: Some(*key), ..at(State::Blocked(key.reason), blocked) });
            steps.push(at(State::Runqueue, runqueue));
        }
        explain_running(query, &walk, steps)?;
        *visits = walk.visits;
        steps.retain(|step| step.entry.amount.weight > 0);
        Ok(())
    })
}

/// Reads every thread's waits, ready for a walk.
fn load_waits(query: &Query) -> Result<Walk> {
    let threads = query.catalog.threads.len();
    let (mut histories, mut kinds) = (vec![History::default(); threads], Vec::new());
    let mut indexes: Tally<WaitKey, usize> = Tally::default();
    query.tallies.scan_whole(|wait: &Wait| {
        // An overflow total has no start and end of its own. Its time on the path ends up as not recorded.
        if !wait.is_total() {
            let kind = *indexes.entry(WaitKey::of(wait)).or_insert_with_key(|key| {
                kinds.push(*key);
                kinds.len() - 1
            });
            let woken = wait.start.saturating_add(wait.blocked);
            let end = woken.saturating_add(wait.runqueue);
            histories[wait.thread.index()].push(Pause { start: wait.start, woken, end, kind });
        }
    })?;
    Ok(Walk {
        window: query.window,
        histories: histories.into_iter().map(|history| (history.end(), history)).collect(),
        creators: creators(query.catalog),
        waited: vec![[0; 2]; kinds.len()],
        kinds,
        lanes: Vec::new(),
        running: vec![BTreeMap::new(); threads],
        unrecorded: Tally::default(),
        visits: Tally::default(),
    })
}

/// Adds steps for the stretches in which the path was in no wait. Slices say how much of them was CPU time, and the
/// samples inside them what it was spent on. The rest is not recorded.
fn explain_running(query: &Query, walk: &Walk, steps: &mut Vec<PathStep>) -> Result<()> {
    let mut timed = vec![0; walk.running.len()];
    query.tallies.scan_whole(|slice: &Slice| {
        add(&mut timed[slice.thread.index()], walk.time_running(slice.thread, Window::of(slice.start, slice.duration)));
    })?;
    let is_cpu: Vec<bool> = query.catalog.metrics.iter().map(|metric| metric.name == Metric::CPU).collect();
    // The samples are scaled in the order of their stacks, so that the viewer can round alike.
    let mut sampled = vec![BTreeMap::<StackId, Amount>::new(); walk.running.len()];
    query.tallies.scan_whole(|&Sample { time, thread, stack, metric, weight, .. }| {
        let walks = if is_cpu[metric.index()] { walk.time_running(thread, Window::of(time, 1)) } else { 0 };
        if walks > 0 {
            *sampled[thread.index()].entry(stack).or_default() += Amount::sampled(weight.saturating_mul(walks), 1);
        }
    })?;
    for (index, samples) in sampled.into_iter().enumerate() {
        let thread = ThreadId::from(index);
        let spanned = walk.time_running(thread, Window::ALL);
        let (cpu, explained) = (timed[index].min(spanned), samples.values().copied().sum::<Amount>().weight);
        let mut shrink = shrinker(explained, cpu);
        steps.extend(samples.into_iter().map(|(stack, amount)| {
            step(thread, stack, State::Cpu, Amount::sampled(shrink(amount.weight), amount.samples))
        }));
        let unrecorded = (spanned - cpu).saturating_add(walk.unrecorded.get(&thread).copied().unwrap_or(0));
        steps.extend([
            step(thread, Marker::Unsampled.stack(), State::Cpu, Amount::exact(cpu.saturating_sub(explained))),
            step(thread, Marker::NoStack.stack(), State::Unrecorded, Amount::exact(unrecorded)),
        ]);
    }
    Ok(())
}
