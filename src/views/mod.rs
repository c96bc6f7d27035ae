//! What people and their scripts look at. Views lay out numbers that `query` computed.

pub mod annotation;
pub mod caveats;
pub mod critical_path;
pub mod diff;
pub mod dot;
pub mod flamegraph;
pub mod grid;
pub mod heap_history;
pub mod info;
pub mod json;
pub mod readprofile;
pub mod script;
pub mod summary;
pub mod table;
pub mod text;
pub mod top;
pub mod trace;
pub mod tree;
pub mod viewer;

#[cfg(test)]
mod tests;
