//! Call graphs: what each function costs by line, and what flows along each call, for several measures at once.

use super::amount::add;
use super::{FunctionId, Measure, Query, Weights};
use crate::profile::{ProcessId, StackId};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// A line of a function. The file is empty, and the line zero, where unknown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Site<'c> {
    pub function: FunctionId,
    pub file: &'c str,
    pub line: u32,
}

/// Each list has one value for each measure.
#[derive(Clone, Debug)]
pub struct Call {
    /// Of the stacks that hold this call, each counted once.
    pub through: Vec<u64>,
    /// Of the stacks in which it is the outermost call of its callee. A function's entries sum to its total, even in
    /// recursion.
    pub entering: Vec<u64>,
    /// Zero unless calls were counted.
    pub count: u64,
    last_visit: usize,
}

pub struct CallGraph<'c> {
    pub measures: Vec<Measure>,
    pub sums: Vec<u64>,
    pub own: BTreeMap<Site<'c>, Vec<u64>>,
    /// Of the stacks that hold the function, each counted once.
    pub totals: BTreeMap<FunctionId, Vec<u64>>,
    /// By call site and callee.
    pub calls: BTreeMap<(Site<'c>, FunctionId), Call>,
}

impl<'p> Query<'p> {
    /// Without `by_line`, a function is one site. Allocator wrappers stay, as in trees.
    pub fn call_graph(&self, all: &[&Weights], process: Option<ProcessId>, by_line: bool) -> CallGraph<'p> {
        let zeros = || vec![0_u64; all.len()];
        let (mut sums, mut own, mut calls) = (zeros(), FxHashMap::default(), FxHashMap::default());
        let mut totals: FxHashMap<FunctionId, (Vec<u64>, usize)> = FxHashMap::default();
        let (mut path, mut visit) = (Vec::new(), 0);
        for (column, weights) in all.iter().enumerate() {
            for entries in weights.entries.chunk_by(|a, b| a.stack == b.stack) {
                let kept = entries.iter().filter(|e| process.is_none_or(|id| id == self.catalog[e.thread].process));
                let weight = kept.map(|entry| entry.amount.weight).fold(0, u64::saturating_add);
                if weight == 0 {
                    continue;
                }
                let is_count = weights.measure == Measure::Calls;
                self.fill_path(&mut path, entries[0].stack, is_count, by_line);
                visit += 1;
                add(&mut sums[column], weight);
                add(&mut own.entry(path[0]).or_insert_with(zeros)[column], weight);
                for (depth, site) in path.iter().enumerate().rev() {
                    let (total, last_visit) = totals.entry(site.function).or_insert_with(|| (zeros(), 0));
                    // The calls that a function makes are no part of those that it gets.
                    let is_outermost = !(is_count && depth > 0) && std::mem::replace(last_visit, visit) != visit;
                    if is_outermost {
                        add(&mut total[column], weight);
                    }
                    let Some(&caller) = path.get(depth + 1) else { continue };
                    let new_call = || Call { through: zeros(), entering: zeros(), count: 0, last_visit: 0 };
                    let call = calls.entry((caller, site.function)).or_insert_with(new_call);
                    if std::mem::replace(&mut call.last_visit, visit) != visit {
                        add(&mut call.through[column], weight);
                    }
                    if is_outermost {
                        add(&mut call.entering[column], weight);
                    }
                    if is_count {
                        add(&mut call.count, weight);
                    }
                }
            }
            // A file without stacks gives each call's cost itself.
            let has_edges = self.shape() == crate::profile::Shape::Edges && weights.measure != Measure::Calls;
            let edges = has_edges.then(|| self.edge_weights(&weights.measure).ok()).flatten();
            for entry in edges.iter().flat_map(|edges| &edges.entries) {
                self.fill_path(&mut path, entry.stack, false, by_line);
                let [callee, caller] = path[..] else { continue };
                if process.is_some_and(|id| id != self.catalog[entry.thread].process) {
                    continue;
                }
                let new_call = || Call { through: zeros(), entering: zeros(), count: 0, last_visit: 0 };
                let call = calls.entry((caller, callee.function)).or_insert_with(new_call);
                add(&mut call.through[column], entry.amount.weight);
                totals.entry(callee.function).or_insert_with(|| (zeros(), 0));
                if caller.function != callee.function {
                    add(&mut call.entering[column], entry.amount.weight);
                    let total = &mut totals.entry(caller.function).or_insert_with(|| (zeros(), 0)).0[column];
                    *total = total.saturating_add(entry.amount.weight).min(sums[column]);
                }
            }
        }
        CallGraph {
            measures: all.iter().map(|weights| weights.measure.clone()).collect(),
            sums,
            own: own.into_iter().collect(),
            totals: totals.into_iter().map(|(function, (total, _))| (function, total)).collect(),
            calls: calls.into_iter().collect(),
        }
    }

    /// Innermost first. A count of calls belongs to one edge.
    fn fill_path(&self, path: &mut Vec<Site<'p>>, stack: StackId, is_count: bool, by_line: bool) {
        let catalog = self.catalog;
        let sites = catalog.frames_of(stack).flat_map(|frame| {
            self.functions.of(frame).iter().zip(&catalog[frame].symbols).rev().map(|(&function, symbol)| {
                let (file, line) = if by_line { (&*symbol.file, symbol.line) } else { ("", 0) };
                Site { function, file, line }
            })
        });
        path.clear();
        match is_count {
            true => path.extend(sites.skip(self.skipped_functions(&Measure::Calls, stack)).take(2)),
            false => path.extend(sites),
        }
    }
}
