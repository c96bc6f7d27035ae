//! Samples by kernel address, as the older kernel profilers count them.

use crate::profile::{Frame, ModuleKind};
use crate::query::amount::add;
use crate::query::{Measure, Query, QueryError, Result, Weights};
use std::collections::BTreeMap;

/// The samples, or ticks, that fell in one kernel function.
pub struct FunctionTicks {
    pub name: String,
    /// The kernel module's name in brackets, or `None` for the kernel itself.
    pub module: Option<String>,
    pub start: u64,
    /// The size in bytes. A recording holds none, so this is left for the caller to fill in.
    pub size: Option<u64>,
    /// The number of samples at each address.
    pub ticks: BTreeMap<u64, u64>,
}

impl FunctionTicks {
    pub fn total(&self) -> u64 {
        self.ticks.values().copied().fold(0, u64::saturating_add)
    }
}

/// Each stack that was caught in the kernel: its kernel frames, innermost first, and its number of samples.
pub fn kernel_stacks<'p>(query: &Query<'p>, weights: &Weights) -> Result<Vec<(Vec<&'p Frame>, u64)>> {
    let catalog = query.catalog;
    if !matches!(weights.measure, Measure::Cpu | Measure::Event(_)) {
        let name = weights.measure.name();
        return Err(QueryError::Unanswerable(format!("`{name}` has no ticks; use cpu or a sampled event")));
    }
    if !catalog.runs.iter().any(|run| run.recorded.kernel) {
        return Err(QueryError::Unanswerable("the kernel was not sampled; record as root".into()));
    }
    let stacks = weights.by_stack().map(|(stack, amount)| {
        let frames = catalog.frames_of(stack).map(|frame| &catalog[frame]);
        (Vec::from_iter(frames.take_while(|frame| catalog[frame.module].kind.is_kernel())), amount.samples)
    });
    Ok(stacks.filter(|(frames, samples)| !frames.is_empty() && *samples > 0).collect())
}

/// The kernel functions that have samples, in address order.
pub fn kernel_ticks(query: &Query, weights: &Weights) -> Result<Vec<FunctionTicks>> {
    let mut functions = BTreeMap::new();
    for (frames, samples) in kernel_stacks(query, weights)? {
        let (frame, module) = (frames[0], &query.catalog[frames[0].module]);
        let (start, name) = (frame.function_start, &*frame.symbols[0].function);
        let function = functions.entry((start, module.name(), name)).or_insert_with(|| FunctionTicks {
            name: name.into(),
            module: (module.kind != ModuleKind::Kernel).then(|| module.name().into()),
            start,
            size: None,
            ticks: BTreeMap::new(),
        });
        add(function.ticks.entry(frame.address).or_default(), samples);
    }
    Ok(functions.into_values().collect())
}
