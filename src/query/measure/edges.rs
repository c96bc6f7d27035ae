//! Imported files that hold no stacks, but only each function's own cost and the cost of each edge from caller to
//! callee.

use super::table::Measure;
use super::weights::Weights;
use crate::profile::{Metric, Shape};
use crate::query::{Query, QueryError, Result};

/// Whether `measure` has costs of edges in place of stacks. Counts of calls are edges already.
pub fn has_costs_of_edges(query: &Query, measure: &Measure) -> bool {
    query.shape() == Shape::Edges && *measure != Measure::Calls
}

/// Weights in which each stack is one edge: a caller and a callee, with the cost or the number of those calls.
pub fn edge_weights(query: &Query, measure: &Measure) -> Result<Weights> {
    if *measure == Measure::Calls {
        return query.weights(measure);
    }
    if query.catalog.runs.iter().all(|run| run.shape() == Shape::Flat) {
        let problem = "this file holds no stacks and no costs of calls; where it counts calls, use --metric calls";
        return Err(QueryError::Unanswerable(problem.into()));
    }
    let name = format!("{}{}", Metric::EDGE_PREFIX, measure.name());
    let weights = query.weights(&Measure::Event(Metric { name, unit: measure.unit() }))?;
    Ok(Weights { measure: measure.clone(), total: query.weights(measure)?.total, ..weights })
}

/// The edges that lead to one function, as the stacks of a tree of callers that is one level deep. Runs that have no
/// edges add their stacks.
pub fn calls_of(query: &Query, measure: &Measure, function: &str) -> Result<Weights> {
    let (name, mut weights) = (query.function_named(function)?, edge_weights(query, measure)?);
    weights.entries.retain(|entry| {
        let mut names = query.functions_of(entry.stack).map(|id| &*query.functions[id].name);
        // The cost of a call to itself lies inside the outer call's.
        names.next() == Some(name) && (*measure == Measure::Calls || names.next() != Some(name))
    });
    if *measure != Measure::Calls {
        let others = query.weights(measure)?.entries.into_iter();
        weights.entries.extend(others.filter(|entry| query.catalog.run_of(entry.thread).shape() != Shape::Edges));
        weights.entries.sort_by_key(|entry| entry.stack);
    }
    Ok(weights)
}
