//! What importers share: the bytes of a file, its lines, names for addresses, and the building of a profile.

mod builder;
mod names;
mod source;
mod text;

pub use builder::{Builder, MAX_DEPTH, SAMPLES};
pub use names::{Names, Options, for_each_symbol};
pub use source::Source;
pub use text::{Lines, excerpt, head_lines};
