//! The critical path: the chain of work and waits that the end of the run had to wait for.
//!
//! The walk goes back in time on one thread. Where another target woke that thread, or started it, the walk moves to
//! that one. So each instant is booked exactly once, and a thread that nobody waited for is never visited.

mod ends;
mod history;

use super::amount::add;
use super::cpu::shrinker;
use super::tally::{Tally, WaitKey, cached};
use super::time::Window;
use super::{Amount, Detail, Entry, Query, Result, State};
use crate::profile::{Marker, Metric, Sample, Slice, StackId, ThreadId, Wait, Waker};
use history::{History, Pause};
use std::collections::BTreeMap;

/// The time that the path spent in one state at one stack.
#[derive(Clone, Copy)]
pub(super) struct Step {
    pub entry: Entry,
    /// Set for blocked time.
    pub wait: Option<WaitKey>,
}

struct Walk {
    window: Window,
    histories: Vec<History>,
    kinds: Vec<WaitKey>,
    creators: Vec<Option<ThreadId>>,
    /// For each kind of wait, the blocked and run-queue time on the path.
    waited: Vec<[u64; 2]>,
    /// For each thread, the spans in which the path is on it and it is in no wait, the latest first.
    spans: Vec<Vec<(u64, u64)>>,
    unrecorded: Tally<ThreadId, u64>,
}

impl Walk {
    /// It ends, since each turn uses up a wait or moves to an older thread.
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

fn step(thread: ThreadId, stack: StackId, state: State, amount: Amount) -> Step {
    Step { entry: Entry { thread, stack, detail: Detail::State(state), amount }, wait: None }
}

impl Query<'_> {
    /// Whether the recording says what ended its waits. Without that, the path cannot leave a thread.
    pub fn has_wakers(&self) -> Result<bool> {
        Ok(self.waits()?.keys().any(|key| key.waker != Waker::Unknown))
    }

    /// For each thread, the one on which the path goes on from its start.
    pub fn creators(&self) -> Vec<Option<ThreadId>> {
        ends::creators(self.catalog)
    }

    /// Threads blocked, and the source did not see what woke them.
    pub(super) fn lacks_wakers(&self) -> Result<bool> {
        let is_blind = |key: &WaitKey| key.stack == Marker::NoStack.stack() && key.waker == Waker::Unknown;
        let waits = self.waits()?;
        Ok(waits.keys().all(is_blind) && waits.values().any(|sums| sums.blocked > 0))
    }

    /// Clipped to the time window. The filters on stacks are not applied.
    pub(super) fn critical_path(&self) -> Result<&Vec<Step>> {
        cached(&self.tallies.critical_path, |steps: &mut Vec<Step>| {
            let mut walk = self.load_waits()?;
            for (thread, end) in self.path_ends()? {
                walk.back_from(self, thread, end);
            }
            walk.histories = Vec::new();
            for (key, &[blocked, runqueue]) in walk.kinds.iter().zip(&walk.waited) {
                let at = |state, time| step(key.thread, key.stack, state, Amount::exact(time));
                steps.push(Step { wait: Some(*key), ..at(State::Blocked(key.reason), blocked) });
                steps.push(at(State::Runqueue, runqueue));
            }
            self.explain_spans(&walk, steps)?;
            steps.retain(|step| step.entry.amount.weight > 0);
            Ok(())
        })
    }

    fn load_waits(&self) -> Result<Walk> {
        let threads = self.catalog.threads.len();
        let (mut histories, mut kinds) = (vec![History::default(); threads], Vec::new());
        let mut indexes: Tally<WaitKey, usize> = Tally::default();
        self.scan(|wait: &Wait| {
            // A total is no interval. Its time on the path ends up as not recorded.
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
        let creators = self.creators();
        Ok(Walk { window: self.window, histories, kinds, creators, waited, spans, unrecorded: Tally::default() })
    }

    /// Slices say how much of the spans was CPU time, and the samples inside them what it was spent on.
    fn explain_spans(&self, walk: &Walk, steps: &mut Vec<Step>) -> Result<()> {
        let mut timed = vec![0; walk.spans.len()];
        self.scan(|slice: &Slice| {
            let spans = walk.spans_from(slice.thread, slice.start.saturating_add(slice.duration));
            for &(start, end) in spans.iter().take_while(|span| span.1 > slice.start) {
                add(&mut timed[slice.thread.index()], Window { start, end }.overlap(slice.start, slice.duration));
            }
        })?;
        let is_cpu: Vec<bool> = self.catalog.metrics.iter().map(|metric| metric.name == Metric::CPU).collect();
        // In the order of the stacks, so that the viewer can round alike.
        let mut sampled = vec![BTreeMap::<StackId, Amount>::new(); walk.spans.len()];
        self.scan(|&Sample { time, thread, stack, metric, weight, .. }| {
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
}
