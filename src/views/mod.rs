//! What people and their scripts look at: text, JSON, pictures, the screen of `top`, and the viewer.
//!
//! A view takes a `Query` or one of its results, and returns a string or fills a writer. Views only lay out numbers
//! that `query/` computed, so they all agree. They never see a recorder: `stat`, `doctor` and `top` are given plain
//! data. Four files serve the rest: `text` formats numbers and escapes names, `grid` aligns columns, `caveats` words
//! what a recording lacks, and `console` prints. Names come from targets and files, so each is escaped before it is
//! shown.

pub mod annotation;
pub mod annotation_files;
pub mod caveats;
pub mod console;
pub mod critical_path;
pub mod diff;
pub mod doctor;
pub mod dot;
pub mod events;
pub mod flamegraph;
pub mod grid;
pub mod heap_history;
pub mod info;
pub mod json;
pub mod locks;
pub mod readprofile;
pub mod resident_history;
pub mod script;
pub mod slowest;
pub mod stacks;
pub mod stat;
pub mod summary;
pub mod table;
pub mod text;
pub mod top;
pub mod trace;
pub mod tree;
pub mod viewer;

#[cfg(test)]
mod tests;
