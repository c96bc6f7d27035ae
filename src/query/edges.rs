//! Imported files that hold totals, and perhaps no stacks: only each function's own cost, and single calls.

use super::tally::{SampleKey, SampleSums, Tally};
use super::{Amount, Measure, Query, QueryError, Result, TableRow, Weights};
use crate::profile::{Metric, Run, Shape, ThreadId, Totals};
use rustc_hash::FxHashMap;

impl Query<'_> {
    /// What the poorest run knows of callers.
    pub fn shape(&self) -> Shape {
        self.catalog.runs.iter().map(Run::shape).max().unwrap_or_default()
    }

    pub(super) fn has_costs_of_calls(&self, measure: &Measure) -> bool {
        self.shape() == Shape::Edges && *measure != Measure::Calls
    }

    pub(super) fn run_of(&self, thread: ThreadId) -> &Run {
        &self.catalog[self.catalog[self.catalog[thread].process].run]
    }

    /// `what` is a view or a flag that would mislead without them.
    pub fn require_stacks(&self, what: &str) -> Result<()> {
        match self.catalog.runs.iter().find(|run| run.shape() != Shape::Stacks) {
            None => Ok(()),
            Some(run) => Err(QueryError::Unanswerable(format!(
                "{what} needs stacks, and {} holds none; use `report --by function` or `report --callers FUNC`",
                super::escape(&run.source)
            ))),
        }
    }

    /// A row of such a file stands for many samples, or for an unknown number, which counts as none.
    pub(super) fn count_summed_samples(&self, tally: &mut Tally<SampleKey, SampleSums>) {
        // Carrying what rounding leaves keeps the total. The order is the viewer's too.
        let mut carried = 0_u64;
        let mut sites = Vec::from_iter(tally);
        sites.sort_unstable_by_key(|(key, _)| (key.stack, key.thread));
        for (key, sums) in sites {
            let (run, name) = (self.run_of(key.thread), &self.catalog[key.metric].name);
            let Some(Totals { sample_counts, .. }) = &run.totals else { continue };
            sums.samples = if sample_counts.contains(name) {
                sums.weight
            } else if name == Metric::CPU && run.cpu_period > 0 {
                let weight = sums.weight.saturating_add(carried);
                carried = weight % run.cpu_period;
                weight / run.cpu_period
            } else {
                0
            };
        }
    }

    /// Each entry is a caller and a callee, with the cost of those calls or their number.
    pub fn edge_weights(&self, measure: &Measure) -> Result<Weights> {
        if *measure == Measure::Calls {
            return self.weights(measure);
        }
        if self.shape() == Shape::Flat {
            let problem = "this file holds no stacks and no costs of calls; where it counts calls, use --metric calls";
            return Err(QueryError::Unanswerable(problem.into()));
        }
        let name = format!("{}{}", Metric::EDGE_PREFIX, measure.name());
        let weights = self.weights(&Measure::Event(Metric { name, unit: measure.unit() }))?;
        Ok(Weights { measure: measure.clone(), total: self.weights(measure)?.total, ..weights })
    }

    /// The calls of one function, as the stacks of a tree of callers that is one level deep.
    pub fn calls_of(&self, measure: &Measure, function: &str) -> Result<Weights> {
        let (name, mut weights) = (self.function_named(function)?, self.edge_weights(measure)?);
        weights.entries.retain(|entry| {
            let mut names = self.functions_of(entry.stack).map(|id| &*self.functions[id].name);
            // The cost of a call to itself lies inside the outer call's.
            names.next() == Some(name) && (*measure == Measure::Calls || names.next() != Some(name))
        });
        Ok(weights)
    }

    /// Adds to each function's total the cost of its calls to others. In a ring of calls that is an upper bound.
    pub(super) fn add_callees(&self, rows: &mut Vec<TableRow>, measure: &Measure) -> Result<()> {
        let edges = self.edge_weights(measure)?;
        let keys = rows.iter().enumerate().map(|(index, row)| ((row.name.clone(), row.module.clone()), index));
        let mut indexes: FxHashMap<_, _> = keys.collect();
        for (stack, amount) in edges.by_stack() {
            let mut ends = self.functions_of(stack);
            let (Some(callee), Some(caller)) = (ends.next(), ends.next()) else { continue };
            if callee == caller {
                continue;
            }
            let name = self.functions[caller].name.to_string();
            let module = self.catalog.frames_of(stack).last().and_then(|frame| self.module_name(frame));
            let index = *indexes.entry((name.clone(), module.clone())).or_insert_with(|| {
                rows.push(TableRow { name, module, ..TableRow::default() });
                rows.len() - 1
            });
            let total = &mut rows[index].total;
            *total = Amount::exact(total.weight.saturating_add(amount.weight).min(edges.total.weight));
        }
        Ok(())
    }
}
