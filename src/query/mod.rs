//! Every number that a view or an export shows is computed here.
//!
//! A [`Query`] is a recording seen through a [`Filter`]. Asking it for a [`Measure`] gives [`Weights`]: that measure's
//! cost for each thread and stack. Tables, trees and exports are all built from weights, so they agree with each other.
//! Each part is a small type or a function that takes the query, as in `Table::new(&query, &measure, by)`.
//!
//! Each folder uses only those above it in this list:
//!
//! - `text` names processes, reads lengths of time and makes a target's text safe to print.
//! - `tally` reads each kind of row once, and sums it by thread and stack.
//! - `select` says which threads, stacks and times count, and holds the query.
//! - `measure` has the table of measures, and turns the sums into weights.
//! - `shapes` arranges weights as tables, trees, graphs and annotated source.
//! - `timeline` hands out single rows in time order, for what sums cannot show.
//! - `explain` picks out what matters: hot functions, long waits, the critical path, and what the recording lacks.
//! - `diff` compares two recordings.
//!
//! The viewer's page sums in the browser, so a change to a figure here also goes into `views/viewer/web/query/`.

mod amount;
mod diff;
mod entry;
mod error;
mod explain;
#[cfg(test)]
pub mod fixture;
mod measure;
mod select;
mod shapes;
mod tally;
#[cfg(test)]
mod tests;
mod text;
mod timeline;

pub use amount::{Amount, FEW_SAMPLES, percent};
pub use diff::{Change, Diff};
pub use entry::{Detail, Entry, State};
pub use error::{QueryError, Result};
pub use explain::{BLOCKING, Callbacks, Stretch, lists_callbacks_unasked, stretches_that_matter};
pub use explain::{Culprit, SlowEvent, Slowest, Times, own_threads_of_jvm, path_processes, stops, trail};
pub use explain::{
    HotFunction, LongWait, ProcessGroup, Quality, ThreadTimes, WaitCause, WokenBy, call_site, commonest_failure,
    hot_functions, hot_scripts, long_waits, own_by_layer, path_parts, path_sites, preemptions, process_tree,
    samples_by_process, stripped_modules, task_counts, top_sites,
};
pub use explain::{
    Pool, PoolWait, PoolWaker, Replies, goroutine_delays, idle_part_of_path, is_server, pool_waits, pools, replies,
    runs_goroutines,
};
pub use measure::{
    Layer, Measure, Quotient, Ratio, Split, Weights, calls_of, coverage, creators, has_wakers, is_wrapper,
};
pub use select::{Filter, FunctionId, JvmStack, JvmWait, Query, SlowSpans, SyscallFilter, TimeSpan};
pub use shapes::{
    Annotation, Body, CallGraph, CallTree, Cell, Cost, FunctionTicks, GroupBy, HeapHistory, Instruction, Limits, Order,
    Place, ResidentHistory, Site, SourceFile, StackWalker, SyscallStats, SyscallSummary, Table, TableRow, TreeRow,
    has_too_many_commands, kernel_stacks, kernel_ticks,
};
pub use shapes::{BesideLocks, LockFigures, LockKind, LockName, LockSite, LockStacks, Release, lock_of};
pub use shapes::{EventColumns, EventRow, EventTable};
pub use shapes::{FileFigures, FileUses, awaited_file, has_queued_io};
pub use tally::WaitKey;
pub use text::{Label, command_line, escape, escape_json, parse_duration, process_label, program_name, subcommand};
pub use timeline::{Activity, Event, Step, Tracer, Track, Tracks};
