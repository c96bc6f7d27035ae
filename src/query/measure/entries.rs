//! Turns the tally of a source into entries, before any filter but the time window applies.

use super::cpu::{cpu_entries, sample_entries};
use super::critical_path::{critical_path, lacks_wakers};
use super::source::Source;
use crate::profile::{IntervalKind, WaitReason};
use crate::query::tally::{ThreadStack, WaitKey, WaitSums};
use crate::query::{Amount, Detail, Entry, Query, QueryError, Result, State};

/// What keeps entries apart, besides their thread and stack. Entries of system calls are always kept apart by their
/// number too, and those of goroutines by their reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Split {
    None,
    /// The CPU, for `cpu` and sampled events.
    Cpu,
    /// What ended the wait, for `wait` and `wall`.
    Waker,
    /// What the thread was doing or waiting for, for all measures that rest on waits.
    Reason,
}

/// The entries of `source`, in no order. Some may repeat, or be zero. `name` is that of the measure.
pub fn source_entries(query: &Query, source: Source, name: &str, split: Split) -> Result<Vec<Entry>> {
    let tallies = &query.tallies;
    Ok(match source {
        Source::CpuTime => cpu_entries(query, split == Split::Cpu)?,
        Source::Samples => sample_entries(query, name, split == Split::Cpu)?,
        Source::WallTime => wall_entries(query, split)?,
        Source::PathTime if lacks_wakers(query)? => {
            let problem =
                "the critical path needs wakers, and this file has none; record with eBPF (see `wallprof doctor`)";
            return Err(QueryError::Unanswerable(problem.into()));
        }
        Source::PathTime => critical_path(query)?.iter().map(|step| step.entry).collect(),
        Source::WaitRows(pick) => wait_entries(query, pick, split)?,
        Source::SyscallRows(pick) => {
            let tally = tallies.syscalls()?.iter();
            tally.map(|(&(site, number), sums)| exact(site, Detail::Syscall(number), pick(sums))).collect()
        }
        Source::HeapRows(pick) => {
            tallies.heap()?.iter().map(|(&site, sums)| exact(site, Detail::None, pick(sums))).collect()
        }
        Source::ResidentRows(pick) => {
            tallies.resident()?.iter().map(|(&site, sums)| exact(site, Detail::None, pick(sums))).collect()
        }
        Source::CallRows => tallies.calls()?.iter().map(|(&site, &calls)| exact(site, Detail::None, calls)).collect(),
        Source::IntervalRows(kind, _, pick) => {
            let of_kind = tallies.intervals()?.iter().filter(|(key, _)| key.kind == kind);
            let detail = |text| if kind == IntervalKind::GoroutineWait { Detail::Parked(text) } else { Detail::None };
            of_kind.map(|(key, sums)| exact((key.thread, key.stack), detail(key.object), pick(sums))).collect()
        }
    })
}

fn exact((thread, stack): ThreadStack, detail: Detail, weight: u64) -> Entry {
    Entry { thread, stack, detail, amount: Amount::exact(weight) }
}

fn wait_entries(query: &Query, pick: fn(WaitReason, &WaitSums) -> u64, split: Split) -> Result<Vec<Entry>> {
    let detail = |key: &WaitKey| match split {
        Split::Waker => Detail::Waker(key.waker),
        Split::Reason => Detail::State(State::Blocked(key.reason)),
        Split::None | Split::Cpu => Detail::None,
    };
    let tally = query.tallies.waits()?.iter();
    Ok(tally.map(|(key, sums)| exact((key.thread, key.stack), detail(key), pick(key.reason, sums))).collect())
}

fn wall_entries(query: &Query, split: Split) -> Result<Vec<Entry>> {
    let in_state = |state, mut entries: Vec<Entry>| {
        if split == Split::Reason {
            entries.iter_mut().for_each(|entry| entry.detail = Detail::State(state));
        }
        entries
    };
    let mut entries = in_state(State::Cpu, cpu_entries(query, false)?);
    entries.extend(wait_entries(query, |_, sums| sums.blocked, split)?);
    entries.extend(in_state(State::Runqueue, wait_entries(query, |_, sums| sums.runqueue, Split::None)?));
    Ok(entries)
}
