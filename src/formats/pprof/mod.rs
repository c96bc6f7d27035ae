//! pprof's format: a gzipped protocol buffer of stacks, each with labels and a value for every metric.
//!
//! `proto` has the messages. [`build`] turns weights into them, with `tables` to number strings, functions and
//! locations, and [`write`] packs the result. The two steps are apart so that Pyroscope's requests can adjust and split
//! a profile in between; [`stream`] does both in little memory.
//! Processes and threads travel as labels, which `import` reads back.

mod export;
mod import;
pub mod proto;
mod rows;
mod tables;

pub use export::{Content, build, stream, write};
pub use import::{import, recognises};

/// The key of the label that says how many samples make up a value. Weights of CPU time are scaled to the time that
/// was measured, so dividing them by the period does not give that number.
fn sample_count_key(sample_type: &str) -> String {
    format!("{sample_type}_samples")
}
