//! The model of a recording, and the file that stores it.
//!
//! A recording is a [`Catalog`] of things (processes, threads, modules, frames, stacks, metrics) and rows that
//! refer to them by id. The catalog is small and lives in memory. Rows are many, so they are streamed from the file.
//! Every time is in nanoseconds since the start of its [`Run`].

mod catalog;
mod file;
mod ids;
mod rows;
mod stacks;
pub mod synthetic;
mod tasks;

pub use catalog::*;
pub use file::{FileError, Follower, MAGIC, Profile, Row, Writer, resealing};
pub use ids::*;
pub use rows::*;
pub use stacks::*;
pub use tasks::*;
