//! What a recording lacks.

use super::amount::add;
use super::{Measure, Query, Result, Weights};
use crate::profile::{Gap, GapKind, Marker, ModuleKind, Shape, StackId, TextId, ThreadId};
use std::collections::BTreeMap;

const SOURCE_WITHOUT_WAKEUPS: &str = "perf events";

#[derive(Clone, Debug, Default)]
pub struct Quality {
    pub samples: u64,
    /// Events that should have a stack, and so the whole that the next two are parts of.
    pub stacks: u64,
    pub truncated_stacks: u64,
    pub dropped_stacks: u64,
    /// Some waits come from a source that sees no wake-ups, so their run-queue time counts as blocked.
    pub has_unseen_wakeups: bool,
    /// Counts for the whole file, since a lost event has no known thread or time.
    pub gaps: BTreeMap<(GapKind, TextId), u64>,
}

impl Quality {
    pub fn gap_count(&self, kind: GapKind) -> u64 {
        self.gaps.iter().filter(|(key, _)| key.0 == kind).map(|(_, &count)| count).fold(0, u64::saturating_add)
    }

    pub fn complete_stacks(&self) -> u64 {
        self.stacks.saturating_sub(self.truncated_stacks).saturating_sub(self.dropped_stacks)
    }
}

impl Query<'_> {
    /// Counts stacks over the events that the filter keeps and `measures` rest on.
    pub fn quality(&self, measures: &[Measure]) -> Result<Quality> {
        use Measure::*;
        let mut quality = Quality::default();
        self.profile.for_each(|gap: &Gap| add(quality.gaps.entry((gap.kind, gap.reason)).or_default(), gap.count))?;

        let roots = self.roots();
        let mut count = |thread: ThreadId, stack: StackId, syscall: Option<u32>, events: u64| {
            let is_kept = self.select(thread, stack, syscall).is_some();
            let root = roots[stack.index()];
            let has_stacks = self.run_of(thread).shape() == Shape::Stacks;
            if is_kept && has_stacks && root != StackId::EMPTY && root != Marker::NoStack.stack() {
                add(&mut quality.stacks, events);
                if root == Marker::Truncated.stack() || root == Marker::Damaged.stack() {
                    add(&mut quality.truncated_stacks, events);
                } else if root == Marker::Dropped.stack() {
                    add(&mut quality.dropped_stacks, events);
                }
            }
            is_kept
        };
        let uses = |test: fn(&Measure) -> bool| measures.iter().any(test);
        let (mut samples, mut has_unseen_wakeups) = (0, false);
        if uses(|measure| matches!(measure, Cpu | Wall | Event(_))) {
            let sampled = |measure: &Measure| if *measure == Wall { Cpu.name().into() } else { measure.name().into() };
            let names: Vec<String> = measures.iter().map(sampled).collect();
            let is_used: Vec<bool> = self.catalog.metrics.iter().map(|metric| names.contains(&metric.name)).collect();
            for (key, sums) in self.any_samples()? {
                if is_used[key.metric.index()] && count(key.thread, key.stack, None, sums.samples) {
                    add(&mut samples, sums.samples);
                }
            }
        }
        if uses(|measure| matches!(measure, Wait | Runqueue | Wall | Switches | Preemptions | CriticalPath)) {
            for (key, sums) in self.waits()? {
                let run = &self.catalog[self.catalog[self.catalog[key.thread].process].run];
                let is_kept = count(key.thread, key.stack, None, sums.switches);
                has_unseen_wakeups |= is_kept && sums.blocked > 0 && run.source == SOURCE_WITHOUT_WAKEUPS;
            }
        }
        if uses(Measure::is_of_syscalls) {
            for (&((thread, stack), number), sums) in self.syscalls()? {
                count(thread, stack, Some(number), sums.calls);
            }
        }
        if uses(Measure::is_of_heap) {
            for (&(thread, stack), sums) in self.heap()? {
                count(thread, stack, None, sums.allocations);
            }
        }
        Ok(Quality { samples, has_unseen_wakeups, ..quality })
    }

    /// The programs and libraries in which weight fell on code without a name, those with the most first.
    pub fn stripped_modules(&self, weights: &Weights) -> Vec<&str> {
        let mut sums: BTreeMap<&str, u64> = BTreeMap::new();
        for (stack, amount) in weights.by_stack() {
            if let Some(function) = self.functions_of(self.user_part(stack)).next() {
                let function = &self.functions[function];
                let module = &self.catalog[function.module];
                if module.stripped && module.kind == ModuleKind::User && function.name.contains("+0x") {
                    add(sums.entry(module.name()).or_default(), amount.weight);
                }
            }
        }
        let mut names: Vec<&str> = sums.keys().copied().collect();
        names.sort_by_key(|name| std::cmp::Reverse(sums[name]));
        names
    }

    /// For each stack, the stack that holds only its outermost frame.
    fn roots(&self) -> Vec<StackId> {
        let mut roots: Vec<StackId> = Vec::with_capacity(self.catalog.stacks.len());
        for (id, node) in self.catalog.stacks.iter().enumerate() {
            roots.push(if node.caller == StackId::EMPTY { id.into() } else { roots[node.caller.index()] });
        }
        roots
    }
}
