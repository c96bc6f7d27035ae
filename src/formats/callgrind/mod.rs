//! Callgrind's format, which KCachegrind, callgrind_annotate and gprof2dot read.

pub mod export;
mod fields;
mod import;

pub use import::{import, recognises};
