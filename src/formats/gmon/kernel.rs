//! The file of the kernel and its modules, and the names that gprof needs beside it.

use super::Gmon;
use crate::profile::{Frame, ModuleId};
use crate::query::{self, Measure, Query, Result};
use std::collections::{BTreeMap, BTreeSet};

/// How far to move each module that shares addresses with another, since gprof has one address space.
fn shifts<'a>(frames: impl Iterator<Item = &'a Frame>) -> BTreeMap<ModuleId, u64> {
    let mut spans = BTreeMap::<ModuleId, (u64, u64)>::new();
    for frame in frames {
        let span = spans.entry(frame.module).or_insert((u64::MAX, 0));
        *span = (span.0.min(frame.function_start), span.1.max(frame.address));
    }
    let shift = |(index, (&module, span)): (usize, (&ModuleId, &(u64, u64)))| {
        let is_taken = spans.values().take(index).any(|other| other.0 <= span.1 && span.0 <= other.1);
        (module, if is_taken { (index as u64) << 32 } else { 0 })
    };
    spans.iter().enumerate().map(shift).collect()
}

/// The file, and its symbols in the form that `gprof -S` reads. Arcs count samples.
pub fn of_kernel(query: &Query) -> Result<(Gmon, String)> {
    let stacks = query::kernel_stacks(query, &query.weights(&Measure::Cpu)?)?;
    let period = query.catalog.runs.iter().map(|run| run.cpu_period).max().unwrap_or(0);
    let rate = (1e9 / period.max(1) as f64).round().max(1.0) as u32;
    let mut gmon = Gmon { rate, unit: "seconds".into(), ..Gmon::default() };
    let shifts = shifts(stacks.iter().flat_map(|(frames, _)| frames.iter().copied()));
    let start = |frame: &Frame| frame.function_start.wrapping_sub(shifts[&frame.module]);
    let place = |frame: &Frame| super::program::bin_address(frame).wrapping_sub(shifts[&frame.module]);
    let mut names = BTreeMap::new();
    for (frames, samples) in &stacks {
        let add = |sum: &mut u64| *sum = sum.saturating_add(*samples);
        add(gmon.ticks.entry(place(frames[0])).or_default());
        let arcs = BTreeSet::from_iter(frames.windows(2).map(|pair| (place(pair[1]), start(pair[0]))));
        arcs.into_iter().for_each(|arc| add(gmon.arcs.entry(arc).or_default()));
        names.extend(frames.iter().map(|frame| (start(frame), &*frame.symbols[0].function)));
    }
    // gprof gives the last symbol no code.
    let addresses = gmon.ticks.keys().chain(gmon.arcs.keys().map(|arc| &arc.0)).chain(names.keys());
    names.insert(addresses.max().map_or(0, |last| last.saturating_add(16)), "_end");
    let one_word = |name: &str| name.replace(|letter: char| !letter.is_ascii_graphic(), "_");
    Ok((gmon, names.into_iter().map(|(address, name)| format!("{address:016x} T {}\n", one_word(name))).collect()))
}
