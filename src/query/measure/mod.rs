//! What to measure. Tallies go in, and [`Weights`] come out: one measure's cost for each thread and stack.
//!
//! Each [`Measure`] is one line in `table`, which gives its name, its unit and its [`Source`]. The source says which
//! rows it is made of and which of their sums it takes. Filtering, splitting, timelines, comparisons and error messages
//! all go by the source, so a new measure of known rows needs no other code. Two sources need real work, and have
//! modules of their own: CPU time and the critical path.

mod coverage;
mod cpu;
mod critical_path;
mod edges;
mod entries;
mod layer;
mod lookup;
mod ratios;
mod source;
mod table;
mod waits;
mod weights;
mod wrappers;

pub use coverage::coverage;
pub use critical_path::{creators, critical_path, has_wakers, path_visits};
pub use edges::{calls_of, edge_weights, has_costs_of_edges};
pub use entries::Split;
#[cfg(test)]
pub use entries::source_entries;
pub use layer::{Layer, layer_of};
pub use ratios::{Quotient, Ratio};
pub use source::Source;
pub use table::{Measure, Trait};
pub use waits::selected_waits;
pub use weights::Weights;
pub use wrappers::{is_wrapper, skipped_functions};
