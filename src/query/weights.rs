//! One measure, summed by thread and stack. Every table, tree and export starts from this.

use super::heap::HeapSums;
use super::tally::{SyscallSums, WaitKey, WaitSums};
use super::{Amount, Measure, Query, QueryError, Result};
use crate::profile::{Catalog, ProcessId, StackId, ThreadId, WaitReason, Waker};
use std::collections::BTreeMap;

/// What else keeps entries apart. Entries of system call metrics are always apart by call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Split {
    None,
    /// For `cpu` and sampled events.
    Cpu,
    /// For `wait` and `wall`.
    Waker,
    /// For wall time, its parts and switches.
    Reason,
}

/// What a thread was doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum State {
    Cpu,
    Runqueue,
    Blocked(WaitReason),
    /// Before the first thread, after the last, or where events were lost.
    Unrecorded,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Runqueue => "run queue",
            Self::Blocked(reason) => reason.name(),
            Self::Unrecorded => "not recorded",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Detail {
    None,
    Cpu(u32),
    Syscall(u32),
    Waker(Waker),
    State(State),
}

impl Detail {
    pub(super) fn rank(self) -> (u8, u32, u32) {
        match self {
            Self::None => (0, 0, 0),
            Self::Cpu(cpu) => (1, cpu, 0),
            Self::Syscall(number) => (2, number, 0),
            Self::Waker(Waker::Unknown) => (3, 0, 0),
            Self::Waker(Waker::Interrupt) => (4, 0, 0),
            Self::Waker(Waker::Timer) => (5, 0, 0),
            Self::Waker(Waker::Outside) => (6, 0, 0),
            Self::Waker(Waker::Thread(thread, stack)) => (7, thread.0, stack.0),
            Self::State(State::Cpu) => (8, 0, 0),
            Self::State(State::Runqueue) => (9, 0, 0),
            Self::State(State::Blocked(reason)) => (10, reason as u32, 0),
            Self::State(State::Unrecorded) => (11, 0, 0),
        }
    }

