//! One recording's amounts for each function of a comparison.

use super::delays::{Delays, can_be_delayed};
use crate::profile::ModuleKind;
use crate::query::amount::add;
use crate::query::measure::has_costs_of_edges;
use crate::query::shapes::rows_by_name;
use crate::query::{Amount, GroupBy, Query, Result, Table, TableRow, Weights};
use std::collections::BTreeMap;

/// An amount, and the part of it that may be delay.
#[derive(Clone, Copy, Default)]
pub struct Part {
    pub amount: Amount,
    pub delay: u64,
}

/// One function's amounts in one recording.
#[derive(Default)]
pub struct Side {
    pub module: Option<String>,
    pub own: Part,
    pub total: Part,
    /// Its own cost with that of its calls into the C library and the kernel, where all waits end. Zero for metrics
    /// that hold no waits.
    pub direct: Part,
}

/// A function's name, and whether it is in the kernel.
pub type Key = (String, bool);

/// The amounts of every function in one recording.
pub fn sides(query: &Query, weights: &Weights, delays: &Delays) -> Result<BTreeMap<Key, Side>> {
    let mut sides = BTreeMap::<Key, Side>::new();
    let kernel_modules = Vec::from_iter(query.catalog.modules.iter().filter(|module| module.kind.is_kernel()));
    let keyed = |row: TableRow| (kernel_modules.iter().any(|module| row.module.as_deref() == Some(module.name())), row);
    let rows = match has_costs_of_edges(query, &weights.measure) {
        true => Table::new(query, &weights.measure, GroupBy::Function)?.rows.into_iter().map(keyed).collect(),
        false => rows_by_name(query, weights),
    };
    for (is_kernel, row) in rows {
        let side = sides.entry((row.name, is_kernel)).or_default();
        side.own.amount += row.own;
        side.total.amount += row.total;
        side.module = side.module.take().or(row.module);
    }
    if !can_be_delayed(&weights.measure) {
        return Ok(sides);
    }
    for (is_kernel, row) in rows_by_name(query, &delays.weights) {
        let side = sides.entry((row.name, is_kernel)).or_default();
        (side.own.delay, side.total.delay) = (row.own.weight, row.total.weight);
    }
    for ((stack, amount), (_, delay)) in weights.by_stack().zip(delays.weights.by_stack()) {
        let is_user = |kind| matches!(kind, ModuleKind::User | ModuleKind::Anonymous);
        let caller = query.functions_of(stack).find(|&id| is_user(query.functions[id].kind) && !query.is_in_libc(id));
        if let Some(side) = caller.and_then(|id| sides.get_mut(&(query.functions[id].name.to_string(), false))) {
            side.direct.amount += amount;
            add(&mut side.direct.delay, delay.weight);
        }
    }
    Ok(sides)
}
