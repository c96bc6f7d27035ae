//! Callgrind's format, which KCachegrind, callgrind_annotate and gprof2dot read.
//!
//! It holds no stacks, but each function's own cost by line, and edges: the count and cost of the calls from one site
//! to one callee. So `export` starts from a `CallGraph`, and `import` gives a profile whose stacks have one frame for
//! an own cost and two for an edge. `fields` reads the short forms that keep such files small.

pub mod export;
mod fields;
mod import;

pub use import::{import, recognises};
