//! Call graphs: what each function costs by line, and what flows along each edge, for several measures at once.

use crate::profile::{ProcessId, StackId};
use crate::query::amount::add;
use crate::query::measure::{edge_weights, has_costs_of_edges, skipped_functions};
use crate::query::{Entry, FunctionId, Measure, Query, Weights};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::hash::Hash;

/// A line of a function. The file is empty, and the line zero, where unknown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Site<'c> {
    pub function: FunctionId,
    pub file: &'c str,
    pub line: u32,
}

/// The calls from one site to one function. Each list has one value for each measure.
#[derive(Clone, Debug)]
pub struct Edge {
    /// The cost of the stacks that hold this edge, each counted once.
    pub through: Vec<u64>,
    /// The cost of the stacks in which this edge is the outermost call of its callee. These sum to the callee's total,
    /// even in recursion.
    pub entering: Vec<u64>,
    /// How many calls were made. It is zero unless calls were counted.
    pub count: u64,
    last_visit: usize,
}

/// Functions and the edges between them. Each list of numbers has one value for each of `measures`.
pub struct CallGraph<'c> {
    pub measures: Vec<Measure>,
    /// The whole cost.
    pub sums: Vec<u64>,
    /// The cost of the stacks that end at each site.
    pub own: BTreeMap<Site<'c>, Vec<u64>>,
    /// The cost of the stacks that hold each function, each counted once.
    pub totals: BTreeMap<FunctionId, Vec<u64>>,
    /// The edges, by call site and callee.
    pub edges: BTreeMap<(Site<'c>, FunctionId), Edge>,
}

impl<'p> CallGraph<'p> {
    /// The graph of one process, or of all. Without `by_line`, a function is one site. Allocator wrappers stay in, as
    /// they do in trees.
    pub fn new(query: &Query<'p>, all: &[&Weights], process: Option<ProcessId>, by_line: bool) -> Self {
        let is_kept = |entry: &&Entry| process.is_none_or(|id| id == query.catalog[entry.thread].process);
        let (mut builder, mut path) = (Builder { sums: vec![0; all.len()], ..Builder::default() }, Vec::new());
        for (column, weights) in all.iter().enumerate() {
            let is_count = weights.measure == Measure::Calls;
            for entries in weights.entries.chunk_by(|a, b| a.stack == b.stack) {
                let kept = entries.iter().filter(is_kept);
                let weight = kept.map(|entry| entry.amount.weight).fold(0, u64::saturating_add);
                if weight > 0 {
                    fill_path(query, &mut path, entries[0].stack, is_count, by_line);
                    builder.add_stack(column, &path, weight, is_count);
                }
            }
            // A file without stacks states the cost of each edge itself.
            let has_edges = has_costs_of_edges(query, &weights.measure);
            let edges = has_edges.then(|| edge_weights(query, &weights.measure).ok()).flatten();
            for entry in edges.iter().flat_map(|edges| &edges.entries).filter(is_kept) {
                fill_path(query, &mut path, entry.stack, false, by_line);
                if let [callee, caller] = path[..] {
                    builder.add_edge(column, caller, callee.function, entry.amount.weight);
                }
            }
        }
        Self {
            measures: all.iter().map(|weights| weights.measure.clone()).collect(),
            sums: builder.sums,
            own: builder.own.into_iter().collect(),
            totals: builder.totals.into_iter().map(|(function, (total, _))| (function, total)).collect(),
            edges: builder.edges.into_iter().collect(),
        }
    }
}

/// A graph that is being summed. A `column` is the index of a measure.
#[derive(Default)]
struct Builder<'p> {
    sums: Vec<u64>,
    own: FxHashMap<Site<'p>, Vec<u64>>,
    /// Each function's totals, and the last visit that added to them.
    totals: FxHashMap<FunctionId, (Vec<u64>, usize)>,
    edges: FxHashMap<(Site<'p>, FunctionId), Edge>,
    /// Numbers the stacks, so that what a recursive stack holds several times counts once.
    visit: usize,
}

impl<'p> Builder<'p> {
    fn add_stack(&mut self, column: usize, path: &[Site<'p>], weight: u64, is_count: bool) {
        self.visit += 1;
        let (visit, columns) = (self.visit, self.sums.len());
        add(&mut self.sums[column], weight);
        add(&mut self.own.entry(path[0]).or_insert_with(|| vec![0; columns])[column], weight);
        for (depth, site) in path.iter().enumerate().rev() {
            let (total, last_visit) = self.total(site.function);
            // A function's count is of the calls that it gets, and not of those that it makes.
            let is_outermost = !(is_count && depth > 0) && std::mem::replace(last_visit, visit) != visit;
            if is_outermost {
                add(&mut total[column], weight);
            }
            let Some(&caller) = path.get(depth + 1) else { continue };
            let edge = self.edge(caller, site.function);
            if std::mem::replace(&mut edge.last_visit, visit) != visit {
                add(&mut edge.through[column], weight);
            }
            if is_outermost {
                add(&mut edge.entering[column], weight);
            }
            if is_count {
                add(&mut edge.count, weight);
            }
        }
    }

    fn add_edge(&mut self, column: usize, caller: Site<'p>, callee: FunctionId, weight: u64) {
        // The callee is listed even if it has no cost of its own.
        self.total(callee);
        let edge = self.edge(caller, callee);
        add(&mut edge.through[column], weight);
        if caller.function != callee {
            add(&mut edge.entering[column], weight);
            let whole = self.sums[column];
            let total = &mut self.total(caller.function).0[column];
            *total = total.saturating_add(weight).min(whole);
        }
    }

    fn total(&mut self, function: FunctionId) -> &mut (Vec<u64>, usize) {
        self.totals.entry(function).or_insert_with(|| (vec![0; self.sums.len()], 0))
    }

    fn edge(&mut self, caller: Site<'p>, callee: FunctionId) -> &mut Edge {
        let zeros = || vec![0; self.sums.len()];
        let new_edge = || Edge { through: zeros(), entering: zeros(), count: 0, last_visit: 0 };
        self.edges.entry((caller, callee)).or_insert_with(new_edge)
    }
}

/// Sets `path` to the sites of a stack, innermost first. A count of calls belongs to one edge, so it gets only two.
fn fill_path<'p>(query: &Query<'p>, path: &mut Vec<Site<'p>>, stack: StackId, is_count: bool, by_line: bool) {
    let catalog = query.catalog;
    let sites = catalog.frames_of(stack).flat_map(|frame| {
        query.functions.of(frame).iter().zip(&catalog[frame].symbols).rev().map(|(&function, symbol)| {
            let (file, line) = if by_line { (&*symbol.file, symbol.line) } else { ("", 0) };
            Site { function, file, line }
        })
    });
    path.clear();
    match is_count {
        true => path.extend(sites.skip(skipped_functions(query, &Measure::Calls, stack)).take(2)),
        false => path.extend(sites),
    }
}
