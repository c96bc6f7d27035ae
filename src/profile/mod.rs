//! The model of a recording, and the file that stores it.
//!
//! A recording is a [`Catalog`] of things (processes, threads, modules, frames, stacks, metrics), and rows that say
//! what happened and refer to those things by id. The catalog is small and lives in memory. Rows are many, so a
//! [`Writer`] takes them in batches of [`Rows`], and a [`Profile`] streams them back from the file. The recorder and
//! the importers fill this model, and queries read it, so neither side needs to know the other.
//!
//! Every time is in nanoseconds since the start of its [`Run`].

mod batch;
mod catalog;
mod file;
mod ids;
mod interpreter;
mod jvm;
mod locks;
mod rows;
mod stacks;
pub mod synthetic;
mod syscall_rows;
mod tasks;
mod trie;

pub use batch::Rows;
pub use catalog::*;
pub use file::{FileError, Follower, MAGIC, Profile, Row, Writer, resealing};
pub use ids::*;
pub use interpreter::InterpreterFolder;
pub use jvm::JvmMark;
pub use locks::{FutexName, LockHint};
pub use rows::*;
pub use stacks::*;
pub use syscall_rows::SyscallRows;
pub use tasks::*;
pub use trie::Trie;
