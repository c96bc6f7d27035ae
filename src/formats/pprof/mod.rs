//! pprof's format: a gzipped protocol buffer of stacks, each with labels and a value for every metric.

mod export;
pub mod proto;
mod tables;

pub use export::{Content, build, write};
