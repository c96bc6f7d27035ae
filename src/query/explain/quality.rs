//! What a recording lacks.

use super::unnamed::{UnnamedCode, unnamed_code};
use crate::profile::{Loss, LossKind, Marker, ModuleKind, Shape, StackId, TextId, ThreadId};
use crate::query::amount::add;
use crate::query::measure::Source;
use crate::query::{Measure, Query, Result, Weights};
use std::collections::BTreeMap;

/// How the name of the source that sees no wake-ups begins. It goes on with " and ptrace" when system calls are
/// recorded too.
const SOURCE_WITHOUT_WAKEUPS: &str = "perf events";
/// These words are in the loss that says why the recorder could not read a runtime's frames.
const UNREAD_RUNTIME: &str = "has native frames only";

/// How complete a recording is: its samples, its flawed stacks and its losses.
#[derive(Clone, Debug, Default)]
pub struct Quality {
    pub samples: u64,
    /// The number of events that should have a stack. The next two fields count parts of it.
    pub stacks: u64,
    pub truncated_stacks: u64,
    pub dropped_stacks: u64,
    /// Whether some waits come from a source that sees no wake-ups, so that their run-queue time counts as blocked.
    pub has_unseen_wakeups: bool,
    /// The count of each loss, by kind and reason. It covers the whole file, since a lost event has no known thread or
    /// time.
    pub losses: BTreeMap<(LossKind, TextId), u64>,
    /// The runtimes whose code has no names.
    pub unnamed_code: Vec<UnnamedCode>,
}

impl Quality {
    pub fn loss_count(&self, kind: LossKind) -> u64 {
        self.losses.iter().filter(|(key, _)| key.0 == kind).map(|(_, &count)| count).fold(0, u64::saturating_add)
    }

    pub fn complete_stacks(&self) -> u64 {
        self.stacks.saturating_sub(self.truncated_stacks).saturating_sub(self.dropped_stacks)
    }
}

impl Quality {
    /// Counts stacks over the events that the filter keeps and `measures` rest on.
    pub fn new(query: &Query, measures: &[Measure]) -> Result<Self> {
        let mut quality = Quality::default();
        query
            .profile
            .for_each(|loss: &Loss| add(quality.losses.entry((loss.kind, loss.reason)).or_default(), loss.count))?;

        let roots = root_markers(query);
        let mut count = |thread: ThreadId, stack: StackId, syscall: Option<u32>, events: u64| {
            let is_kept = query.select(thread, stack, syscall).is_some();
            let root = roots[stack.index()];
            let has_stacks = query.catalog.run_of(thread).shape() == Shape::Stacks;
            if is_kept && has_stacks && root != Some(Marker::NoStack) {
                add(&mut quality.stacks, events);
                if matches!(root, Some(Marker::Truncated | Marker::Damaged)) {
                    add(&mut quality.truncated_stacks, events);
                } else if root == Some(Marker::Dropped) {
                    add(&mut quality.dropped_stacks, events);
                }
            }
            is_kept
        };
        let uses = |test: fn(&Measure) -> bool| measures.iter().any(test);
        let (mut samples, mut has_unseen_wakeups, mut unnamed) = (0, false, Vec::new());
        if uses(|measure| matches!(measure.source(), Source::CpuTime | Source::WallTime | Source::Samples)) {
            let sampled = |measure: &Measure| {
                if *measure == Measure::Wall { Measure::Cpu.name().into() } else { measure.name().into() }
            };
            let names: Vec<String> = measures.iter().map(sampled).collect();
            let is_used: Vec<bool> = query.catalog.metrics.iter().map(|metric| names.contains(&metric.name)).collect();
            for (key, sums) in query.tallies.any_samples()? {
                if is_used[key.metric.index()] && count(key.thread, key.stack, None, sums.samples) {
                    add(&mut samples, sums.samples);
                }
            }
            let is_told = quality.losses.keys().any(|&(_, reason)| query.catalog[reason].contains(UNREAD_RUNTIME));
            unnamed = unnamed_code(query, &is_used, is_told)?;
        }
        if uses(|measure| measure.source().has_waits()) {
            for (key, sums) in query.tallies.waits()? {
                let run = query.catalog.run_of(key.thread);
                let is_kept = count(key.thread, key.stack, None, sums.switches);
                has_unseen_wakeups |= is_kept && sums.blocked > 0 && run.source.starts_with(SOURCE_WITHOUT_WAKEUPS);
            }
        }
        if uses(Measure::is_of_syscalls) {
            for (&((thread, stack), number), sums) in query.tallies.syscalls()? {
                count(thread, stack, Some(number), sums.calls);
            }
        }
        if uses(Measure::is_of_heap) {
            for (&(thread, stack), sums) in query.tallies.heap()? {
                count(thread, stack, None, sums.allocations);
            }
        }
        if uses(Measure::is_of_resident_memory) {
            for &(thread, stack) in query.tallies.resident()?.keys() {
                count(thread, stack, None, 1);
            }
        }
        let is_of_kind = |kind| {
            measures.iter().any(|measure| matches!(measure.source(), Source::IntervalRows(used, ..) if used == kind))
        };
        if uses(|measure| matches!(measure.source(), Source::IntervalRows(..))) {
            for (key, sums) in query.tallies.intervals()?.iter().filter(|(key, _)| is_of_kind(key.kind)) {
                count(key.thread, key.stack, None, sums.count);
            }
        }
        Ok(Quality { samples, has_unseen_wakeups, unnamed_code: unnamed, ..quality })
    }
}

/// The programs and libraries in which weight fell on code without a name, those with the most first.
pub fn stripped_modules<'p>(query: &Query<'p>, weights: &Weights) -> Vec<&'p str> {
    let mut sums: BTreeMap<&str, u64> = BTreeMap::new();
    for (stack, amount) in weights.by_stack() {
        if let Some(function) = query.functions_of(query.user_part(stack)).next() {
            let function = &query.functions[function];
            let module = &query.catalog[function.module];
            if module.stripped && module.kind == ModuleKind::User && function.name.contains("+0x") {
                add(sums.entry(module.name()).or_default(), amount.weight);
            }
        }
    }
    let mut names: Vec<&str> = sums.keys().copied().collect();
    names.sort_by_key(|name| std::cmp::Reverse(sums[name]));
    names
}

/// For each stack, the marker that is its outermost frame, if one is. The empty stack has `[no stack]`.
fn root_markers(query: &Query) -> Vec<Option<Marker>> {
    let mut roots = vec![Some(Marker::NoStack); query.catalog.stacks.len()];
    for (id, node) in query.catalog.stacks.iter().enumerate().skip(1) {
        roots[id] = match node.caller {
            StackId::EMPTY => Marker::ALL.into_iter().find(|marker| marker.stack().index() == id),
            caller => roots[caller.index()],
        };
    }
    roots
}
