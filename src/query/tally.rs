//! The passes over the file. Each sums one kind of row within the time window; the other filters apply afterwards.

use super::amount::add;
use super::critical_path::Step;
use super::heap::HeapSums;
use super::sample_counter::SampleCounter;
use super::{Query, Result};
use crate::profile::{
    CallCount, MetricId, Sample, Slice, StackId, Syscall, TextId, ThreadId, UNKNOWN_CPU, Wait, WaitReason, Waker,
};
use rustc_hash::FxHashMap;
use std::cell::OnceCell;

pub(super) type Tally<Key, Sums> = FxHashMap<Key, Sums>;
pub(super) type Site = (ThreadId, StackId);

#[derive(Default)]
pub(super) struct Tallies {
    /// Without and with the CPU in the key, which multiplies the size.
    samples: [OnceCell<Tally<SampleKey, SampleSums>>; 2],
    slices: OnceCell<Tally<(ThreadId, u32), u64>>,
    waits: OnceCell<Tally<WaitKey, WaitSums>>,
    syscalls: OnceCell<Tally<(Site, u32), SyscallSums>>,
    calls: OnceCell<Tally<Site, u64>>,
    pub critical_path: OnceCell<Vec<Step>>,
    pub heap: OnceCell<Tally<Site, HeapSums>>,
    /// Which functions are allocator wrappers.
    pub wrappers: OnceCell<Vec<bool>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct SampleKey {
    pub thread: ThreadId,
    pub stack: StackId,
    pub metric: MetricId,
    pub cpu: u32,
}

#[derive(Clone, Copy, Default)]
pub(super) struct SampleSums {
    pub weight: u64,
    pub samples: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct WaitKey {
    pub thread: ThreadId,
    pub stack: StackId,
    pub reason: WaitReason,
    pub object: TextId,
    pub waker: Waker,
    pub call: Option<u32>,
}

impl WaitKey {
    pub fn of(&Wait { thread, stack, reason, object, waker, call, .. }: &Wait) -> Self {
        Self { thread, stack, reason, object, waker, call }
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct WaitSums {
    pub blocked: u64,
    pub runqueue: u64,
    pub switches: u64,
}

#[derive(Clone, Copy, Default)]
pub(super) struct SyscallSums {
    pub calls: u64,
    pub errors: u64,
    pub time: u64,
}

pub(super) fn cached<T: Default>(cell: &OnceCell<T>, fill: impl FnOnce(&mut T) -> Result<()>) -> Result<&T> {
    if let Some(tally) = cell.get() {
        return Ok(tally);
    }
    let mut tally = T::default();
    fill(&mut tally)?;
    Ok(cell.get_or_init(|| tally))
}

impl Query<'_> {
    pub(super) fn samples(&self, by_cpu: bool) -> Result<&Tally<SampleKey, SampleSums>> {
        cached(&self.tallies.samples[usize::from(by_cpu)], |tally| {
            let mut counter = SampleCounter::new(tally, self.catalog.stacks.len());
            self.scan(|&Sample { time, thread, cpu, stack, metric, weight }| {
                if self.window.contains(time) {
                    let cpu = if by_cpu { cpu } else { UNKNOWN_CPU };
                    counter.count(SampleKey { thread, stack, metric, cpu }, weight);
                }
            })?;
            counter.finish();
            if self.catalog.runs.iter().any(|run| run.totals.is_some()) {
                self.count_summed_samples(tally);
            }
            Ok(())
        })
    }

    /// For callers that do not care about CPUs, and should not cause a second pass.
    pub(super) fn any_samples(&self) -> Result<&Tally<SampleKey, SampleSums>> {
        self.samples(self.tallies.samples[1].get().is_some())
    }

    /// CPU time by thread and CPU. Slices outside the window leave a zero, which shows that the thread was timed.
    pub(super) fn slices(&self) -> Result<&Tally<(ThreadId, u32), u64>> {
        cached(&self.tallies.slices, |tally| {
            self.scan(|slice: &Slice| {
                let time = self.window.overlap(slice.start, slice.duration);
                add(tally.entry((slice.thread, slice.cpu)).or_default(), time);
            })
        })
    }

    pub(super) fn waits(&self) -> Result<&Tally<WaitKey, WaitSums>> {
        cached(&self.tallies.waits, |tally| {
            self.scan(|wait: &Wait| {
                let Wait { start, blocked, runqueue, switches, .. } = *wait;
                let starts_inside = u64::from(self.window.contains(start));
                let (blocked, runqueue) = match switches {
                    // A total is no interval, so it cannot be clipped.
                    2.. => (blocked * starts_inside, runqueue * starts_inside),
                    _ => {
                        let woken = start.saturating_add(blocked);
                        (self.window.overlap(start, blocked), self.window.overlap(woken, runqueue))
                    }
                };
                if blocked | runqueue | starts_inside != 0 {
                    let sums = tally.entry(WaitKey::of(wait)).or_default();
                    add(&mut sums.blocked, blocked);
                    add(&mut sums.runqueue, runqueue);
                    add(&mut sums.switches, u64::from(switches) * starts_inside);
                }
            })
        })
    }

    /// A call counts in the window in which it ends, and its time is clipped.
    pub(super) fn syscalls(&self) -> Result<&Tally<(Site, u32), SyscallSums>> {
        cached(&self.tallies.syscalls, |tally| {
            self.scan(|call: &Syscall| {
                let is_total = call.calls > 1;
                let end = if is_total { call.start } else { call.start.saturating_add(call.duration) };
                let counts = u64::from(self.window.contains(end));
                let time =
                    if is_total { call.duration * counts } else { self.window.overlap(call.start, call.duration) };
                if time | counts != 0 {
                    let sums = tally.entry(((call.thread, call.stack), call.number)).or_default();
                    add(&mut sums.calls, u64::from(call.calls) * counts);
                    add(&mut sums.errors, u64::from(call.errors) * counts);
                    add(&mut sums.time, time);
                }
            })
        })
    }

    pub(super) fn calls(&self) -> Result<&Tally<Site, u64>> {
        cached(&self.tallies.calls, |tally| {
            self.scan(|row: &CallCount| {
                if self.window.contains(row.time) {
                    add(tally.entry((row.thread, row.stack)).or_default(), row.calls);
                }
            })
        })
    }
}
