//! The unwind tables that compilers write: `.eh_frame` and `.debug_frame`.
//!
//! Each is a list of entries, as a rule one for each function. A [`FrameSection`] takes a table's bytes and indexes its
//! entries by address. For an address it gives the entry's [`Extent`], which tells where a nameless function starts, or
//! the rule that leads to the caller, which `row.rs` makes from gimli's row. Nothing here reads a file or keeps a rule.

mod row;
mod section;

pub use section::{EhFrameHeader, Extent, FrameSection, Slice};
