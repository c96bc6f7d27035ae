//! One measure, summed by thread and stack. Every table, tree and export starts from this.

use super::entries::{Split, source_entries};
use super::source::Source;
use super::table::{Measure, Trait};
use crate::profile::{Catalog, ProcessId, StackId, Waker};
use crate::query::{Amount, Detail, Entry, Query, QueryError, Result};
use std::collections::BTreeMap;

/// One measure's cost for each thread and stack that the filter keeps.
#[derive(Clone, Debug)]
pub struct Weights {
    pub measure: Measure,
    /// Sorted by stack. No two have the same thread, stack and detail.
    pub entries: Vec<Entry>,
    pub total: Amount,
}

impl Weights {
    pub fn new(measure: Measure, entries: Vec<Entry>) -> Self {
        Self { measure, total: entries.iter().map(|entry| entry.amount).sum(), entries }
    }

    /// Each stack's cost, summed over threads and details.
    pub fn by_stack(&self) -> impl Iterator<Item = (StackId, Amount)> + '_ {
        let runs = self.entries.chunk_by(|a, b| a.stack == b.stack);
        runs.map(|entries| (entries[0].stack, entries.iter().map(|entry| entry.amount).sum()))
    }

    /// Only the entries of one process.
    pub fn of_process(mut self, catalog: &Catalog, process: ProcessId) -> Self {
        self.entries.retain(|entry| catalog[entry.thread].process == process);
        Self::new(self.measure, self.entries)
    }

    /// The weights of each process that has any.
    pub fn by_process(&self, catalog: &Catalog) -> BTreeMap<ProcessId, Self> {
        let mut parts: BTreeMap<ProcessId, Vec<Entry>> = BTreeMap::new();
        for entry in &self.entries {
            parts.entry(catalog[entry.thread].process).or_default().push(*entry);
        }
        parts.into_iter().map(|(process, entries)| (process, Self::new(self.measure.clone(), entries))).collect()
    }
}

impl Query<'_> {
    /// The measures that the recording holds and the filter allows, the default first.
    pub fn measures(&self) -> Vec<Measure> {
        Measure::available(self.catalog).into_iter().filter(|measure| self.allows(measure).is_ok()).collect()
    }

    /// Fails if the filter cannot be applied to `measure`.
    pub fn allows(&self, measure: &Measure) -> Result<()> {
        if self.filter.picks_spans() && !measure.source().has_exact_times() {
            return Err(QueryError::Unanswerable(format!(
                "--slower-than cannot be applied to `{}`, which is stored as sums over time; --focus FUNC keeps what \
                 a function and its callees did",
                measure.name()
            )));
        }
        Ok(())
    }

    /// The cost of `measure` for each thread and stack that the filter keeps.
    pub fn weights(&self, measure: &Measure) -> Result<Weights> {
        self.weights_split(measure, Split::None)
    }

    /// As [`Self::weights`], with entries also kept apart by `split`. Fails if the measure has no such detail.
    pub fn weights_split(&self, measure: &Measure, split: Split) -> Result<Weights> {
        self.allows(measure)?;
        check_split(measure, split)?;
        let mut entries = source_entries(self, measure.source(), measure.name(), split)?;
        entries.retain_mut(|entry| {
            if let Detail::Waker(Waker::Thread(_, stack)) = &mut entry.detail {
                *stack = self.shown(*stack);
            }
            let shown = match measure {
                // Here a filter on tasks picks where the path ends. The path may pass through any thread.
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
}

fn check_split(measure: &Measure, split: Split) -> Result<()> {
    let source = measure.source();
    let problem = match split {
        Split::Reason if !source.has_waits() && *measure != Measure::GoroutineWait => {
            "has no reasons; use --metric wait, runqueue, wall or switches"
        }
        Split::Cpu if !matches!(source, Source::CpuTime | Source::Samples) => {
            "is not kept by CPU; use --metric cpu or a sampled event"
        }
        Split::Waker if !measure.has(Trait::ByWaker) => "has no wakers; use --metric wait or --metric wall",
        _ => return Ok(()),
    };
    Err(QueryError::Unanswerable(format!("`{}` {problem}", measure.name())))
}
