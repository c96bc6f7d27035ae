//! Callgrind's format, which KCachegrind, callgrind_annotate and gprof2dot read.

pub mod export;
