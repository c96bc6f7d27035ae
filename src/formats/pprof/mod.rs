//! pprof's format: a gzipped protocol buffer of stacks, each with labels and a value for every metric.

mod export;
mod import;
pub mod proto;
mod tables;

pub use export::{Content, build, write};
pub use import::{import, recognises};