    pub fn syscall(self) -> Option<u32> {
        if let Self::Syscall(number) = self { Some(number) } else { None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Entry {
    pub thread: ThreadId,
    /// Never empty.
    pub stack: StackId,
    pub detail: Detail,
    /// Never zero.
    pub amount: Amount,
}

#[derive(Clone, Debug)]
pub struct Weights {
    pub measure: Measure,
    /// Distinct, and sorted by stack.
    pub entries: Vec<Entry>,
    pub total: Amount,
}

impl Weights {
    pub(super) fn new(measure: Measure, entries: Vec<Entry>) -> Self {
        Self { measure, total: entries.iter().map(|entry| entry.amount).sum(), entries }
    }

    /// Summed over threads and details.
    pub fn by_stack(&self) -> impl Iterator<Item = (StackId, Amount)> + '_ {
        let runs = self.entries.chunk_by(|a, b| a.stack == b.stack);
        runs.map(|entries| (entries[0].stack, entries.iter().map(|entry| entry.amount).sum()))
    }

    pub fn of_process(mut self, catalog: &Catalog, process: ProcessId) -> Self {
        self.entries.retain(|entry| catalog[entry.thread].process == process);
        Self::new(self.measure, self.entries)
    }

    /// The part of each process that has one.
    pub fn by_process(&self, catalog: &Catalog) -> BTreeMap<ProcessId, Self> {
        let mut parts: BTreeMap<ProcessId, Vec<Entry>> = BTreeMap::new();
        for entry in &self.entries {
            parts.entry(catalog[entry.thread].process).or_default().push(*entry);
        }
        parts.into_iter().map(|(process, entries)| (process, Self::new(self.measure.clone(), entries))).collect()
    }
}

impl Query<'_> {
    pub fn weights(&self, measure: &Measure) -> Result<Weights> {
        self.weights_split(measure, Split::None)
    }

    pub fn weights_split(&self, measure: &Measure, split: Split) -> Result<Weights> {
        check_split(measure, split)?;
        let mut entries = self.entries(measure, split)?;
        entries.retain_mut(|entry| {
            if let Detail::Waker(Waker::Thread(_, stack)) = &mut entry.detail {
                *stack = self.shown(*stack);
            }
            let shown = match measure {
                // Filters on tasks have chosen where the path ends.
                Measure::CriticalPath => self.select_stack(entry.stack, None),
                _ => self.select(entry.thread, entry.stack, entry.detail.syscall()),
            };
            shown.map(|stack| entry.stack = stack).is_some() && entry.amount.weight > 0
        });
        // CPU entries come nearly sorted, which the stable sort exploits.
        entries.sort_by(|a, b| {
            (a.stack, a.thread).cmp(&(b.stack, b.thread)).then_with(|| a.detail.rank().cmp(&b.detail.rank()))
        });
        entries.dedup_by(|next, kept| {
            let is_same = (next.stack, next.thread, next.detail) == (kept.stack, kept.thread, kept.detail);
            if is_same {
                kept.amount += next.amount;
            }
            is_same
        });
        Ok(Weights::new(measure.clone(), entries))
    }

    fn entries(&self, measure: &Measure, split: Split) -> Result<Vec<Entry>> {
        let exact = |(thread, stack), detail, weight| Entry { thread, stack, detail, amount: Amount::exact(weight) };
        let waits = |pick: fn(&WaitSums) -> u64, split| -> Result<Vec<Entry>> {
            let detail = |key: &WaitKey| match split {
                Split::Waker => Detail::Waker(key.waker),
                Split::Reason => Detail::State(State::Blocked(key.reason)),
                Split::None | Split::Cpu => Detail::None,
            };
            let tally = self.waits()?.iter();
            Ok(tally.map(|(key, sums)| exact((key.thread, key.stack), detail(key), pick(sums))).collect())
        };
        let syscalls = |pick: fn(&SyscallSums) -> u64| -> Result<Vec<Entry>> {
            let tally = self.syscalls()?.iter();
            Ok(tally.map(|(&(site, number), sums)| exact(site, Detail::Syscall(number), pick(sums))).collect())
        };
        let heap = |pick: fn(&HeapSums) -> u64| -> Result<Vec<Entry>> {
            Ok(self.heap()?.iter().map(|(&site, sums)| exact(site, Detail::None, pick(sums))).collect())
        };
        match measure {
            Measure::Cpu => self.cpu_entries(split == Split::Cpu),
            Measure::Event(metric) => self.sample_entries(&metric.name, split == Split::Cpu),
            Measure::Wait => waits(|sums| sums.blocked, split),
            Measure::Runqueue => waits(|sums| sums.runqueue, split),
            Measure::Switches => waits(|sums| sums.switches, split),
            Measure::Wall => {
                let in_state = |state, mut entries: Vec<Entry>| {
                    if split == Split::Reason {
                        entries.iter_mut().for_each(|entry| entry.detail = Detail::State(state));
                    }
                    entries
                };
                let mut entries = in_state(State::Cpu, self.cpu_entries(false)?);
                entries.extend(waits(|sums| sums.blocked, split)?);
                entries.extend(in_state(State::Runqueue, waits(|sums| sums.runqueue, Split::None)?));
                Ok(entries)
            }
            Measure::Preemptions => {
                let mut entries = waits(|sums| sums.switches, Split::Reason)?;
                entries.retain(|entry| entry.detail == Detail::State(State::Blocked(WaitReason::Preempted)));
                if split != Split::Reason {
                    entries.iter_mut().for_each(|entry| entry.detail = Detail::None);
                }
                Ok(entries)
            }
            Measure::CriticalPath if self.lacks_wakers()? => Err(QueryError::Unanswerable(
                "the critical path needs wakers, and this file has none; record with eBPF (see `wallprof doctor`)"
                    .into(),
            )),
            Measure::CriticalPath => Ok(self.critical_path()?.iter().map(|step| step.entry).collect()),
            Measure::Syscalls => syscalls(|sums| sums.calls),
            Measure::SyscallTime => syscalls(|sums| sums.time),
            Measure::SyscallErrors => syscalls(|sums| sums.errors),
            Measure::AllocCount => heap(|sums| sums.allocations),
            Measure::AllocBytes => heap(|sums| sums.allocated_bytes),
            Measure::LeakedBytes => heap(HeapSums::leaked_bytes),
            Measure::PeakBytes => heap(|sums| sums.peak_bytes),
            Measure::Temporary => heap(|sums| sums.temporary),
            Measure::Calls => {
                Ok(self.calls()?.iter().map(|(&site, &calls)| exact(site, Detail::None, calls)).collect())
            }
        }
    }

    pub(super) fn sample_entries(&self, metric: &str, by_cpu: bool) -> Result<Vec<Entry>> {
        let is_wanted: Vec<bool> = self.catalog.metrics.iter().map(|held| held.name == metric).collect();
        let wanted = self.samples(by_cpu)?.iter().filter(|(key, _)| is_wanted[key.metric.index()]);
        let entries = wanted.map(|(key, sums)| Entry {
            thread: key.thread,
            stack: key.stack,
            detail: if by_cpu { Detail::Cpu(key.cpu) } else { Detail::None },
            // A sample that stands for one event is a count.
            amount: match sums.weight == sums.samples || sums.samples == 0 {
                true => Amount { samples: sums.samples, ..Amount::exact(sums.weight) },
                false => Amount::sampled(sums.weight, sums.samples),
            },
        });
        Ok(entries.collect())
    }
}

fn check_split(measure: &Measure, split: Split) -> Result<()> {
    let problem = match (split, measure) {
        (Split::None, _)
        | (Split::Cpu, Measure::Cpu | Measure::Event(_))
        | (Split::Waker, Measure::Wait | Measure::Wall) => return Ok(()),
        (Split::Reason, Measure::Wait | Measure::Runqueue | Measure::Wall | Measure::CriticalPath)
        | (Split::Reason, Measure::Switches | Measure::Preemptions) => return Ok(()),
        (Split::Reason, _) => "has no reasons; use --metric wait, runqueue, wall or switches",
        (Split::Cpu, _) => "is not kept by CPU; use --metric cpu or a sampled event",
        (Split::Waker, _) => "has no wakers; use --metric wait or --metric wall",
    };
    Err(QueryError::Unanswerable(format!("`{}` {problem}", measure.name())))
}
