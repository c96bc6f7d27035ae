//! The shapes that a measure is shown in. Weights go in, and plain data comes out, which views and formats only print.
//!
//! A [`Table`] has a row for each value of a key, a [`CallTree`] a node for each path of calls, a [`CallGraph`] an edge
//! for each caller and callee, and an [`Annotation`] a cost for each line and instruction of one function. In all of
//! them, an *own* cost is that of the stacks that end at a place, and a *total* that of the stacks that pass through
//! it. [`SyscallSummary`] and [`HeapHistory`] need single durations and times, so they read the rows themselves.

mod annotation;
mod graph;
mod heap_history;
mod kernel_ticks;
mod layout;
mod resident_history;
mod stack_walker;
mod syscall_stats;
mod table;
mod tree;
mod tree_builder;

pub use annotation::{Annotation, Body, Cost, Instruction, SourceFile};
pub use graph::{CallGraph, Site};
pub use heap_history::HeapHistory;
pub use kernel_ticks::{FunctionTicks, kernel_stacks, kernel_ticks};
pub use layout::{Cell, Limits};
pub use resident_history::ResidentHistory;
pub use stack_walker::StackWalker;
pub use syscall_stats::{SyscallStats, SyscallSummary};
pub use table::{BesideLocks, LockFigures, LockName, LockSite, LockStacks, Release};
pub use table::{EventColumns, EventRow, EventTable};
pub use table::{FileFigures, FileUses, awaited_file, has_queued_io};
pub use table::{GroupBy, LockKind, Order, Table, TableRow, lock_of, rows_by_name};
pub use tree::{CallTree, Place, TreeRow};
pub use tree_builder::has_too_many_commands;
