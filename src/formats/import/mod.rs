//! What importers share.
//!
//! A [`Source`] is the bytes of a file or a pipe, unpacked if need be. Text formats read it through [`Lines`], which
//! deals with encodings and counts the lines that were of no use. Formats that hold only addresses get their names from
//! [`Names`]. Importers put what they find into a [`Builder`], which writes our own format in memory and opens that, so
//! an imported profile is like any other.

mod builder;
mod names;
mod progress;
mod source;
mod text;

pub use builder::{Builder, MAX_DEPTH, SAMPLES};
pub use names::{Names, Options, for_each_symbol};
pub use progress::Progress;
pub use source::Source;
pub use text::{Lines, excerpt, head_lines};
