//! The same rule for the waits of goroutines. Those that begin in one function form a pool.

use super::kinds::WaitKind;
use super::main_loop::{Place, Work, idle_places};
use super::paths::Path;
use super::sightings::Seen;
use crate::profile::{Catalog, Interval, IntervalKind, Metric, Sample, StackId, TextId};
use crate::query::Result;
use crate::query::select::functions::{FunctionId, Functions};
use crate::query::tally::{Tallies, Tally};

/// The stacks at which goroutines wait for work.
pub fn idle_stacks(catalog: &Catalog, functions: &Functions, tallies: &Tallies) -> Result<Vec<StackId>> {
    if !catalog.runs.iter().any(|run| run.recorded.intervals.contains(&IntervalKind::GoroutineWait)) {
        return Ok(Vec::new());
    }
    let mut seen: Tally<(StackId, TextId), Seen> = Tally::default();
    tallies.scan_whole(|row: &Interval| {
        if row.kind == IntervalKind::GoroutineWait {
            let (thread, run) = (&catalog[row.thread], catalog.run_of(row.thread));
            let end = catalog[thread.process].end.unwrap_or(run.duration);
            let is_open_ended = row.end() >= end.saturating_sub(run.duration / 50);
            seen.entry((row.stack, row.object)).or_default().add_goroutine_wait(row, is_open_ended);
        }
    })?;
    let paths = Vec::from_iter(seen.keys().map(|&(stack, _)| Path::of(catalog, functions, stack)));
    let mut pools: Tally<FunctionId, (Vec<Place>, Vec<Work>)> = Tally::default();
    for ((&(_, reason), &seen), path) in seen.iter().zip(&paths) {
        let kind = WaitKind::of_goroutine(&catalog[reason]);
        if let Some(&root) = path.own().first().filter(|_| kind.may_be_idle()) {
            pools.entry(root).or_default().0.push(Place { path, kind, seen });
        }
    }
    let mut samples: Tally<StackId, u64> = Tally::default();
    tallies.scan_whole(|sample: &Sample| {
        *samples.entry(sample.stack).or_default() += u64::from(catalog[sample.metric].name == Metric::CPU);
    })?;
    for (stack, samples) in samples {
        let path = Path::of(catalog, functions, stack);
        if let Some((_, work)) = path.own().first().and_then(|root| pools.get_mut(root)) {
            work.push(Work { path, samples });
        }
    }
    let idle = pools.into_values().flat_map(|(places, work)| {
        idle_places(functions, &places, work, 1).into_iter().map(move |index| places[index].path.user_stack)
    });
    Ok(idle.collect())
}
