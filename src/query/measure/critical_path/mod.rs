//! The critical path: the chain of work and waits that the end of the run had to wait for.
//!
//! The walk goes back in time on one thread. Where another target woke that thread, or started it, the walk moves to
//! that one. So each instant is booked exactly once, and a thread that nobody waited for is never visited.

mod ends;
mod history;

pub use ends::creators;

use super::cpu::shrinker;
use crate::profile::{Marker, Metric, Sample, Slice, StackId, ThreadId, Wait, Waker};
use crate::query::amount::add;
use crate::query::tally::{PathStep, Tally, WaitKey, Window, cached};
use crate::query::{Amount, Detail, Entry, Query, Result, State};
use ends::path_ends;
use history::{History, Pause};
use std::collections::BTreeMap;

/// The state of the walk back in time, and the time that it has booked so far.
struct Walk {
    window: Window,
    /// For each thread, the waits that the walk has not yet passed.
    histories: Vec<History>,
    /// The distinct kinds of wait, which histories refer to by index.
    kinds: Vec<WaitKey>,
    /// For each thread, the one that started it.
    creators: Vec<Option<ThreadId>>,
    /// For each kind of wait, the blocked and run-queue time on the path.
    waited: Vec<[u64; 2]>,
    /// For each thread, the spans in which the path is on it and it is in no wait, the latest first.
    spans: Vec<Vec<(u64, u64)>>,
    /// Time on the path before a first thread's start or after a last one's end.
    unrecorded: Tally<ThreadId, u64>,
}

impl Walk {
    /// Walks from `now` on `thread` back to the start of the window. The loop ends, since each turn uses up a wait or
    /// moves to an older thread.
    fn back_from(&mut self, query: &Query, mut thread: ThreadId, mut now: u64) {
        let window = self.window;
        // Moves `now` back to `time`, and gives the part of that step which is in the window.
        let rewind = |now: &mut u64, time: u64| {
            let end = std::mem::replace(now, time.min(*now));
            window.overlap(*now, end - *now)
        };
        let after_exit = rewind(&mut now, query.catalog[thread].end.unwrap_or(u64::MAX));
        add(self.unrecorded.entry(thread).or_default(), after_exit);
        while now > window.start {
            let pause = self.histories[thread.index()].pop_before(now);
            let running = rewind(&mut now, pause.map_or(query.catalog[thread].start, |pause| pause.end));
            if running > 0 {
                let start = now.max(window.start);
                self.spans[thread.index()].push((start, start + running));
            }
            let Some(pause) = pause else {
                match self.creators[thread.index()] {
                    Some(creator) => thread = creator,
                    None => return add(self.unrecorded.entry(thread).or_default(), rewind(&mut now, 0)),
                }
                continue;
            };
            let [blocked, runqueue] = &mut self.waited[pause.kind];
            add(runqueue, rewind(&mut now, pause.woken));
            match self.kinds[pause.kind].waker {
                Waker::Thread(waker, _) if now == pause.woken && pause.woken > pause.start => thread = waker,
                _ => add(blocked, rewind(&mut now, pause.start)),
            }
        }
    }

    /// The spans of `thread` that begin at or before `time`, the latest first.
    fn spans_from(&self, thread: ThreadId, time: u64) -> &[(u64, u64)] {
        let spans = &self.spans[thread.index()];
        &spans[spans.partition_point(|span| span.0 > time)..]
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
    cached(&query.critical_path, |steps: &mut Vec<PathStep>| {
        let mut walk = load_waits(query)?;
        for (thread, end) in path_ends(query)? {
            walk.back_from(query, thread, end);
        }
        walk.histories = Vec::new();
        for (key, &[blocked, runqueue]) in walk.kinds.iter().zip(&walk.waited) {
            let at = |state, time| step(key.thread, key.stack, state, Amount::exact(time));
            steps.push(PathStep { wait: Some(*key), ..at(State::Blocked(key.reason), blocked) });
            steps.push(at(State::Runqueue, runqueue));
        }
        explain_spans(query, &walk, steps)?;
        steps.retain(|step| step.entry.amount.weight > 0);
        Ok(())
    })
}

/// Reads every thread's waits, ready for a walk.
fn load_waits(query: &Query) -> Result<Walk> {
    let threads = query.catalog.threads.len();
    let (mut histories, mut kinds) = (vec![History::default(); threads], Vec::new());
    let mut indexes: Tally<WaitKey, usize> = Tally::default();
    query.tallies.scan(|wait: &Wait| {
        // An overflow total has no start and end of its own. Its time on the path ends up as not recorded.
        if wait.switches <= 1 {
            let kind = *indexes.entry(WaitKey::of(wait)).or_insert_with_key(|key| {
                kinds.push(*key);
                kinds.len() - 1
            });
            let woken = wait.start.saturating_add(wait.blocked);
            let end = woken.saturating_add(wait.runqueue);
            histories[wait.thread.index()].push(Pause { start: wait.start, woken, end, kind });
        }
    })?;
    let (waited, spans) = (vec![[0; 2]; kinds.len()], vec![Vec::new(); threads]);
    let creators = creators(query.catalog);
    Ok(Walk { window: query.window, histories, kinds, creators, waited, spans, unrecorded: Tally::default() })
}

/// Adds steps for the spans in which the path was in no wait. Slices say how much of them was CPU time, and the samples
/// inside them what it was spent on. The rest is not recorded.
fn explain_spans(query: &Query, walk: &Walk, steps: &mut Vec<PathStep>) -> Result<()> {
    let mut timed = vec![0; walk.spans.len()];
    query.tallies.scan(|slice: &Slice| {
        let spans = walk.spans_from(slice.thread, slice.start.saturating_add(slice.duration));
        for &(start, end) in spans.iter().take_while(|span| span.1 > slice.start) {
            add(&mut timed[slice.thread.index()], Window { start, end }.overlap(slice.start, slice.duration));
        }
    })?;
    let is_cpu: Vec<bool> = query.catalog.metrics.iter().map(|metric| metric.name == Metric::CPU).collect();
    // The samples are scaled in the order of their stacks, so that the viewer can round alike.
    let mut sampled = vec![BTreeMap::<StackId, Amount>::new(); walk.spans.len()];
    query.tallies.scan(|&Sample { time, thread, stack, metric, weight, .. }| {
        if is_cpu[metric.index()] && walk.spans_from(thread, time).first().is_some_and(|span| time < span.1) {
            *sampled[thread.index()].entry(stack).or_default() += Amount::sampled(weight, 1);
        }
    })?;
    for (index, samples) in sampled.into_iter().enumerate() {
        let thread = ThreadId::from(index);
        let spanned: u64 = walk.spans[index].iter().map(|(start, end)| end - start).sum();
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
