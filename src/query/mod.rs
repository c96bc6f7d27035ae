//! Every number that a view or an export shows is computed here.
//!
//! A [`Query`] is a profile seen through a [`Filter`]. It streams each kind of row at most once, into a tally whose
//! size follows the number of distinct stacks. [`Query::weights`] projects the tallies onto one [`Measure`], so asking
//! for several measures costs little more than asking for one. Tables, trees and exports are built from [`Weights`].
//! Only [`Query::timeline`] hands out single rows.

mod amount;
mod annotation;
mod call_stats;
mod columns;
mod cpu;
mod critical_path;
mod diff;
mod edges;
mod escape;
mod failures;
mod filter;
#[cfg(test)]
pub mod fixture;
mod functions;
mod graph;
mod grouping;
mod heap;
mod heap_history;
mod highlights;
mod kernel_ticks;
mod labels;
mod measure;
mod process_tree;
mod quality;
mod sample_counter;
mod table;
mod tally;
#[cfg(test)]
mod tests;
mod time;
mod timeline;
mod trace;
mod tracks;
mod tree;
mod tree_builder;
mod weights;
mod wrappers;

pub use amount::{Amount, FEW_SAMPLES, percent};
pub use annotation::{Annotation, Body, Cost, Instruction, SourceFile};
pub use call_stats::{CallStats, CallSummary};
pub use columns::Cell;
pub use diff::{Change, Diff};
pub use escape::escape;
pub use filter::Filter;
pub use functions::{FunctionId, Functions, Layer};
pub use graph::{CallGraph, Site};
pub use heap_history::HeapHistory;
pub use highlights::{HotFunction, LongWait};
pub use kernel_ticks::FunctionTicks;
pub use labels::{Label, command_line, process_label, program_name, subcommand};
pub use measure::Measure;
pub use process_tree::{ProcessGroup, ThreadTimes, WaitCause, WokenBy};
pub use quality::Quality;
pub use table::{GroupBy, Limits, Order, Table, TableRow};
pub use time::TimeSpan;
pub use timeline::Event;
pub use trace::{CallFilter, Step, Tracer};
pub use tracks::{Activity, Track, Tracks};
pub use tree::{CallTree, Place, TreeRow};
pub use weights::{Detail, Entry, Split, State, Weights};
pub use wrappers::is_wrapper;

use crate::profile::{Catalog, FileError, Profile, Row};
use filter::Selection;
use std::sync::mpsc;
use std::thread;
use tally::Tallies;
use time::Window;

#[derive(Debug, thiserror::Error)]
pub enum QueryError {
    #[error("cannot read the recording")]
    File(#[from] FileError),
    /// The recording cannot answer the question. The text says why, and what to do.
    #[error("{0}")]
    Unanswerable(String),
}

pub type Result<T> = std::result::Result<T, QueryError>;

pub struct Query<'p> {
    pub profile: &'p Profile,
    pub catalog: &'p Catalog,
    pub functions: Functions,
    pub filter: Filter,
    selection: Selection,
    window: Window,
    tallies: Tallies,
    progress: Box<dyn Fn(usize, usize) + 'p>,
}

impl<'p> Query<'p> {
    pub fn new(profile: &'p Profile, filter: Filter) -> Result<Self> {
        let catalog = &profile.catalog;
        let functions = Functions::new(catalog);
        let selection = Selection::new(catalog, &functions, &filter)?;
        let window = filter.time.as_ref().map_or(Ok(Window::ALL), |span| span.resolve(profile))?;
        let (tallies, progress) = (Tallies::default(), Box::new(|_, _| ()));
        let query = Self { profile, catalog, functions, filter, selection, window, tallies, progress };
        if query.filter.picks_stacks() {
            query.require_stacks("--focus or --ignore")?;
        }
        if query.filter.no_kernel && catalog.modules.iter().any(|module| module.kind.is_kernel()) {
            query.require_stacks("--no-kernel")?;
        }
        if query.filter.time.is_some() && catalog.runs.iter().any(|run| run.totals.is_some()) {
            return Err(QueryError::Unanswerable("--time needs times, and this file holds only totals".into()));
        }
        Ok(query)
    }

    /// Has each pass over the file call `report` with the chunks done and the chunks in all.
    pub fn with_progress(self, report: impl Fn(usize, usize) + 'p) -> Self {
        Self { progress: Box::new(report), ..self }
    }

    /// Where the time that the filter leaves begins, in nanoseconds since 1970; zero if unknown.
    pub fn started_at(&self) -> u64 {
        let known = self.catalog.runs.iter().map(|run| run.started_at).filter(|&time| time > 0);
        known.min().map_or(0, |time| time.saturating_add(self.window.start))
    }

    /// The start of the time that the filter leaves, and its end, which is left out.
    pub fn time_window(&self) -> (u64, u64) {
        (self.window.start, self.window.end)
    }

    /// The wall time that the filter leaves, over all runs.
    pub fn duration(&self) -> u64 {
        self.catalog.runs.iter().map(|run| self.window.overlap(0, run.duration)).fold(0, u64::saturating_add)
    }

    /// Summing is bound by cache misses and decoding by the processor, so a long pass decodes on a second thread.
    fn scan<R: Row + Send>(&self, mut visit: impl FnMut(&R)) -> Result<()> {
        const LONG_PASS_CHUNKS: usize = 8;
        let (profile, count) = (self.profile, self.profile.chunk_count::<R>());
        let mut consume = |chunks: &mut dyn Iterator<Item = std::result::Result<Vec<R>, FileError>>| {
            for (index, rows) in chunks.enumerate() {
                rows?.iter().for_each(&mut visit);
                (self.progress)(index + 1, count);
            }
            Ok(())
        };
        thread::scope(|scope| {
            let (sender, receiver) = mpsc::sync_channel(1);
            let decode = move || profile.chunks::<R>().try_for_each(|rows| sender.send(rows).ok());
            if count >= LONG_PASS_CHUNKS && thread::Builder::new().spawn_scoped(scope, decode).is_ok() {
                consume(&mut receiver.into_iter())
            } else {
                consume(&mut profile.chunks::<R>())
            }
        })
    }
}

/// The closest of `names` to a mistyped one, if any is close.
fn nearest<'a>(wanted: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let scored = names.into_iter().map(|name| (strsim::jaro_winkler(wanted, name), name));
    scored.filter(|(score, _)| *score > 0.8).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}

/// The first few of `names`, for an error message.
fn some_of<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    const SHOWN: usize = 8;
    let names: std::collections::BTreeSet<&str> = names.into_iter().collect();
    let shown: Vec<_> = names.iter().take(SHOWN).map(|name| escape(name)).collect();
    match names.len() - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
