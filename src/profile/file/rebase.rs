//! A file may hold only a later part of its run. Readers then see that part as if it were the whole.

use crate::profile::{Catalog, Run};

/// Where a run's earliest segment that covers any time starts, and for how long the run had been paused by then.
#[derive(Clone, Copy, Default)]
pub struct Beginning {
    pub start: u64,
    paused: u64,
}

impl Beginning {
    pub fn of(run: &Run) -> Self {
        Self { start: run.start, paused: run.paused }
    }
}

/// Makes each run's beginning its time zero, and clips lifetimes to what the file holds. `beginnings` has one entry for
/// each run.
pub fn rebase(catalog: &mut Catalog, beginnings: &[Beginning]) {
    let Catalog { runs, processes, threads, .. } = catalog;
    let clip = |run: usize, start: &mut u64, end: &mut Option<u64>| {
        let (first, last) = (beginnings[run].start, runs[run].duration);
        if runs[run].start > 0 {
            *start = (*start).min(last).saturating_sub(first);
            *end = end.filter(|&end| end <= last).map(|end| end.saturating_sub(first));
        }
    };
    for thread in threads {
        let run = processes[thread.process.index()].run.index();
        clip(run, &mut thread.start, &mut thread.end);
        thread.before_exec.iter_mut().for_each(|former| clip(run, &mut former.until, &mut None));
    }
    for process in processes {
        clip(process.run.index(), &mut process.start, &mut process.end);
    }
    for (run, beginning) in runs.iter_mut().zip(beginnings) {
        run.started_at = run.started_at.saturating_add(beginning.start);
        run.duration = run.duration.saturating_sub(beginning.start);
        let seconds = run.paused.saturating_sub(beginning.paused) as f64 / 1e9;
        if seconds > 0.0 {
            run.notes
                .push(format!("Recording was off for {seconds:.3} s, which only wall time and lifetimes include."));
        }
        (run.start, run.paused) = (0, 0);
    }
}
